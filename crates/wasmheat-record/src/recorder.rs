//! Starting and ending a recording.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Instant, SystemTime};

use rustix::process::{Resource, setrlimit};
use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::live::Live;
use wasmheat_core::raw::Marker;
use wasmheat_core::resolve::Recorded;
use wasmheat_core::sync::lock;
use wasmheat_profile::Profile;

use crate::collector::Collector;
use crate::intake::Intake;
use crate::live::{Recording, Shared};
use crate::perf::{self, Drain, Events, Start};
use crate::procfs::{self, Proc};
use crate::settings::Settings;

/// The `action` of the [`Error::System`] that says that the program itself could not be started.
pub const STARTING: &str = "start the command";

/// A host that keeps starting threads is never listed whole. After the first round, though, new
/// ones inherit their events.
const MAX_ROUNDS_OF_ATTACHING: usize = 4;
/// A share of the CPU time that is missing or skewed is worth a note from here on.
const NOTED_SHARE: f64 = 0.05;
/// Each thread's last stretch on each CPU has no sample, so a few are always missing.
const NOTED_PERIODS: u64 = 50;

/// Samples a process with all its threads and children, until it is finished or dropped.
///
/// It raises this process's soft limit on open files, as it needs some for each thread and CPU.
pub struct Recorder {
    recording: Recording,
    events: Events,
    drain: Drain,
    worker: JoinHandle<()>,
    start: (SystemTime, Instant),
    /// The process that we have started, unless we have attached to one.
    child: Option<u32>,
}

impl Recorder {
    /// Starts a program, and records it from its first instruction.
    pub fn spawn(settings: Settings, mut command: Command) -> Result<(Self, Child), Error> {
        let limit = perf::raise_file_limit();
        let restore = move || Ok(setrlimit(Resource::Nofile, limit)?);
        // SAFETY: Between fork and exec this makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(restore) };
        let mut recorder = Self::start(settings, |_| Ok(Vec::new()))?;
        // Every child of a thread inherits its events, so the one that has them does nothing else.
        let spawn = || {
            recorder.events.follow(Start::OnExec)?;
            command.spawn().map_err(|source| Error::System {
                action: STARTING,
                source,
            })
        };
        let child = std::thread::scope(|scope| scope.spawn(spawn).join());
        let child = child.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        recorder.child = Some(child.id());
        Ok((recorder, child))
    }

    /// Records a running process from now on. It returns once the code that is there has been read.
    pub fn attach(settings: Settings, pid: u32) -> Result<Self, Error> {
        perf::check_process(pid)?;
        perf::raise_file_limit();
        Self::start(settings, |events| {
            let (mut followed, mut family) = (HashSet::new(), Vec::new());
            for _ in 0..MAX_ROUNDS_OF_ATTACHING {
                let before = followed.len();
                family = procfs::family(pid);
                // A child of another user is left out, as the kernel leaves one out that starts later.
                family.retain(|it| *it == pid || perf::check_process(*it).is_ok());
                for tid in family.iter().flat_map(|it| procfs::threads(*it)) {
                    if followed.insert(tid) {
                        events.follow(Start::Now(tid))?;
                    }
                }
                if followed.len() == before {
                    break;
                }
            }
            Ok(family)
        })
    }

    /// `follow` returns the processes that are running already.
    fn start(
        settings: Settings,
        follow: impl FnOnce(&mut Events) -> Result<Vec<u32>, Error>,
    ) -> Result<Self, Error> {
        let no_thread = |source| Error::System {
            action: "start a thread",
            source,
        };
        settings.check()?;
        let (mut events, rings) = Events::new(&settings)?;
        let (start, time) = ((SystemTime::now(), Instant::now()), perf::now());
        let collector = Mutex::new(Collector::new(&settings, (start.1, time)));
        let (drain, batches) = Drain::start(rings).map_err(no_thread)?;
        let mut intake = Intake::default();
        for pid in follow(&mut events)? {
            intake.scan(pid, time);
        }
        let recording = Recording(Arc::new(Shared {
            settings,
            has_kernel_time: events.has_kernel_time,
            collector,
        }));
        let shared = recording.0.clone();
        let work = move || {
            let mut horizon = 0;
            for batch in batches {
                horizon = batch.horizon;
                intake.add(batch);
                collect(&mut intake, &shared, horizon);
            }
            intake.close();
            collect(&mut intake, &shared, horizon);
        };
        let worker = std::thread::Builder::new().name("wasmheat-record".to_owned());
        Ok(Self {
            recording,
            events,
            drain,
            worker: worker.spawn(work).map_err(no_thread)?,
            start,
            child: None,
        })
    }

