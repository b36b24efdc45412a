//! `wasmheat compare`

mod output;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use wasmheat::Profiler;
use wasmheat_report::{Build, Comparison};
use wasmtime::Engine;

use self::output::{Difference, Expected, Output};
use crate::commands::diff::TROUBLE_STATUS;
use crate::engine::options::Probes;
use crate::input::values::duration;
use crate::runner::guest::{
    self, Cost, Guest, GuestFile, GuestFiles, Loader, Repeat, ReplayedStdin, Trial,
};
use crate::runner::supervise::guest_thread;
use crate::{engine, terminal};

/// Unless `--rounds` says otherwise.
const USUAL_ROUNDS: std::ops::RangeInclusive<usize> = 12..=2000;

#[derive(Args)]
#[command(mut_arg("command", |command| command
    .required(false)
    .trailing_var_arg(false)
    .last(true)
    .value_name("ARGS")
    .help("The guest's own arguments")))]
pub struct Arguments {
    /// The modules or components to run. The others are compared with the first
    #[arg(required = true, num_args = 2.., value_name = "BUILD", value_hint = ValueHint::FilePath)]
    builds: Vec<String>,

    /// Go on measuring for this long, and for at least 12 rounds
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    time: Duration,

    /// Run each build just this often, 6 times or more
    #[arg(long, value_name = "COUNT", conflicts_with = "time", value_parser = clap::value_parser!(u32).range(Comparison::MIN_ROUNDS as i64..))]
    rounds: Option<u32>,

    /// Do not compare what the builds print
    #[arg(long)]
    ignore_output: bool,

    /// Do not count fuel, for which each build is compiled a second time
    #[arg(long)]
    no_fuel: bool,

    /// Write JSON
    #[arg(long)]
    json: bool,

    /// Compile anew, without reading or filling Wasmtime's cache
    #[arg(long)]
    no_cache: bool,

    /// Print only the result, warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    guest: guest::Arguments,
}

/// What all runs share.
struct Bench {
    /// It is never started, and only serves to load guests as `run` does.
    profiler: Profiler,
    runtime: tokio::runtime::Runtime,
    stdin: ReplayedStdin,
    preloads: Vec<GuestFile>,
}

/// A build, compiled for one engine.
struct Contender<'a> {
    name: &'a str,
    guest: Guest,
}

pub fn run(mut arguments: Arguments) -> ExitCode {
    // Each build gets the first one's name too, or its length alone could make a difference.
    (arguments.guest.command).insert(0, arguments.builds[0].clone());
    match compare(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Difference>() => terminal::fail(&error, ExitCode::FAILURE),
        Err(error) => terminal::fail(&error, TROUBLE_STATUS.into()),
    }
}

fn compare(arguments: Arguments) -> Result<()> {
    let guest = &arguments.guest;
    ensure!(
        !matches!(guest.repeat, Some(Repeat::For(_))),
        "each run must do the same work, so --repeat takes a count here; --time says how long to go on"
    );
    ensure!(
        guest.timeout(None).is_none(),
        "-W timeout would cut runs short; leave it out"
    );
    ensure!(
        guest.symbols.is_none(),
        "nothing is named here, so leave out --symbols"
    );
    let engine = Engine::new(&engine::config(
        &guest.wasmtime,
        Probes::None,
        arguments.no_cache,
    )?)?;
    let thread = guest_thread(engine.get_max_wasm_stack());
    let measuring = thread.spawn(move || arguments.measure_and_print(&engine));
    let measuring = measuring.context("cannot start the guest's thread")?;
    measuring
        .join()
        .ok()
        .context("the guest's thread panicked")?
}

