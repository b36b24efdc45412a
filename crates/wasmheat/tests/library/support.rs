use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wasmheat::profile::{Label, LabelValue, Sample};
use wasmheat::{Builder, Profile, Profiler, Wasm};
use wasmtime::{Caller, Config, Engine, Instance, Linker, Module, Store, TypedFunc};

/// The body of a function that loops as often as its first parameter says.
pub const SPIN: &str =
    "(loop $spin (br_if $spin (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))";

/// A module whose export `run` takes one number, with the imports of `linker`.
#[derive(Clone)]
pub struct Guest {
    pub profiler: Profiler,
    pub module: Module,
    pub linker: Linker<()>,
}

pub type Run = TypedFunc<i32, ()>;

impl Guest {
    pub fn new(builder: Builder, text: &str) -> Self {
        let mut config = Config::new();
        builder.configure(&mut config);
        let engine = Engine::new(&config).unwrap();
        let wasm = Wasm::from_bytes("test.wat", text.replace("SPIN", SPIN)).unwrap();
        let profiler = builder.build().unwrap();
        let module = profiler.compile_module(&engine, &wasm).unwrap();
        Self {
            profiler,
            module,
            linker: linker(&engine),
        }
    }

    pub fn store(&self) -> Store<()> {
        let mut store = Store::new(self.module.engine(), ());
        store.set_epoch_deadline(u64::MAX / 2);
        if store.engine().get_consume_fuel() {
            store.set_fuel(1 << 50).unwrap();
        }
        store
    }

    pub fn instantiate(&self) -> (Store<()>, Run) {
        let mut store = self.store();
        let instantiate =
            |store: &mut Store<()>| self.linker.instantiate(store, &self.module).unwrap();
        let instance = self.profiler.observe(&mut store, instantiate).unwrap();
        let run = entry(instance, &mut store);
        (store, run)
    }

    /// Instantiates the module, and calls `run(argument)` once.
    pub fn profile_once(&self, argument: i32) -> (wasmtime::Result<()>, Profile) {
        let work = |store: &mut Store<()>| {
            entry(self.linker.instantiate(&mut *store, &self.module)?, store).call(store, argument)
        };
        self.profiler.profile(&mut self.store(), work).unwrap()
    }

    /// Calls `run(argument)` again and again, for this much CPU time.
    pub fn profile(&self, argument: i32, milliseconds: u64) -> Profile {
        let (mut store, run) = self.instantiate();
        let work = |store: &mut Store<()>| {
            repeat(milliseconds, || run.call(&mut *store, argument).unwrap())
        };
        self.profiler.profile(&mut store, work).unwrap().1
    }
}

/// The CPU time of two parts of a guest's work, by a clock that the profiler has no part in.
///
/// `(call $lap (i32.const N))` gives part N the time since the call before. Part 2 is the rest.
#[derive(Clone, Default)]
pub struct Stopwatch(Arc<Mutex<(Duration, [Duration; 3])>>);

impl Stopwatch {
    pub const IMPORT: &str = r#"(import "stopwatch" "lap" (func $lap (param i32)))"#;

    pub fn on(guest: &mut Guest) -> Self {
        let stopwatch = Self::default();
        let laps = stopwatch.clone();
        let lap = move |part: u32| {
            let (last, parts) = &mut *laps.0.lock().unwrap();
            let now = thread_cpu();
            parts[part as usize] += now - std::mem::replace(last, now);
        };
        guest.linker.func_wrap("stopwatch", "lap", lap).unwrap();
        stopwatch
    }

    /// Holds the split of a profile's weight between two stacks to that between parts 0 and 1.
    ///
    /// With 2,000 samples, the margin is four times what chance gives.
    #[track_caller]
    pub fn assert_split(&self, profile: &Profile, stacks: [&str; 2]) {
        let parts = self.0.lock().unwrap().1;
        let expected = parts[0].div_duration_f64(parts[0] + parts[1]);
        let [first, second] = stacks.map(|stack| by_stack(profile, 1)[stack] as f64);
        let share = first / (first + second);
        assert!(
            (0.1..0.9).contains(&expected) && (share - expected).abs() < 0.05,
            "{} has {share:.3}, not {expected:.3}, in {:#?}",
            stacks[0],
            by_stack(profile, 1)
        );
    }
}