    /// Whether the process and all its children have ended.
    pub fn has_ended(&self) -> bool {
        lock(&self.recording.0.collector).has_ended()
    }

    /// For serving and pushing its profiles while it runs.
    #[doc(hidden)]
    pub fn live(&self) -> Arc<dyn Live> {
        Arc::new(self.recording.clone())
    }

    /// Ends the recording. The process runs on as it is.
    pub fn finish(self) -> Profile {
        let (cpu_time, duration) = (self.events.stop_sampling(), self.start.1.elapsed());
        drop(self.drain);
        if let Err(panic) = self.worker.join() {
            std::panic::resume_unwind(panic);
        }
        let Shared {
            settings,
            collector,
            ..
        } = &*self.recording.0;
        let collector = lock(collector);
        let mut recorded = Recorded::from(collector.raw.clone());
        let (sampled_time, short_time) = (collector.sampled_time, collector.short_threads_time);
        let running = collector
            .processes()
            .filter(|pid| Proc::of(*pid).is_running());
        let running = Vec::from_iter(running);
        collector
            .history
            .clone()
            .finish(duration, &mut recorded, None);
        drop(collector);

        let mut profile = self.recording.resolve(recorded, &settings.options());
        (profile.start_time, profile.duration) = (Some(self.start.0), duration);
        // The share of all time, if it is worth a note.
        let percent = |time: u64| {
            let share = time as f64 / cpu_time.max(sampled_time) as f64;
            (share >= NOTED_SHARE && time >= NOTED_PERIODS * settings.period())
                .then_some(100.0 * share)
        };
        let unsampled = percent(cpu_time.saturating_sub(sampled_time)).map(|percent| {
            let cause = match self.events.has_kernel_time {
                true => "threads ended before their next sample, the kernel limited the rate, or a virtual machine was held up",
                false => "it was in the kernel, or in threads that ended before their next sample",
            };
            format!("{percent:.0}% of the CPU time has no sample, as {cause}")
        });
        let skewed = percent(short_time).map(|percent| {
            format!(
                "{percent:.0}% of the CPU time is on threads with only a few samples each, which come at \
                 the same points of their work, so its shares are skewed; raise --frequency"
            )
        });
        let has_orphans =
            !running.is_empty() && self.child.is_some_and(|it| !running.contains(&it));
        let orphans = has_orphans.then(|| {
            "the command has ended before all that it started, and the rest of that was not \
             recorded; have it wait, or attach with --pid"
                .to_owned()
        });
        let waiting = (self.child.is_none() && settings.event == Event::Wall).then(|| {
            "a thread that was waiting at the start is seen only from when it next runs; to see a \
             wait that does not end, start the host under `wasmheat record`"
                .to_owned()
        });
        let has_unnamed_wasm = profile
            .functions()
            .any(|(_, it)| it.name == Marker::Unnamed.name());
        let has_no_wasm = sampled_time > 0
            && !has_unnamed_wasm
            && profile.mappings().all(|(_, it)| it.build_id.is_empty());
        let outside = has_no_wasm.then(|| {
            "no sample lies in wasm; [outside the guest] has all else, such as compiling, so run the \
             guest for longer".to_owned()
        });
        (profile.notes).extend(
            [outside, unsampled, skewed, orphans, waiting]
                .into_iter()
                .flatten(),
        );
        profile
    }
}

/// Hands the collector all steps that are ready. The last batch had this horizon.
fn collect(intake: &mut Intake, shared: &Shared, horizon: u64) {
    let collector = &mut *lock(&shared.collector);
    while let Some(step) = intake.next() {
        collector.apply(step);
    }
    collector.settle(intake.settled().min(horizon));
    collector.raw.notes = intake.loader.notes.iter().cloned().collect();
}
