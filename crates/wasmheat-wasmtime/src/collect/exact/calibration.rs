//! Small modules that find out whether an engine can run probes, and what a timed interval costs.

use std::sync::Arc;

use wasmheat_core::error::Error;
use wasmheat_core::exact::Overhead;
use wasmheat_core::raw::RawFrame;
use wasmheat_core::wasm::Wasm;
use wasmheat_profile::internal::Filter;
use wasmheat_rewrite::probes::abi::MEMORY_BYTES;
use wasmtime::{Engine, Instance, Store};

use super::{ExactCollector, ExactFactory, memory};
use crate::collect::{Collector, Labelling, Observation};
use crate::engine::internals::self_check;
use crate::engine::store::AnyStore;

const CALLS: u32 = 4000;
const TRIALS: usize = 9;

pub(super) fn check_engine(engine: &Engine, factory: &ExactFactory) -> Result<(), Error> {
    let refuse = |reason: &str| Err(Error::Settings(format!("exact profiles need {reason}")));
    if engine.get_pooling_config().is_some() {
        return refuse("an engine without the pooling allocator, or a module from `standalone`");
    }
    if engine.get_memory_reservation() < MEMORY_BYTES.into() && !engine.get_memory_may_move() {
        return refuse("an engine whose memories may move, or reserve 1 GiB");
    }
    let module = self_check::probe_memory(engine)
        .map_err(|cause| Error::Settings(format!("exact profiles are off, as {cause}")))?;
    let mut store = Store::new(engine, ());
    let store_state = factory.store_state(&store)?;
    let instantiate = || Instance::new(&mut store, &module, &[]);
    let is_ours =
        memory::lend(&store_state, instantiate).is_ok() && Arc::strong_count(&store_state) > 1;
    if !is_ours || engine.get_memory_init_cow() {
        return refuse(
            "an engine whose Config has been through Builder::configure, after all other changes",
        );
    }
    Ok(())
}

/// Times calls of a function that does nothing, from a loop that does nothing else.
pub(super) fn measure(engine: &Engine, factory: &ExactFactory) -> Result<Overhead, Error> {
    const TEXT: &str = r#"(module
      (func $empty)
      (func (export "run") (param i32)
        (loop (call $empty) (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#;
    let failed = |cause| Error::Settings(format!("cannot measure what the probes cost: {cause:#}"));
    let mut settings = factory.settings.clone();
    // Timed intervals cost the same at any ratio, and this one gives the most of them.
    settings.sample_ratio = settings.sample_threshold().map_or(1.0, |_| 0.9);
    let factory = Arc::new(ExactFactory::new(
        Arc::default(),
        factory.common.clone(),
        settings,
        Filter::default(),
    ));
    let compiled = factory.instrument(engine, &Wasm::from_bytes("calibration", TEXT)?)?;
    let module = compiled.module().expect("the text is a module");
    let collector = ExactCollector::new(factory);
    let mut store = Store::new(engine, ());
    store.set_epoch_deadline(u64::MAX / 2);
    let _ = store.set_fuel(u64::MAX);
    let observation = collector.attach(&mut store, Labelling::default())?;
    store.set_call_hooks(observation.call_hooks());
    let instance = memory::lend(&observation.store_state, || {
        Instance::new(&mut store, &module, &[])
    })
    .map_err(failed)?;
    let run = instance
        .get_typed_func::<u32, ()>(&mut store, "run")
        .map_err(failed)?;

    let (mut entries, mut exits) = (Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        collector.clone().start()?;
        run.call(&mut store, CALLS).map_err(failed)?;
        let raw = collector.stop().stacks.unwrap_or_default();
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
