//! A stand-in for Pyroscope, with its API and its default limits.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls;
use wasmheat::Profile;

const BURST_BYTES: f64 = (2 << 20) as f64;
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;

pub struct Received {
    pub name: String,
    pub headers: HashMap<String, String>,
    pub profile: Profile,
    pub unpacked_bytes: usize,
}

#[derive(Default)]
pub struct Log {
    pub accepted: Vec<Received>,
    /// What Pyroscope would have refused, or lost without a word.
    pub faults: Vec<String>,
    /// The time of each profile that has come, and how often it has.
    pub attempts: Vec<(SystemTime, usize)>,
    /// What the rate limit has let through and not yet forgotten, and when.
    load: Option<(f64, Instant)>,
}

/// Given the number of a profile and of the attempt at it, both from 0, it may refuse with a status.
pub type Mood = fn(usize, usize) -> Option<u16>;

/// Returns its port.
pub fn start(tls: Option<Arc<rustls::ServerConfig>>, mood: Mood) -> (u16, Arc<Mutex<Log>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let log = Arc::<Mutex<Log>>::default();
    let (port, shared) = (listener.local_addr().unwrap().port(), log.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            match &tls {
                Some(tls) => {
                    let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
                    exchange(rustls::StreamOwned::new(connection, stream), &shared, mood)
                }
                None => exchange(stream, &shared, mood),
            }
        }
    });
    (port, log)
}

/// What Pyroscope needs of a profile, whether that is pushed or comes through Alloy.
pub fn check(profile: &Profile) -> Result<()> {
    let time = profile.start_time.context("it has no time")?;
    let age = time.elapsed().unwrap_or_default();
    ensure!(age < Duration::from_secs(3600), "it is over an hour old");
    ensure!(profile.samples().len() <= 16_000, "it has too many samples");
    let (period, _) = profile.period.as_ref().context("it has no period type")?;
    ensure!(
        profile.sample_type("cpu").is_none() || period.to_string() == "cpu/nanoseconds",
        "it would not be process_cpu:cpu:nanoseconds:cpu:nanoseconds"
    );
    ensure!(profile.codes().len() == 0, "it has machine code");
    for sample in profile.samples() {
        let depth = profile.stack_locations(sample.stack).count();
        ensure!(depth <= 1000, "a stack would lose its leaf");
        ensure!(
            sample.values.iter().all(|it| *it >= 0),
            "a value is negative"
        );
    }
    let addresses: HashSet<_> = profile.locations().map(|(_, it)| it.address).collect();
    ensure!(
        addresses.len() == profile.locations().len() && !addresses.contains(&0),
        "a location has no address of its own"
    );
    Ok(())
}

fn exchange(stream: impl Read + Write, log: &Mutex<Log>, mood: Mood) {
    let mut stream = BufReader::new(stream);
    let received = receive(&mut stream);
    let mut log = log.lock().unwrap();
    let (status, body) = match received {
        Ok(received) => log.judge(received, mood),
        Err(fault) => log.fault(400, &fault.to_string()),
    };
    let length = body.len();
    let answer = format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n{body}");
    let _ = stream.get_mut().write_all(answer.as_bytes());
    let _ = stream.get_mut().flush();
}

impl Log {
    fn judge(&mut self, received: Received, mood: Mood) -> (u16, String) {
        let Some(time) = received.profile.start_time else {
            return self.fault(422, "it has no time");
        };
        let number = self.attempts.iter().position(|(known, _)| *known == time);
        let number = number.unwrap_or_else(|| {
            self.attempts.push((time, 0));
            self.attempts.len() - 1
        });
        self.attempts[number].1 += 1;
        if let Some(status) = mood(number, self.attempts[number].1 - 1) {
            let credentials = received.headers.get("authorization");
            return (
                status,
                format!("not now; \x1b[2J\nyou sent {credentials:?}"),
            );
        }

        let load = self.load.map_or(0.0, |(bytes, at)| {
            (bytes - at.elapsed().as_secs_f64() * BYTES_PER_SECOND).max(0.0)
        });
        let load = load + received.unpacked_bytes as f64;
        if load > BURST_BYTES {
            return self.fault(429, "it is over the rate limit");
        }
        self.load = Some((load, Instant::now()));
        if let Err(fault) = check(&received.profile) {
            return self.fault(422, &fault.to_string());
        }
        let identity = |it: &Received| {
            let time = it
                .profile
                .start_time?
                .duration_since(SystemTime::UNIX_EPOCH);
            Some((time.ok()?.as_millis(), it.profile.sample_types().to_vec()))
        };
        if self
            .accepted
            .iter()
            .any(|it| identity(it) == identity(&received))
        {
            return self.fault(
                200,
                "it has the time of another, and is dropped as a replica's",
            );
        }
        self.accepted.push(received);
        (200, String::new())
    }

    fn fault(&mut self, status: u16, fault: &str) -> (u16, String) {
        self.faults.push(fault.to_owned());
        (status, fault.to_owned())
    }
}

/// The first line of a request, and its headers by their names in lower case.
pub fn read_head(stream: &mut impl BufRead) -> (String, HashMap<String, String>) {
    let lines = stream.lines().map_while(Result::ok);
    let mut lines = lines.take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let header = |line: String| {
        let (name, value) = line.split_once(": ")?;
        Some((name.to_lowercase(), value.to_owned()))
    };
    (first, lines.filter_map(header).collect())
}

fn receive(stream: &mut impl BufRead) -> Result<Received> {
    let (first, headers) = read_head(stream);
    let query = (first.strip_prefix("POST /ingest?"))
        .and_then(|rest| rest.strip_suffix(" HTTP/1.1"))
        .context("not POST /ingest")?;
    let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect();
    let length = headers.get("content-length").context("no length")?;
    let mut body = vec![0; length.parse()?];
    stream.read_exact(&mut body)?;
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut unpacked)?;

    let parameter = |name: &str| query.get(name).with_context(|| format!("no {name}"));
    let (from, until): (u64, u64) = (parameter("from")?.parse()?, parameter("until")?.parse()?);
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    ensure!(
        now - 600 < from && from < until && until <= now + 2,
        "bad times"
    );
    ensure!(parameter("format")? == "pprof", "not pprof");
    let name = parameter("name")?.clone();
    let (application, labels) =
        (name.strip_suffix('}').and_then(|it| it.split_once('{'))).context("bad name")?;
    let is_name = |name: &str, more: &str| {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || more.contains(it);
        !name.is_empty() && name.chars().all(is_allowed)
    };
    let is_label = |label: &str| {
        (label.split_once('='))
            .is_some_and(|(key, value)| is_name(key, "_.") && !value.contains('='))
    };
    ensure!(
        is_name(application, "_.-") && labels.split_terminator(',').all(is_label),
        "bad name {name}"
    );
    let profile = Profile::from_bytes(&body)?;
    let kinds = ["cpu", "wall", "fuel", "alloc_space"].map(|kind| profile.sample_type(kind));
    ensure!(
        kinds.iter().flatten().count() == 1,
        "not one kind of profile"
    );
    Ok(Received {
        name,
        headers,
        profile,
        unpacked_bytes: unpacked.len(),
    })
}
