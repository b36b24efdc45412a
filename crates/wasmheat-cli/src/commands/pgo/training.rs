//! Running a guest for the sake of what it counts.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use wasmheat::{Profiler, Wasm};
use wasmtime::{Config, Engine, Instance, Linker, Store, Val};

use crate::commands::files::Destination;
use crate::engine::options::Probes;
use crate::input::values::duration;
use crate::runner::guest::{self, Guest, GuestFile, GuestFiles, Hooks, Host, Loader};
use crate::runner::supervise::supervise;
use crate::{engine, terminal};

#[derive(Args)]
#[group(skip)]
// Our options may follow the module, so the guest's follow a `--`.
#[command(mut_arg("command", |command| command
    .trailing_var_arg(false)
    .help("The module or component (.wasm or .wat), then after -- its own arguments")))]
pub struct Arguments {
    /// Where to write the JSON [default: stdout, and the guest's output goes to stderr]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// End the guest after this long, such as 500ms or 2m. A bare number is seconds
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// Compile anew, without reading or filling Wasmtime's cache
    #[arg(long)]
    no_cache: bool,

    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    #[command(flatten)]
    pub guest: guest::Arguments,

    /// The same as --dir HOST::GUEST. Repeatable
    #[arg(long, value_name = "GUEST::HOST", value_parser = mapped_folder)]
    mapdir: Vec<String>,

    /// Pass on all our variables
    #[arg(long)]
    inherit_env: bool,

    /// Accepted as in winliner. The guest always has our stdin, stdout and stderr
    #[arg(long)]
    inherit_stdio: bool,
}

/// Reads an instance after its run.
type Reader<T> = Box<dyn Fn(Instance, &mut Store<Host>) -> Result<T> + Send>;

/// Defines the imports through which a module reports its counts.
type Link = Box<dyn Fn(&mut Linker<Host>) -> wasmtime::Result<()> + Send>;

/// Where the counts are found.
pub enum Source<T> {
    /// In the instance, which can only be read once the guest has ended.
    Instance(Reader<T>),
    /// Outside the store.
    Outside {
        read: Box<dyn FnOnce() -> Result<T>>,
        link: Link,
    },
}

impl Arguments {
    pub fn destination(&self) -> Result<Destination> {
        Destination::new(self.output.as_deref(), &self.guest.input_files())
    }

    pub fn read_wasm(&self) -> Result<Wasm> {
        self.guest.read_main()?.to_rewrite().cloned()
    }

    /// `memory_bytes` is the size of the largest memory that the guest has for its counters.
    pub fn config(&self, memory_bytes: Option<u64>) -> Result<Config> {
        let probes = Probes::Training { memory_bytes };
        engine::config(&self.guest.wasmtime, probes, self.no_cache)
    }

    /// Runs `wasm` as `wasmheat run` would, passes its counts to `write`, and exits as it did.
    pub fn run<T: Send + 'static>(
        mut self,
        wasm: &Wasm,
        mut config: Config,
        source: Source<T>,
        write: impl FnOnce(T, &mut Destination) -> Result<()>,
    ) -> Result<()> {
        let timeout = self.guest.timeout(self.timeout);
        ensure!(
            timeout.is_none() || matches!(source, Source::Outside { .. }),
            "--timeout would lose the counts, as globals cannot be read until the guest ends"
        );
        ensure!(
            self.guest.repeat.is_none() || matches!(source, Source::Outside { .. }),
            "--repeat could lose the counts, as globals go with their instance"
        );
        self.guest.dir.append(&mut self.mapdir);
        let mut destination = self.destination()?;
        if self.inherit_env {
            let variables = std::env::vars_os();
            let texts = variables.filter_map(|(name, value)| {
                Some(format!("{}={}", name.to_str()?, value.to_str()?))
            });
            self.guest.env.splice(..0, texts);
        }
        // It is never started, and only serves to load the guest as `run` does.
        let builder = Profiler::builder();
        builder.configure(&mut config);
        let (engine, profiler) = (Engine::new(&config)?, builder.build()?);
        let loader = Loader {
            engine: &engine,
            profiler: &profiler,
            quiet: self.quiet,
        };
        let files = GuestFiles {
            main: &GuestFile::new(&self.guest.command[0], wasm.clone()),
            preloads: &self.guest.read_preloads()?,
        };
        let mut guest = Guest::load(&self.guest, files, loader)?;
        let (read, remarks) = (attach(source, &mut guest), guest.remarks.clone());

        destination.reserve_stdout()?;
        let observer = profiler.clone();
        let ending = supervise(timeout, guest.stack_bytes(), move || {
            guest.run(&observer, || Ok(()))
        })?;
        let written = read().and_then(|counts| write(counts, &mut destination));
        ending.exit(&profiler, || {
            remarks
                .lock()
                .warnings()
                .iter()
                .for_each(|it| terminal::warning(it));
            match &written {
                Ok(()) if self.quiet => {}
                Ok(()) => terminal::say(&destination.receipt()),
                Err(error) => terminal::error(error),
            }
            written.is_ok()
        })
    }
}

/// Returns what gives the counts after the run.
fn attach<T: Send + 'static>(
    source: Source<T>,
    guest: &mut Guest,
) -> Box<dyn FnOnce() -> Result<T>> {
    struct Inspector<T>(Reader<T>, mpsc::Sender<Result<T>>);
    impl<T: Send + 'static> Hooks for Inspector<T> {
        fn inspect(&self, instance: Instance, store: &mut Store<Host>) {
            // After a signal, nobody is waiting any more.
            let _ = self.1.send(self.0(instance, store));
        }
    }
    struct Imports(Link);
    impl Hooks for Imports {
        fn link(&self, linker: &mut Linker<Host>) -> wasmtime::Result<()> {
            self.0(linker)
        }
    }

    match source {
        Source::Outside { read, link } => {
            guest.set_hooks(Imports(link));
            read
        }
        Source::Instance(reader) => {
            let (sender, counts) = mpsc::channel();
            guest.set_hooks(Inspector(reader, sender));
            Box::new(move || {
                counts.try_recv().ok().context(
                    "the counts are lost, as globals can only be read from an instance that was made and has ended",
                )?
            })
        }
    }
}

/// An exported integer global, zero-extended.
pub fn read_global(instance: Instance, store: &mut Store<Host>, name: &str) -> Option<u64> {
    match instance.get_global(&mut *store, name)?.get(store) {
        Val::I32(value) => Some((value as u32).into()),
        Val::I64(value) => Some(value as u64),
        _ => None,
    }
}

fn mapped_folder(text: &str) -> Result<String> {
    let (guest, host) = text.split_once("::").context("it has no `::`")?;
    Ok(format!("{host}::{guest}"))
}
