//! Putting probes in modules, and what their ids stand for.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use wasmheat_core::coverage::RawCoverage;
use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::exact::{Function, Overhead, Timing};
use wasmheat_core::guest::GuestId;
use wasmheat_core::sync::lock;
use wasmheat_core::wasm::Wasm;
use wasmheat_profile::internal::Filter;
use wasmheat_rewrite::probes::abi::COUNTER_IDS;
use wasmheat_rewrite::probes::{self, Limits, Measure, ProbedModule};
use wasmheat_wasm::FileOffset;
use wasmtime::{Config, Engine};

use super::calibration;
use super::memory::Arena;
use super::stopwatch::Stopwatch;
use super::store::StoreState;
use super::{ExactCollector, memory};
use crate::collect::settings::{CommonSettings, ExactSettings};
use crate::collect::{Collector, CollectorFactory, Extent};
use crate::engine::compiled::Compiled;
use crate::engine::engines::EngineSet;
use crate::engine::guests::Guests;
use crate::engine::internals::fuel::FuelCosts;
use crate::engine::internals::patch::Patch;
use crate::engine::internals::{clock, image, probe_memory};
use crate::engine::store::{PerStore, StoreView};

pub struct ExactFactory {
    guests: Arc<Guests>,
    pub(super) common: CommonSettings,
    pub(super) settings: ExactSettings,
    /// A function that it hides is not timed.
    filter: Filter,
    pub(super) stopwatch: Stopwatch,
    overhead: OnceLock<Overhead>,
    /// Those that can run probes.
    engines: EngineSet,
    costs: FuelCosts,
    probed_modules: Mutex<ProbedModules>,
    stores: PerStore<StoreState>,
}

#[derive(Default)]
struct ProbedModules {
    used_ids: Vec<Range<u32>>,
    modules: Vec<Module>,
    functions: HashMap<u32, Arc<Function>>,
}

struct Module {
    guest: GuestId,
    wasm: Wasm,
    /// Its position among the core modules of `wasm`.
    position: usize,
    probed: ProbedModule,
    instantiation_fuel: u64,
    has_uncounted_adapters: bool,
}

impl CollectorFactory for ExactFactory {
    fn configure(&self, config: &mut Config) {
        memory::configure(config);
    }

    fn compile(&self, engine: &Engine, wasm: &Wasm) -> Option<Result<Compiled, Error>> {
        Some(
            self.prepare(engine)
                .and_then(|()| self.instrument(engine, wasm)),
        )
    }

    fn forget_removed(&self) {
        let (probed_modules, guests) = (&mut *lock(&self.probed_modules), self.guests.read());
        let is_gone = |module: &mut Module| !guests.guests().contains_key(&module.guest);
        for Module { probed, .. } in probed_modules.modules.extract_if(.., is_gone) {
            let ids = probed.ids.start..=probed.ids.end;
            // A store may still have counts of coverage there, which would pass for the next guest's.
            if self.common.event != Event::Coverage {
                (probed_modules.used_ids).retain(|used| !used.contains(ids.start()));
            }
            probed_modules.functions.retain(|id, _| !ids.contains(id));
        }
    }

    fn collector(self: Arc<Self>, _: Extent) -> Arc<dyn Collector> {
        ExactCollector::new(self)
    }
}

impl ExactFactory {
    pub fn new(
        guests: Arc<Guests>,
        common: CommonSettings,
        settings: ExactSettings,
        filter: Filter,
    ) -> Self {
        Self {
            stopwatch: Stopwatch::new(settings.clock.clone()),
            overhead: OnceLock::new(),
            engines: EngineSet::default(),
            costs: FuelCosts((*settings.operator_cost).clone()),
            probed_modules: Mutex::default(),
            stores: PerStore::default(),
            guests,
            common,
            settings,
            filter,
        }
    }

