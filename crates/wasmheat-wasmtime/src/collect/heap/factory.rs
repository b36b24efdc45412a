//! Putting heap probes in guests, and what is known of each guest's heap.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use wasmheat_core::error::Error;
use wasmheat_core::guest::{GuestId, GuestMap};
use wasmheat_core::heap::{Accounts, AllocatorList, Coverage, HeapAnalysis, function_kinds};
use wasmheat_core::sync::lock;
use wasmheat_core::wasm::Wasm;
use wasmheat_rewrite::heap;
use wasmtime::{Config, Engine, FuncType, Inlining};

use super::allocator_map::AllocatorMap;
use super::store::StoreState;
use super::{HeapCollector, hooks};
use crate::collect::settings::{CommonSettings, HeapSettings};
use crate::collect::{Collector, CollectorFactory, Extent};
use crate::engine::compiled::Compiled;
use crate::engine::engines::EngineSet;
use crate::engine::guests::Guests;
use crate::engine::internals::{image, self_check, trampolines};
use crate::engine::store::PerStore;

pub struct HeapFactory {
    pub(super) guests: Arc<Guests>,
    pub(super) common: CommonSettings,
    pub(super) settings: HeapSettings,
    pub(super) stores: PerStore<StoreState>,
    /// Those that can run the probes.
    engines: EngineSet,
    allocators: OnceLock<Arc<AllocatorList>>,
    heaps: Mutex<BTreeMap<GuestId, Arc<GuestHeap>>>,
}

/// What is known of the heap of one guest.
pub(super) struct GuestHeap {
    pub analysis: HeapAnalysis,
    pub allocator_code: AllocatorMap,
    /// A function type that stays registered with the guest's engine. That is slow to do anew.
    empty_type: FuncType,
}

impl CollectorFactory for HeapFactory {
    fn configure(&self, config: &mut Config) {
        config.wasm_tail_call(true).wasm_branch_hinting(true);
        config.compiler_inlining(Inlining::No);
    }

    fn compile(&self, engine: &Engine, wasm: &Wasm) -> Option<Result<Compiled, Error>> {
        Some(self.instrument(engine, wasm))
    }

    fn forget_removed(&self) {
        // The guests are read under this lock, so that one which is just being added stays.
        let mut heaps = lock(&self.heaps);
        let guests = self.guests.read();
        heaps.retain(|id, _| guests.guests().contains_key(id));
    }

    fn collector(self: Arc<Self>, extent: Extent) -> Arc<dyn Collector> {
        Arc::new(HeapCollector::new(self, extent))
    }
}

impl HeapFactory {
    pub fn new(guests: Arc<Guests>, common: CommonSettings, settings: HeapSettings) -> Self {
        Self {
            guests,
            common,
            settings,
            stores: PerStore::default(),
            engines: EngineSet::default(),
            allocators: OnceLock::new(),
            heaps: Mutex::default(),
        }
    }

    fn instrument(&self, engine: &Engine, wasm: &Wasm) -> Result<Compiled, Error> {
        self.engines.admit(engine, || check_engine(engine))?;
        self.forget_removed();
        let invalid = |cause: wasmheat_rewrite::Error| wasm.error(cause.to_string());
        let accounts = match self.settings.rate {
            0 => Accounts::Exact,
            _ => Accounts::Sampled,
        };
        let (analysis, plans) =
            HeapAnalysis::of(wasm, self.allocators(), accounts).map_err(invalid)?;
        let (rewritten, modules) = heap::instrument(wasm.bytes(), &plans).map_err(invalid)?;
        let compiled = Compiled::new(engine, &rewritten.bytes)
            // SAFETY: The hooks are targets of trampolines, and `check_engine` has tried one.
            .and_then(|compiled| unsafe {
                trampolines::install(&compiled, &modules, hooks::address)
            })
            .map_err(|cause| wasm.error(format!("it does not compile with probes: {cause:#}")))?;

        let mut code = image::code_map(
            &compiled,
            wasm.binary(),
            function_kinds(wasm, &plans, &modules),
        );
        code.rewriting = Some(rewritten.offsets);
        let heap = GuestHeap {
            analysis,
            allocator_code: AllocatorMap::of(&code),
            empty_type: FuncType::new(engine, [], []),
        };
        let id = self.guests.add(&compiled, wasm, code);
        lock(&self.heaps).insert(id, Arc::new(heap));
        Ok(compiled)
    }

    pub(super) fn heap_of(&self, guest: GuestId) -> Option<Arc<GuestHeap>> {
        lock(&self.heaps).get(&guest).cloned()
    }

    /// That of the guests that `ran`, or of all.
    pub(super) fn coverage(&self, guests: &GuestMap, ran: Option<&BTreeSet<GuestId>>) -> Coverage {
        // A copy, as naming what has run may take long.
        let heaps = lock(&self.heaps).clone();
        let known = guests
            .iter()
            .filter_map(|(id, guest)| Some((*id, &guest.wasm, &heaps.get(id)?.analysis)));
        Coverage::of(&Vec::from_iter(known), ran, self.allocators())
    }

    pub(super) fn allocators(&self) -> &Arc<AllocatorList> {
        (self.allocators).get_or_init(|| Arc::new(AllocatorList::new(&self.settings.allocators)))
    }

    /// The type of a function with no parameters and no results.
    pub(super) fn empty_type(&self, engine: &Engine) -> FuncType {
        let heaps = lock(&self.heaps);
        let kept =
            (heaps.values().map(|it| &it.empty_type)).find(|ty| Engine::same(ty.engine(), engine));
        kept.cloned()
            .unwrap_or_else(|| FuncType::new(engine, [], []))
    }
}

fn check_engine(engine: &Engine) -> Result<(), Error> {
    let refuse = |reason: &str| Err(Error::Settings(format!("heap profiles need {reason}")));
    if !trampolines::ARE_AVAILABLE || engine.is_pulley() {
        return refuse("compiled code for x86-64 or aarch64, and do not work on Pulley");
    }
    if engine.get_compiler_inlining() != Inlining::No {
        return refuse("an engine that does not inline");
    }
    if engine.get_guest_debug() {
        return refuse("an engine without guest debugging");
    }
    self_check::trampolines(engine)
        .map_err(|cause| Error::Settings(format!("heap profiles are off, as {cause}")))
}