pub fn entry(instance: Instance, store: &mut Store<()>) -> Run {
    instance.get_typed_func(store, "run").unwrap()
}

pub fn linker(engine: &Engine) -> Linker<()> {
    let mut linker = Linker::new(engine);
    let sleep = |microseconds: u32| std::thread::sleep(Duration::from_micros(microseconds.into()));
    let call_back = |mut caller: Caller<'_, ()>, argument: i32| {
        let inner = caller.get_export("inner").unwrap().into_func().unwrap();
        inner.typed::<i32, ()>(&caller)?.call(&mut caller, argument)
    };
    linker
        .func_wrap(
            "host",
            "call_back_twice",
            move |mut caller: Caller<'_, ()>, argument: i32| {
                let inner = caller
                    .get_export("inner")
                    .unwrap()
                    .into_func()
                    .unwrap()
                    .typed::<i32, ()>(&caller)
                    .unwrap();
                // Traps are swallowed.
                (0..2).for_each(|_| drop(inner.call(&mut caller, argument)));
            },
        )
        .unwrap();
    linker.func_wrap("host", "burn", burn).unwrap();
    linker.func_wrap("host", "sleep", sleep).unwrap();
    linker.func_wrap("host", "call_back", call_back).unwrap();
    linker
}

/// Keeps a CPU busy in the host.
pub fn burn(microseconds: u32) {
    let end = Instant::now() + Duration::from_micros(microseconds.into());
    while Instant::now() < end {}
}

/// Counts CPU time, so that a loaded machine takes longer and yields as many samples.
pub fn repeat(milliseconds: u64, mut work: impl FnMut()) {
    let end = thread_cpu() + Duration::from_millis(milliseconds);
    while thread_cpu() < end {
        work();
    }
}

#[cfg(unix)]
pub fn thread_cpu() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(unix))]
pub fn thread_cpu() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap()
}

/// The values of one sample type by stack, written as `outer;inner`.
pub fn by_stack(profile: &Profile, sample_type: usize) -> BTreeMap<String, i64> {
    let mut stacks = BTreeMap::new();
    for sample in profile.samples() {
        *stacks
            .entry(profile.stack_names(sample.stack).join(";"))
            .or_default() += sample.values[sample_type];
    }
    stacks
}

pub fn only_label<'a>(profile: &'a Profile, sample: &Sample<'_>) -> &'a str {
    match profile.labels(sample.labels) {
        [
            Label {
                value: LabelValue::Text(text),
                ..
            },
        ] => text,
        other => panic!("{other:?}"),
    }
}

/// The stacks with any of one sample type, as `outer;inner value, ...`.
pub fn summary(profile: &Profile, sample_type: usize) -> String {
    let stacks = by_stack(profile, sample_type)
        .into_iter()
        .filter(|(_, value)| *value != 0);
    Vec::from_iter(stacks.map(|(stack, value)| format!("{stack} {value}"))).join(", ")
}

/// The weight of this stack and all beneath it.
pub fn weight(profile: &Profile, stack: &str) -> i64 {
    let is_beneath = |name: &String| format!("{name};").starts_with(&format!("{stack};"));
    by_stack(profile, 1)
        .iter()
        .filter(|(name, _)| is_beneath(name))
        .map(|(_, weight)| weight)
        .sum()
}

#[track_caller]
pub fn assert_share(profile: &Profile, stack: &str, range: std::ops::RangeInclusive<f64>) {
    let share = weight(profile, stack) as f64 / profile.total(1) as f64;
    assert!(
        range.contains(&share),
        "{stack} has {share:.3} of {:#?}",
        by_stack(profile, 1)
    );
}

/// Fails on any sample whose stack cannot occur. Under 0.5% may admit to being broken.
#[track_caller]
pub fn assert_stacks(profile: &Profile, possible: &[&str]) {
    let stacks = by_stack(profile, 0);
    let mut broken = 0;
    // On a loaded machine, `[unsampled]` has time and no samples.
    for (stack, count) in stacks.iter().filter(|(_, count)| **count > 0) {
        let in_guest = stack.split(";[engine]").next().unwrap();
        if stack.starts_with("[broken stack]") {
            broken += count;
        } else {
            assert!(
                possible.contains(&in_guest) || stack == "[outside the guest]",
                "{stack} in {stacks:#?}"
            );
        }
    }
    assert!(broken * 200 < profile.total(0), "{stacks:#?}");
}
