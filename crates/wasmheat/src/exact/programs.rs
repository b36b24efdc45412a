//! The modules that one profiler has put probes in.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use wasmheat_rewrite::probes::{self, Charge, Layout, Measure, ProbedModule};
use wasmheat_symbols::FileOffset;
use wasmtime::{Engine, Store};

use super::calibration::{self, Overhead};
use super::costs::FuelCosts;
use super::lines::join_by_line;
use super::stopwatch::Stopwatch;
use super::store::Tenancy;
use crate::compiled::Compiled;
use crate::engines::Engines;
use crate::guest::Guest;
use crate::guests::{GuestId, Guests};
use crate::settings::Settings;
use crate::stores::{PerStore, StoreKey};
use crate::sync::lock;
use crate::{Error, Event, Wasm};

pub(crate) struct Programs {
    pub(super) settings: Arc<Settings>,
    pub(super) stopwatch: Stopwatch,
    pub(super) overhead: OnceLock<Overhead>,
    /// Those that can run probes.
    engines: Engines,
    costs: FuelCosts,
    catalogue: Mutex<Catalogue>,
    stores: PerStore<Tenancy>,
}

#[derive(Default)]
struct Catalogue {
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

/// What a function's id stands for.
pub(super) struct Function {
    pub id: u32,
    pub layout: Layout,
    pub kind: Kind,
    charges_by_line: OnceLock<Vec<Charge>>,
}

pub(super) enum Kind {
    Body {
        guest: GuestId,
        wasm: Wasm,
        start: FileOffset,
    },
    Instantiation {
        fuel: u64,
    },
}

impl Programs {
    pub fn new(settings: &Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            stopwatch: Stopwatch::new(
                settings
                    .clock
                    .clone()
                    .filter(|_| settings.event == Event::Calls),
            ),
            overhead: OnceLock::new(),
            engines: Engines::default(),
            costs: FuelCosts((*settings.operator_cost).clone()),
            catalogue: Mutex::default(),
            stores: PerStore::default(),
        })
    }

    pub(super) fn measure(&self) -> Measure<'_> {
        match self.settings.event {
            Event::Calls => Measure::Time {
                threshold: self.settings.sample_threshold(),
            },
            _ => Measure::Fuel(&self.costs),
        }
    }

    /// Rewrites and compiles `wasm`, and makes it known.
    pub fn compile(
        &self,
        engine: &Engine,
        wasm: &Wasm,
        guests: &Guests,
    ) -> Result<Compiled, Error> {
        (self.engines).admit(engine, || calibration::check_engine(engine, self))?;
        self.forget_removed(guests);
        if self.settings.event == Event::Calls
            && self.settings.clock.is_none()
            && self.overhead.get().is_none()
        {
            let _ = self
                .overhead
                .set(calibration::measure(engine, &self.settings)?);
        }
        self.compile_unchecked(engine, wasm, guests)
    }

    pub(super) fn compile_unchecked(
        &self,
        engine: &Engine,
        wasm: &Wasm,
        guests: &Guests,
    ) -> Result<Compiled, Error> {
        let first_id = self.reserve_ids(wasm);
        let filter = &self.settings.filter;
        let is_timed = |body: usize| {
            filter.shows_all()
                || (lock(&wasm.symbolizer).frames(FileOffset(body as u32)).pop())
                    .is_none_or(|frame| filter.shows(&frame.name))
        };
        let (rewritten, probed) =
            probes::instrument(wasm.bytes(), self.measure(), first_id, &is_timed)
                .map_err(|cause| wasm.error(cause.to_string()))?;
        let failed = |cause: wasmtime::Error| {
            wasm.error(format!("it does not compile with probes: {cause:#}"))
        };
        let mut compiled =
            Compiled::new(engine, &rewritten.bytes, wasm.is_component()).map_err(failed)?;
        if self.settings.event == Event::Calls {
            compiled = self.stopwatch.install(compiled, &probed).map_err(failed)?;
        }

        let guest = guests.add(Guest::unmapped(compiled.clone(), wasm));
        let has_adapters = wasm.is_component()
            && (compiled.functions())
                .any(|function| function.module.as_u32() as usize >= probed.len());
        let modules = probed.into_iter().enumerate().map(|(position, probed)| {
            let instantiation_fuel = match self.settings.event {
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
                has_uncounted_adapters: has_adapters && self.settings.event == Event::Fuel,
            })
        });
        let modules = modules.collect::<Result<Vec<_>, Error>>()?;
        lock(&self.catalogue).modules.extend(modules);
        Ok(compiled)
    }

    /// Ids follow from the content, so the compile cache works. And a module that strays in from
    /// another profiler is then unknown here, not taken for one of ours with another layout.
    fn reserve_ids(&self, wasm: &Wasm) -> u32 {
        let count = (wasm.binary.function_count() + wasm.binary.module_count()) as u32;
        let mut hasher = DefaultHasher::new();
        (
            wasm.build_id(),
            self.settings.event as u8,
            &self.settings.operator_cost,
        )
            .hash(&mut hasher);
        let mut first = 1 + (hasher.finish() >> 33) as u32;
        let used = &mut lock(&self.catalogue).used_ids;
        while let Some(taken) = used
            .iter()
            .find(|taken| taken.start < first.saturating_add(count) && first < taken.end)
        {
            first = taken.end;
        }
        used.push(first..first.saturating_add(count));
        first
    }

    /// What is not counted of the guests that have run.
    pub(super) fn notes(&self, guests: &BTreeSet<GuestId>) -> Vec<String> {
        let catalogue = lock(&self.catalogue);
        let modules = catalogue
            .modules
            .iter()
            .filter(|it| it.has_uncounted_adapters && guests.contains(&it.guest));
        let names = BTreeSet::from_iter(modules.map(|module| &module.wasm.name));
        Vec::from_iter(names.into_iter().map(|name| format!(
            "{name} has calls between components, and the fuel of the adapters that Wasmtime makes \
             for those is not counted"
        )))
    }

    /// Drops what is known of the guests that have been let go.
    pub fn forget_removed(&self, guests: &Guests) {
        let (catalogue, guests) = (&mut *lock(&self.catalogue), guests.read());
        let is_gone = |module: &mut Module| guests.find(module.guest).is_none();
        for Module { probed, .. } in catalogue.modules.extract_if(.., is_gone) {
            let ids = probed.ids.start..=probed.ids.end;
            catalogue
                .used_ids
                .retain(|used| !used.contains(ids.start()));
            catalogue.functions.retain(|id, _| !ids.contains(id));
        }
    }

    /// `None` for an instantiation. A store keeps its functions, and one that was removed and
    /// compiled again has the same id in another guest.
    pub(super) fn guest_of(&self, function: &Function) -> Option<GuestId> {
        match self
            .function(function.id)
            .as_deref()
            .unwrap_or(function)
            .kind
        {
            Kind::Body { guest, .. } => Some(guest),
            Kind::Instantiation { .. } => None,
        }
    }

    pub(super) fn function(&self, id: u32) -> Option<Arc<Function>> {
        let mut catalogue = lock(&self.catalogue);
        if let Some(known) = catalogue.functions.get(&id) {
            return Some(known.clone());
        }
        let module = (catalogue.modules.iter())
            .find(|module| (module.probed.ids.start..=module.probed.ids.end).contains(&id))?;
        let Module {
            guest,
            wasm,
            probed,
            ..
        } = module;
        let (layout, kind) = if id == probed.ids.end {
            (
                Layout::default(),
                Kind::Instantiation {
                    fuel: module.instantiation_fuel,
                },
            )
        } else {
            let body = (wasm.binary).function_range(
                module.position,
                probed.imported_functions + (id - probed.ids.start),
            )?;
            let bytes = body.start.0 as usize..body.end.0 as usize;
            let layout = Layout::read(
                wasm.bytes(),
                bytes,
                probed.imported_functions,
                self.measure(),
            )
            .ok()?;
            (
                layout,
                Kind::Body {
                    guest: *guest,
                    wasm: wasm.clone(),
                    start: body.start,
                },
            )
        };
        let function = Arc::new(Function {
            id,
            layout,
            kind,
            charges_by_line: OnceLock::new(),
        });
        catalogue.functions.insert(id, function.clone());
        Some(function)
    }

    /// The probe memory of `store`, made on first use.
    pub(super) fn tenancy<T>(&self, store: &Store<T>) -> Result<Arc<Tenancy>, Error> {
        let make = || Tenancy::new(store.engine(), self);
        self.stores.get_or_make(StoreKey::of(store), make)
    }
}

impl Function {
    /// The charges, with those of one count and one source line joined at the first of them.
    pub fn charges_by_line(&self) -> &[Charge] {
        self.charges_by_line.get_or_init(|| {
            let Kind::Body { wasm, .. } = &self.kind else {
                return Vec::new();
            };
            join_by_line(&self.layout.charges, &mut lock(&wasm.symbolizer))
        })
    }
}
