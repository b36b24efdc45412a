//! `--listen` and `--push`: profiles of a guest that is still running.

use std::net::{TcpListener, ToSocketAddrs};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use wasmheat::Profiler;
use wasmheat::http::{Pprof, Push, PushCounts, Pusher};

use super::options::LiveOptions;
use crate::input::values::secret;
use crate::terminal;

const LISTEN_TOKEN: &str = "WASMHEAT_LISTEN_TOKEN";
const PUSH_TOKEN: &str = "WASMHEAT_PUSH_TOKEN";
const PUSH_USER: &str = "WASMHEAT_PUSH_USER";
const PUSH_PASSWORD: &str = "WASMHEAT_PUSH_PASSWORD";

/// What profiles are taken from.
pub trait Source {
    fn pprof(&self) -> Pprof;

    fn push(&self, push: Push) -> Result<Pusher, wasmheat::Error>;
}

impl Source for Profiler {
    fn pprof(&self) -> Pprof {
        Pprof::new(self)
    }

    fn push(&self, push: Push) -> Result<Pusher, wasmheat::Error> {
        push.start(self)
    }
}

#[derive(Default)]
pub struct Live {
    listener: Option<(TcpListener, Option<String>)>,
    push: Option<Push>,
    server: Option<(Pprof, JoinHandle<()>)>,
    pusher: Option<Pusher>,
}

impl Live {
    /// Takes the port, where clients wait until `start`.
    pub fn prepare(options: &LiveOptions, application: &str) -> Result<Self> {
        let mut live = Self::default();
        if let Some(address) = &options.listen {
            let (listener, token) = (bind(address)?, secret(LISTEN_TOKEN)?);
            let address = listener.local_addr()?;
            if !address.ip().is_loopback() {
                terminal::warning(&match token {
                    Some(_) => format!(
                        "other machines can reach {address}, and the token is not encrypted on its way"
                    ),
                    None => format!(
                        "anyone who can reach {address} can read profiles; set {LISTEN_TOKEN} to require a token"
                    ),
                });
            }
            live.listener = Some((listener, token));
        }
        if let Some(url) = &options.push {
            live.push = Some(push(url, options, application)?);
        }
        Ok(live)
    }

    pub fn start(&mut self, source: &impl Source, command: &[String], quiet: bool) -> Result<()> {
        self.pusher = self.push.take().map(|push| source.push(push)).transpose()?;
        let Some((listener, token)) = self.listener.take() else {
            return Ok(());
        };
        let pprof = source.pprof().command_line(command);
        let pprof = token.iter().fold(pprof, |pprof, token| pprof.token(token));
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let served = pprof.clone();
        let thread = std::thread::Builder::new().name("wasmheat-listen".to_owned());
        self.server = Some((
            pprof,
            thread.spawn(move || runtime.block_on(served.serve(listener)))?,
        ));
        if !quiet {
            terminal::say(&format!("profiles are at http://{address}/debug/pprof/\n"));
        }
        Ok(())
    }

    /// Answers the clients that are waiting, and pushes what is left.
    pub fn finish(self) -> Option<PushCounts> {
        self.server.iter().for_each(|(pprof, _)| pprof.close());
        let counts = self.pusher.map(Pusher::finish);
        if let Some((_, thread)) = self.server {
            // A panic there has been reported already.
            let _ = thread.join();
        }
        counts
    }
}

/// `6060` and `:6060` are on loopback. The listener does not block.
pub fn bind(address: &str) -> Result<TcpListener> {
    let full = match address.rsplit_once(':') {
        None => format!("127.0.0.1:{address}"),
        Some(("", _)) => format!("127.0.0.1{address}"),
        Some(_) => address.to_owned(),
    };
    let addresses = (full.to_socket_addrs())
        .with_context(|| format!("`{address}` is no address; give a port, or a host and a port"))?;
    let listener = TcpListener::bind(addresses.as_slice())
        .with_context(|| format!("cannot listen on {full}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn push(url: &str, options: &LiveOptions, application: &str) -> Result<Push> {
    let mut push = Push::new(url, application);
    push = options.push_interval.into_iter().fold(push, Push::interval);
    push = options
        .tenant
        .iter()
        .fold(push, |push, tenant| push.tenant(tenant));
    push = match (
        secret(PUSH_TOKEN)?,
        secret(PUSH_USER)?,
        secret(PUSH_PASSWORD)?,
    ) {
        (None, None, None) => push,
        (Some(token), None, None) => push.token(&token),
        (None, Some(user), Some(password)) => push.basic_auth(&user, &password),
        _ => bail!("set either {PUSH_TOKEN}, or both {PUSH_USER} and {PUSH_PASSWORD}"),
    };
    if push.exposes_credentials() {
        terminal::warning("the credentials for pushing are not encrypted on their way; use https");
    }
    Ok(push.on_failure(|cause| terminal::warning(&format!("cannot push a profile: {cause}"))))
}