impl Arguments {
    fn measure_and_print(&self, engine: &Engine) -> Result<()> {
        if let Some(word) = self.builds[2..]
            .iter()
            .find(|word| !Path::new(word).exists())
        {
            bail!("there is no file {word}; the guest's own arguments go after --");
        }
        let files = self.builds.iter().map(|path| self.guest.read_other(path));
        let files = files.collect::<Result<Vec<_>>>()?;
        let bench = Bench {
            profiler: Profiler::builder().build()?,
            runtime: guest::runtime()?,
            stdin: ReplayedStdin::default(),
            preloads: self.guest.read_preloads()?,
        };
        // The control is loaded by itself, so that its code lies elsewhere as the others' does.
        let with_control = files[..1].iter().chain(&files);
        let contenders = with_control.map(|file| self.load(&self.guest, file, engine, &bench));
        let contenders = contenders.collect::<Result<Vec<_>>>()?;

        let [first, second] = [0, 1].map(|position| bench.try_once(&contenders[position]));
        let expected = Expected::new(&self.builds[0], first?.1, &second?.1, self.ignore_output)?;
        let run = |contender: &Contender<'_>| {
            let (cost, output) = bench.try_once(contender)?;
            expected.check(contender.name, &output)?;
            anyhow::Ok(cost)
        };
        contenders[2..]
            .iter()
            .try_for_each(|it| run(it).map(drop))?;
        let fuel = self.count_fuel(&files, &bench, &run)?;
        let mut times = self.take_turns(&contenders, &run)?.into_iter();
        let control = times.next().unwrap_or_default();
        let builds = (files.iter().zip(times).zip(fuel)).map(|((file, times), fuel)| Build {
            name: file.name.clone(),
            code_bytes: file.code_bytes(),
            file_bytes: std::fs::metadata(&file.name).map_or(0, |it| it.len()),
            times,
            fuel,
        });
        let builds = Vec::from_iter(builds);
        let comparison = Comparison {
            base: &builds[0],
            control: &control,
            builds: &builds[1..],
        };
        let mut warnings = contenders[0].guest.remarks.lock().warnings();
        warnings.extend(expected.finish()?);
        warnings.iter().for_each(|it| terminal::warning(it));
        terminal::print(&match self.json {
            true => format!("{}\n", comparison.json()),
            false => comparison.render(terminal::stdout_width()),
        })
    }

    fn load<'a>(
        &self,
        guest: &guest::Arguments,
        file: &'a GuestFile,
        engine: &Engine,
        bench: &Bench,
    ) -> Result<Contender<'a>> {
        let loader = Loader {
            engine,
            profiler: &bench.profiler,
            quiet: self.quiet,
        };
        let files = GuestFiles {
            main: file,
            preloads: &bench.preloads,
        };
        Ok(Contender {
            name: &file.name,
            guest: Guest::load(guest, files, loader)?,
        })
    }

    /// Metering slows code down, so it has an engine of its own.
    fn count_fuel(
        &self,
        files: &[GuestFile],
        bench: &Bench,
        run: &dyn Fn(&Contender<'_>) -> Result<Cost>,
    ) -> Result<Vec<Option<u64>>> {
        let mut config = engine::config(&self.guest.wasmtime, Probes::None, self.no_cache)?;
        let engine = Engine::new(config.consume_fuel(true))?;
        // A refill between calls would hide what they have burnt.
        let mut unlimited = self.guest.clone();
        unlimited.wasmtime.wasm.fuel = None;
        let count = |file: &GuestFile| match self.no_fuel || file.is_precompiled() {
            true => Ok(None),
            false => Ok(Some(
                run(&self.load(&unlimited, file, &engine, bench)?)?.fuel,
            )),
        };
        files.iter().map(count).collect()
    }

    /// The nanoseconds of each contender in each round.
    fn take_turns(
        &self,
        contenders: &[Contender<'_>],
        run: &dyn Fn(&Contender<'_>) -> Result<Cost>,
    ) -> Result<Vec<Vec<f64>>> {
        let (mut times, start) = (vec![Vec::new(); contenders.len()], Instant::now());
        let mut order = Vec::from_iter(0..contenders.len());
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let goes_on = |done: &usize| match self.rounds {
            Some(rounds) => *done < rounds as usize,
            None => {
                done < USUAL_ROUNDS.start()
                    || done < USUAL_ROUNDS.end() && start.elapsed() < self.time
            }
        };
        if !self.quiet {
            terminal::say("running the builds in turns\n");
        }
        for _ in (0..).take_while(goes_on) {
            // Each build leaves the caches in its own state, so none may always follow another.
            order.shuffle(&mut random);
            for &position in &order {
                times[position].push(run(&contenders[position])?.time.as_nanos() as f64);
            }
        }
        Ok(times)
    }
}

impl Bench {
    fn try_once(&self, Contender { name, guest }: &Contender<'_>) -> Result<(Cost, Output)> {
        let (trial, _entered) = (Trial::new(&self.stdin), self.runtime.enter());
        match guest.try_once(&self.profiler, &trial) {
            Ok(result) => Ok((trial.cost(), Output::new(trial.output(), result))),
            Err(error) => bail!(error.context(format!("cannot run {name}"))),
        }
    }
}
