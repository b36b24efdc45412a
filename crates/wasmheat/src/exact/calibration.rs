//! Small modules that find out whether an engine can run probes, and what a timed interval costs.

use std::sync::Arc;

use wasmheat_rewrite::probes::abi::{MEMORY_BYTES, MEMORY_PAGES};
use wasmtime::{Engine, Instance, Store};

use super::{Collector, Programs, memory};
use crate::compiled::Compiled;
use crate::filter::Filter;
use crate::guests::Guests;
use crate::raw::RawFrame;
use crate::sampling::Collect;
use crate::settings::Settings;
use crate::{Error, Wasm};

const CALLS: u32 = 4000;
const TRIALS: usize = 9;

/// The nanoseconds that probes add to an interval, by the probe that ends it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Overhead {
    pub before_entry: f64,
    pub before_exit: f64,
}

pub(super) fn check_engine(engine: &Engine, programs: &Programs) -> Result<(), Error> {
    let refuse = |reason: &str| Err(Error::Settings(format!("exact profiles need {reason}")));
    if engine.get_pooling_config().is_some() {
        return refuse("an engine without the pooling allocator");
    }
    if engine.get_memory_reservation() < MEMORY_BYTES.into() && !engine.get_memory_may_move() {
        return refuse("an engine whose memories may move, or reserve 1 GiB");
    }
    let mut store = Store::new(engine, ());
    let tenancy = programs.tenancy(&store)?;
    let text = format!("(module (memory {} {}))", MEMORY_PAGES.0, MEMORY_PAGES.1);
    let instantiate = || {
        Instance::new(
            &mut store,
            &wasmtime::Module::new(engine, wat::parse_str(text)?)?,
            &[],
        )
    };
    let is_ours = memory::lend(&tenancy, instantiate).is_ok() && Arc::strong_count(&tenancy) > 1;
    if !is_ours || engine.get_memory_init_cow() {
        return refuse("an engine whose Config was last changed by Builder::configure");
    }
    Ok(())
}

/// Times calls of a function that does nothing, from a loop that does nothing else.
pub(super) fn measure(engine: &Engine, settings: &Settings) -> Result<Overhead, Error> {
    const TEXT: &str = r#"(module
      (func $empty)
      (func (export "run") (param i32)
        (loop (call $empty) (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#;
    let failed = |cause| Error::Settings(format!("cannot measure what the probes cost: {cause:#}"));
    // Timed intervals cost the same at any ratio, and this one gives the most of them.
    let sample_ratio = if settings.sample_threshold().is_some() {
        0.9
    } else {
        1.0
    };
    let settings = Arc::new(Settings {
        filter: Filter::default(),
        sample_ratio,
        ..settings.clone()
    });
    let (programs, wasm) = (
        Programs::new(&settings),
        Wasm::from_bytes("calibration", TEXT)?,
    );
    let Compiled::Module(module) = programs.compile_unchecked(engine, &wasm, &Guests::default())?
    else {
        unreachable!("the text is a module");
    };
    let collector = Collector::new(&programs);
    let mut store = Store::new(engine, ());
    store.set_epoch_deadline(u64::MAX / 2);
    let _ = store.set_fuel(u64::MAX);
    let instance = collector
        .visit(&mut store, None)?
        .run(|| Instance::new(&mut store, &module, &[]))
        .map_err(failed)?;
    let run = instance
        .get_typed_func::<u32, ()>(&mut store, "run")
        .map_err(failed)?;

    let (mut entries, mut exits) = (Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        collector.clone().start()?;
        collector
            .visit(&mut store, None)?
            .run(|| run.call(&mut store, CALLS))
            .map_err(failed)?;
        let raw = collector.stop();
        for ((_, frame), [calls, time]) in raw.nodes().zip(&raw.values()[1..]) {
            match (frame, calls) {
                (RawFrame::Wasm(..), 1) => entries.push(*time),
                (RawFrame::Wasm(..), 2..) => exits.push(*time),
                _ => {}
            }
        }
    }
    // The median, as a trial may be interrupted, and the quickest would take too little out.
    let per_call = |mut times: Vec<u64>| {
        times.sort_unstable();
        times
            .get(times.len() / 2)
            .map_or(0.0, |time| *time as f64 / f64::from(CALLS))
    };
    Ok(Overhead {
        before_entry: per_call(entries),
        before_exit: per_call(exits),
    })
}
