//! `wasmheat record`, beside `perf record -g`. The host is this program, or `wasmheat run`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStderr, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use wasmheat::Profile;

use super::accuracy::overlap;
use super::paired::{compare, median};
use super::perf::Perf;
use super::process::{cpu_time, measure, wasmheat};
use super::programs::{Compiled, Program, REAL};
use super::{Options, print_heading, print_means, print_row};

/// A run then lasts long enough for the ring buffer to be emptied several times.
const SCALE: u32 = 3;
const OUTSIDE: &str = "[outside the guest]";
const MARKERS: [&str; 4] = ["[broken stack]", "[truncated]", "[unnamed code]", "[lost]"];

/// All its stacks are seen at once, while a real program goes on showing new ones.
const ONE_LOOP: Program = Program::text(
    "loop",
    r#"(module (func (export "_start") (local $n i32)
      (loop $next (br_if $next (i32.ne (i32.const 100000000)
        (local.tee $n (i32.add (local.get $n) (i32.const 1))))))))"#,
);

/// The command, attached to this process.
struct Attached {
    child: Child,
    stderr: BufReader<ChildStderr>,
    _folder: TempDir,
}

pub fn run(options: &Options) -> Result<()> {
    run_time(options)?;
    accuracy(options)?;
    memory(options)?;
    attaching()
}

fn run_time(options: &Options) -> Result<()> {
    let columns = [
        "Program",
        "Plain",
        "Plain again",
        "`record`",
        "`perf record -g`",
        "Own CPU",
        "perf's CPU",
    ];
    print_heading(
        "The host's elapsed time at 1 kHz, and the share of a core that each takes",
        &columns,
    );
    let (perf, mut rows) = (Perf::attach()?, Vec::new());
    for program in options.chosen(&REAL) {
        let compiled = program.compile(|_| {})?;
        // In the first run and the pause, a recorder reads the host's tables, which it does only once.
        let plain = || {
            compiled.time(SCALE)?;
            std::thread::sleep(Duration::from_millis(60));
            let start = Instant::now();
            compiled.time(SCALE)?;
            Ok(start.elapsed().as_nanos() as u64)
        };
        let ours = || Attached::start().and_then(|_recorder| plain());
        let theirs = || perf.during(plain);
        let comparison = compare(
            options.rounds.div_ceil(2),
            &plain,
            &[&plain, &ours, &theirs],
        )?;

        let share = |pid| {
            let before = cpu_time(pid)?;
            let busy = keep_busy(&compiled, 3)?;
            anyhow::Ok(format!(
                "{:.1}%",
                100.0 * (cpu_time(pid)? - before) as f64 / busy as f64
            ))
        };
        let own = Attached::start().and_then(|recorder| share(recorder.child.id()))?;
        let shares = [own, perf.during(|| share(perf.id()))?];
        print_row(program.name, comparison.cells(3).into_iter().chain(shares));
        rows.push(comparison.ratios);
    }
    print_means(&rows, 3);
    Ok(())
}

/// Both profile the very same run.
fn accuracy(options: &Options) -> Result<()> {
    let columns = [
        "Program",
        "Samples under wasm",
        "Agreement with `run`",
        "Whole stacks",
    ];
    print_heading("`wasmheat record -- wasmheat run`", &columns);
    for program in options.chosen(&REAL) {
        let folder = tempfile::tempdir()?;
        let (mut shares, mut marked) = ([HashMap::new(), HashMap::new()], 0);
        while shares[0].values().sum::<f64>() < options.seconds as f64 * 1e9 {
            let mut command = wasmheat()?;
            // At the same frequency, one would always or never interrupt the other.
            command
                .args(["record", "--frequency", "997", "-o", "outer.pb.gz"])
                .arg(wasmheat()?.get_program());
            command
                .args(["run", "--native", "-o", "inner.pb.gz"])
                .args(program.command_line(40));
            measure(command.current_dir(&folder))?;
            for (shares, name) in shares.iter_mut().zip(["outer.pb.gz", "inner.pb.gz"]) {
                let profile = Profile::open(folder.path().join(name))?;
                for sample in profile.samples() {
                    let names = profile.stack_names(sample.stack);
                    // What is inlined belongs to its wasm function, as in the comparison with perf.
                    let location = profile.location(profile.stack(sample.stack).location);
                    let leaf = profile
                        .frames(location)
                        .next()
                        .context("a stack is empty")?;
                    if leaf.function.name != OUTSIDE {
                        *shares.entry(leaf.function.name.clone()).or_default() +=
                            sample.values[1] as f64;
                    }
                    if name == "outer.pb.gz" && names.iter().any(|it| MARKERS.contains(it)) {
                        marked += sample.values[1];
                    }
                }
            }
        }
        let total: f64 = shares[0].values().sum();
        let cells = [
            format!("{:.0}", total / 1e6),
            format!("{:.3}", overlap(&shares[0], &shares[1])),
            format!("{:.2}%", 100.0 * (1.0 - marked as f64 / total)),
        ];
        print_row(program.name, cells);
    }
    Ok(())
}

