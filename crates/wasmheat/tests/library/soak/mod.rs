//! Everything at once, under the signal sampler at 10 kHz and an embedder's own SIGPROF and epoch
//! deadlines. No result may differ from that of a run with no profiler.
//!
//! `WASMHEAT_SOAK_SECONDS=600 cargo test --workspace soak -- --include-ignored --nocapture` is the
//! long form.

mod embedder;
mod languages;
mod sigprof;

use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use wasmheat::{Event, Profile, Profiler};
use wasmtime::Module;

use self::embedder::{Embedder, Job};
use crate::support::by_stack;

/// A thread that has not ended this long after it was asked to is stuck.
const PATIENCE: Duration = Duration::from_secs(120);

struct Soak {
    embedder: Embedder,
    module: Module,
    /// Both see every call, so each thread has two timers.
    cpu: Profiler,
    wall: Profiler,
    is_over: AtomicBool,
    calls: AtomicU64,
    modules: AtomicU64,
    samples: AtomicU64,
    broken: AtomicU64,
    lost: AtomicU64,
}

fn length() -> Duration {
    let seconds = std::env::var("WASMHEAT_SOAK_SECONDS").map_or(4, |text| text.parse().unwrap());
    Duration::from_secs(seconds)
}

#[test]
fn nothing_crashes_hangs_or_changes() {
    let soak = Arc::new(Soak::new());
    sigprof::install();
    let roles: [fn(&Arc<Soak>); 6] = [
        Soak::call,
        Soak::call_on_a_new_thread,
        Soak::call_in_a_recording_of_its_own,
        Soak::call_asynchronously,
        Soak::load_and_drop,
        Soak::record,
    ];
    let threads = roles.map(|role| {
        let soak = soak.clone();
        std::thread::spawn(move || {
            role(&soak);
            while !soak.is_over.load(SeqCst) {
                role(&soak);
            }
        })
    });

    let end = Instant::now() + length();
    while !threads.iter().all(JoinHandle::is_finished) {
        assert!(Instant::now() < end + PATIENCE, "a thread is stuck");
        if Instant::now() > end || threads.iter().any(JoinHandle::is_finished) {
            soak.is_over.store(true, SeqCst);
        }
        soak.embedder.engine.increment_epoch();
        threads
            .iter()
            .for_each(|it| sigprof::send(it.as_pthread_t()));
        std::thread::sleep(Duration::from_millis(1));
    }
    threads.into_iter().for_each(|it| it.join().unwrap());

    let [calls, modules, samples, broken, lost] = [
        &soak.calls,
        &soak.modules,
        &soak.samples,
        &soak.broken,
        &soak.lost,
    ]
    .map(|it| it.load(SeqCst));
    let sigprofs = sigprof::count();
    println!(
        "{calls} calls, {modules} modules, {sigprofs} SIGPROFs, {samples} samples, of which \
         {broken} broken and {lost} lost"
    );
    assert!(sigprofs > 0 && samples > 1000 && broken * 100 < samples);
}

impl Soak {
    fn new() -> Self {
        let (embedder, module) = Embedder::new();
        let [cpu, wall] = [Event::Cpu, Event::Wall].map(|event| {
            let profiler = Profiler::builder()
                .event(event)
                .frequency(10_000)
                .build()
                .unwrap();
            profiler.add_module(&module, &embedder.wasm).unwrap();
            profiler
        });
        Self {
            embedder,
            module,
            cpu,
            wall,
            is_over: AtomicBool::new(false),
            calls: AtomicU64::new(0),
            modules: AtomicU64::new(0),
            samples: AtomicU64::new(0),
            broken: AtomicU64::new(0),
            lost: AtomicU64::new(0),
        }
    }

    fn call(self: &Arc<Self>) {
        self.call_in(&self.module);
    }

    fn call_in(&self, module: &Module) {
        let job = Job::random();
        let under_wall = |store: &mut _| {
            self.wall
                .observe(store, |store| self.embedder.run(store, module, job))
        };
        let outcome = self.cpu.observe(&mut self.embedder.store(job), under_wall);
        self.check(job, outcome.unwrap().unwrap());
    }

    fn call_on_a_new_thread(self: &Arc<Self>) {
        std::thread::scope(|scope| drop(scope.spawn(|| self.call())));
    }

    fn call_in_a_recording_of_its_own(self: &Arc<Self>) {
        let job = Job::random();
        let run = |store: &mut _| self.embedder.run(store, &self.module, job);
        let (outcome, profile) = self
            .cpu
            .profile(&mut self.embedder.store(job), run)
            .unwrap();
        self.check(job, outcome);
        self.count(&profile);
    }

    /// Tasks move between threads, and those that never end are dropped where they stand.
    fn call_asynchronously(self: &Arc<Self>) {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).enable_time().build().unwrap();
        let tasks = (0..32).map(|_| {
            let (soak, job) = (self.clone(), Job::random());
            runtime.spawn(async move {
                let mut store = soak.embedder.yielding_store();
                let run =
                    async |store: &mut _| soak.embedder.run_async(store, &soak.module, job).await;
                let under_wall = async |store: &mut _| soak.wall.observe_async(store, run).await;
                let call = soak.cpu.observe_async(&mut store, under_wall);
                match job.ends() {
                    true => soak.check(job, call.await.unwrap().unwrap()),
                    false => assert!(
                        tokio::time::timeout(Duration::from_millis(3), call)
                            .await
                            .is_err()
                    ),
                }
            })
        });
        for task in Vec::from_iter(tasks) {
            runtime.block_on(task).unwrap();
        }
    }

    /// Only one profiler is told of it. New code often takes the addresses of the last.
    fn load_and_drop(self: &Arc<Self>) {
        let module = self.embedder.copy_of(&self.module);
        self.cpu.add_module(&module, &self.embedder.wasm).unwrap();
        self.call_in(&module);
        assert!(self.cpu.remove_module(&module));
        self.modules.fetch_add(1, SeqCst);
    }

    fn record(self: &Arc<Self>) {
        let pause = || std::thread::sleep(Duration::from_millis(fastrand::u64(1..400)));
        let both = [&self.cpu, &self.wall];
        both.iter().for_each(|profiler| profiler.start().unwrap());
        pause();
        let snapshots = both.map(|profiler| profiler.snapshot().unwrap());
        pause();
        for (profiler, snapshot) in both.iter().zip(snapshots) {
            let profile = profiler.stop().unwrap();
            assert!(profile.total(0) >= snapshot.total(0));
            self.count(&profile);
        }
    }

    fn check(&self, job: Job, outcome: embedder::Outcome) {
        assert_eq!(outcome, self.embedder.expected[&job], "{job:?}");
        self.calls.fetch_add(1, SeqCst);
    }

    fn count(&self, profile: &Profile) {
        for (stack, samples) in by_stack(profile, 0) {
            for (root, sum) in [
                ("", &self.samples),
                ("[broken stack]", &self.broken),
                ("[lost]", &self.lost),
            ] {
                sum.fetch_add(
                    if stack.starts_with(root) {
                        samples as u64
                    } else {
                        0
                    },
                    SeqCst,
                );
            }
        }
    }
}