    pub(super) fn measure(&self) -> Measure<'_> {
        match self.common.event {
            Event::Calls => Measure::Time {
                threshold: self.settings.sample_threshold(),
                // An embedder may count the readings of its clock.
                pauses: self.settings.clock.is_none(),
            },
            Event::Coverage => Measure::Coverage,
            _ => Measure::Fuel(&self.costs),
        }
    }

    /// `None` unless calls are timed.
    pub(super) fn timing(&self) -> Option<Timing> {
        (self.common.event == Event::Calls).then(|| Timing {
            sample_ratio: self.settings.sample_ratio,
            nanoseconds_per_tick: self.stopwatch.nanoseconds_per_tick(),
            overhead: self.overhead.get().copied().unwrap_or_default(),
        })
    }

    /// Checks an engine, and finds out what probes cost there.
    fn prepare(&self, engine: &Engine) -> Result<(), Error> {
        (self.engines).admit(engine, || calibration::check_engine(engine, self))?;
        self.forget_removed();
        if self.common.event == Event::Calls
            && self.settings.clock.is_none()
            && self.overhead.get().is_none()
        {
            let overhead = calibration::measure(engine, self)?;
            log::debug!("the probes' own nanoseconds are taken out of each interval: {overhead:?}");
            self.overhead.get_or_init(|| overhead);
        }
        Ok(())
    }

    /// Rewrites and compiles `wasm`, and adds it to the guests.
    pub(super) fn instrument(&self, engine: &Engine, wasm: &Wasm) -> Result<Compiled, Error> {
        let first_id = self.reserve_ids(wasm)?;
        let filter = &self.filter;
        let is_timed = |body: usize| {
            filter.shows_all()
                || (wasm.symbolizer().frames(FileOffset(body as u32)).pop())
                    .is_none_or(|frame| filter.shows(&frame.name))
        };
        let limits = Limits {
            max_stacks: self.common.max_stacks,
            max_depth: self.common.max_depth,
        };
        let (rewritten, probed) =
            probes::instrument(wasm.bytes(), self.measure(), limits, first_id, &is_timed)
                .map_err(|cause| wasm.error(cause.to_string()))?;
        let failed = |cause: wasmtime::Error| {
            wasm.error(format!("it does not compile with probes: {cause:#}"))
        };
        let compile = || {
            let compiled = Compiled::new(engine, &rewritten.bytes)?;
            let mut patch = Patch::of(&compiled)?;
            probe_memory::mark(&mut patch, probed.len())?;
            if self.common.event == Event::Calls
                && matches!(self.stopwatch, Stopwatch::Cycles { .. })
                && !engine.is_pulley()
            {
                clock::install(&mut patch, &probed)?;
            }
            patch.load()
        };
        let compiled = compile().map_err(failed)?;

        let mut code = image::text_only(&compiled);
        code.rewriting = Some(rewritten.offsets);
        let guest = self.guests.add(&compiled, wasm, code);
        let has_adapters = wasm.is_component()
            && (compiled.functions())
                .any(|function| function.module.as_u32() as usize >= probed.len());
        let modules = probed.into_iter().enumerate().map(|(position, probed)| {
            let instantiation_fuel = match self.common.event {
                Event::Fuel => self
                    .costs
                    .instantiation(&wasm.bytes()[probed.range.clone()])
                    .map_err(failed)?,
                _ => 0,
            };
            Ok(Module {
                guest,
                wasm: wasm.clone(),
                position,
                probed,
                instantiation_fuel,
                has_uncounted_adapters: has_adapters && self.common.event == Event::Fuel,
            })
        });
        let modules = modules.collect::<Result<Vec<_>, Error>>()?;
        lock(&self.probed_modules).modules.extend(modules);
        Ok(compiled)
    }

    /// Ids follow from the content, so the compile cache works. And a module that strays in from
    /// another profiler is then unknown here, not taken for one of ours with another layout.
    fn reserve_ids(&self, wasm: &Wasm) -> Result<u32, Error> {
        let count = self.measure().id_count(wasm.binary());
        let count = count.map_err(|cause| wasm.error(cause.to_string()))?;
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        let mut hasher = DefaultHasher::new();
        (
            wasm.build_id(),
            self.common.event as u8,
            &self.settings.operator_cost,
        )
            .hash(&mut hasher);
        let hash = (hasher.finish() >> 33) as u32;
        let mut first = match self.common.event {
            // These ids are places in the probe memory, most of which must stay free after them.
            Event::Coverage => COUNTER_IDS.start + hash % (COUNTER_IDS.len() as u32 / 8),
            _ => 1 + hash,
        };
        let used = &mut lock(&self.probed_modules).used_ids;
        while let Some(taken) = used
            .iter()
            .find(|taken| taken.start < first.saturating_add(count) && first < taken.end)
        {
            first = taken.end;
        }
        used.push(first..first.saturating_add(count));
        Ok(first)
    }

    /// The counters of coverage of each guest that has run in a store.
    pub(super) fn coverage(&self, arena: &Arena) -> RawCoverage {
        let mut coverage = RawCoverage::default();
        if self.common.event != Event::Coverage {
            return coverage;
        }
        for Module { guest, probed, .. } in &lock(&self.probed_modules).modules {
            let counters = probed.ids.clone().map(|id| arena.long(8 * id));
            coverage.0.entry(*guest).or_default().extend(counters);
        }
        (coverage.0).retain(|_, counters| counters.iter().any(|count| *count != 0));
        coverage
    }

    /// What is not counted of the guests that have run.
    pub(super) fn notes(&self, guests: &BTreeSet<GuestId>) -> Vec<String> {
        let probed_modules = lock(&self.probed_modules);
        let modules = probed_modules
            .modules
            .iter()
            .filter(|it| it.has_uncounted_adapters && guests.contains(&it.guest));
        let names = BTreeSet::from_iter(modules.map(|module| module.wasm.name()));
        Vec::from_iter(names.into_iter().map(|name| format!(
            "{name} has calls between components, and the fuel of the adapters that Wasmtime makes \
             for those is not counted"
        )))
    }

    pub(super) fn function(&self, id: u32) -> Option<Arc<Function>> {
        let mut probed_modules = lock(&self.probed_modules);
        if let Some(known) = probed_modules.functions.get(&id) {
            return Some(known.clone());
        }
        let module = (probed_modules.modules.iter())
            .find(|module| (module.probed.ids.start..=module.probed.ids.end).contains(&id))?;
        let function = Arc::new(match id - module.probed.ids.start {
            _ if id == module.probed.ids.end => Function::instantiation(module.instantiation_fuel),
            body => Function::read(
                (module.guest, &module.wasm),
                (module.position, &module.probed.leaves),
                body,
                self.measure(),
            )?,
        });
        probed_modules.functions.insert(id, function.clone());
        Some(function)
    }

    /// The probe memory of `store`, made on first use.
    pub(super) fn store_state(&self, store: &dyn StoreView) -> Result<Arc<StoreState>, Error> {
        let make = || StoreState::new(store.engine());
        self.stores.get_or_make(store.address(), make)
    }
}