fn memory(options: &Options) -> Result<()> {
    let seconds = [options.seconds, 10 * options.seconds];
    let [short, long] = seconds.map(|it| format!("After {it} s"));
    print_heading(
        "The recorder's resident memory",
        &["Program", &short, &long],
    );
    let programs = [Program::named("sqlite")?, ONE_LOOP];
    options
        .chosen(&programs)
        .try_for_each(|program| memory_of(program, seconds))
}

fn memory_of(program: Program, seconds: [u64; 2]) -> Result<()> {
    let (compiled, recorder) = (program.compile(|_| {})?, Attached::start()?);
    let after = |seconds| {
        keep_busy(&compiled, seconds)?;
        let status = std::fs::read_to_string(format!("/proc/{}/status", recorder.child.id()))?;
        let mut words = status.split_whitespace().skip_while(|it| *it != "VmRSS:");
        let kibibytes: f64 = words.nth(1).context("it has no VmRSS")?.parse()?;
        anyhow::Ok(format!("{:.1} MB", kibibytes * 1024.0 / 1e6))
    };
    print_row(
        program.name,
        [after(seconds[0])?, after(seconds[1] - seconds[0])?],
    );
    Ok(())
}

fn attaching() -> Result<()> {
    print_heading(
        "From the command's start until it has read all code",
        &["Modules", "Machine code", "Time"],
    );
    let names = ["esbuild", "cpython", "ruby"];
    let loaded = names.map(|name| Program::built(name, None, 0).compile(|_| {}));
    let loaded = loaded.into_iter().collect::<Result<Vec<_>>>()?;
    let bytes: usize = loaded.iter().map(|it| it.module.text().len()).sum();
    let trial = |_| {
        let start = Instant::now();
        Attached::start().map(|_recorder| start.elapsed().as_secs_f64())
    };
    let seconds = median((0..5).map(trial).collect::<Result<_>>()?);
    print_row(
        &names.join(", "),
        [
            format!("{:.0} MB", bytes as f64 / 1e6),
            format!("{seconds:.2} s"),
        ],
    );
    Ok(())
}

/// Returns the nanoseconds that have passed.
fn keep_busy(compiled: &Compiled, seconds: u64) -> Result<u64> {
    let start = Instant::now();
    while start.elapsed().as_secs() < seconds {
        compiled.time(SCALE)?;
    }
    Ok(start.elapsed().as_nanos() as u64)
}

impl Attached {
    fn start() -> Result<Self> {
        let (folder, mut command) = (tempfile::tempdir()?, wasmheat()?);
        command.args(["record", "--pid", &std::process::id().to_string()]);
        let mut child = command
            .current_dir(&folder)
            .stderr(Stdio::piped())
            .spawn()?;
        let stderr = BufReader::new(child.stderr.take().context("it has no stderr")?);
        let (mut attached, mut line) = (
            Self {
                child,
                stderr,
                _folder: folder,
            },
            String::new(),
        );
        attached.stderr.read_line(&mut line)?;
        ensure!(line.starts_with("recording process"), "{line}");
        Ok(attached)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
