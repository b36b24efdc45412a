//! `wasmheat pgo profile`

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use wasmheat::Wasm;
use wasmheat::pgo::{
    self, CounterMemories, Instrumentation, Instrumenter, Profile, ProfileBuilder, Storage,
};
use wasmheat_core::sync::lock;
use wasmtime::Config;

use super::instrument::Strategy;
use super::training::{self, Source, read_global};
use crate::terminal;

const PAGE_BYTES: u64 = 1 << 16;

#[derive(Args)]
pub struct Arguments {
    /// What to count [default: counters, or what an instrumented module has]
    #[arg(short, long, value_enum)]
    strategy: Option<Strategy>,

    #[command(flatten)]
    training: training::Arguments,
}

pub fn run(Arguments { strategy, training }: Arguments) -> Result<()> {
    training.destination()?;
    let name = training.guest.module().display().to_string();
    let wasm = training.read_wasm()?;
    let (wasm, instrumentation) = instrumented(wasm, &name, strategy.map(Into::into))
        .with_context(|| format!("cannot profile {name}"))?;

    for (_, path) in &training.guest.preload {
        terminal::warning(&format!(
            "{path} is preloaded, so it is left out of this profile and of what is optimized by it; \
             to train it, run it as the main module"
        ));
    }

    let pages = instrumentation
        .memories()
        .flatten()
        .map(|(least, _)| least)
        .max();
    let mut config = training.config(pages.map(|pages| pages.saturating_mul(PAGE_BYTES)))?;
    let source = source(&instrumentation, &mut config)?;
    training.run(&wasm, config, source, |profile, destination| {
        let is_empty = profile.is_empty();
        destination.write_json(&instrumentation.stamp(profile))?;
        if is_empty {
            terminal::warning("the profile is empty, as nothing that is counted ran");
        }
        Ok(())
    })
}

fn instrumented(
    wasm: Wasm,
    name: &str,
    strategy: Option<pgo::Strategy>,
) -> Result<(Wasm, Instrumentation)> {
    if let Some(instrumentation) = Instrumentation::find(wasm.bytes())? {
        ensure!(
            strategy.is_none_or(|wanted| wanted == instrumentation.strategy()),
            "it is instrumented with another strategy; leave out --strategy, or give the original"
        );
        return Ok((wasm, instrumentation));
    }
    let bytes = Instrumenter::new()
        .strategy(strategy.unwrap_or(pgo::Strategy::Counters))
        .storage(Storage::Memory)
        .instrument(wasm.bytes())?;
    let instrumentation = Instrumentation::find(&bytes)?.context("it holds no core module")?;
    Ok((Wasm::from_bytes(name, bytes)?, instrumentation))
}

fn source(instrumentation: &Instrumentation, config: &mut Config) -> Result<Source<Profile>> {
    let has_memories = instrumentation.memories().any(|limits| limits.is_some());
    Ok(match instrumentation.strategy() {
        pgo::Strategy::Counters if has_memories => {
            let memories = CounterMemories::new(instrumentation, config);
            Source::Outside {
                read: Box::new(move || Ok(memories.profile()?)),
                link: Box::new(|_| Ok(())),
            }
        }
        pgo::Strategy::Counters => {
            let instrumentation = instrumentation.clone();
            Source::Instance(Box::new(move |instance, store| {
                let read =
                    instance.get_typed_func::<u32, u64>(&mut *store, Instrumentation::READER);
                Ok(instrumentation
                    .read(|_, index| read.as_ref().ok()?.call(&mut *store, index).ok())?)
            }))
        }
        pgo::Strategy::ThreeGlobals => Source::Instance(Box::new(|instance, store| {
            Ok(Profile::from_three_globals(|name| {
                read_global(instance, store, name)
            })?)
        })),
        pgo::Strategy::HostCalls => host_calls(),
        other => bail!("the counts of the strategy {other:?} cannot be read"),
    })
}

fn host_calls() -> Source<Profile> {
    let builder = Arc::new(Mutex::new(ProfileBuilder::new()));
    let shared = builder.clone();
    Source::Outside {
        read: Box::new(move || {
            let builder = lock(&builder);
            Ok(builder.clone().build())
        }),
        link: Box::new(move |linker| {
            let builder = shared.clone();
            let add = move |callee: u32, site: u32| {
                let mut builder = lock(&builder);
                builder.add_indirect_call(callee, site);
            };
            linker
                .func_wrap("winliner", "add_indirect_call", add)
                .map(drop)
        }),
    }
}
