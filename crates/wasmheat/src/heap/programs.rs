//! The guests that one profiler has put heap probes in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use wasmheat_rewrite::heap::{self, Plan, ProbedModule};
use wasmtime::{Config, Engine, FuncType};

use super::allocator_map::AllocatorMap;
use super::allocators::{Catalogue, Family};
use super::coverage::Coverage;
use super::inlining::Suspects;
use super::survey::Survey;
use super::tenancy::Tenancy;
use super::{gates, trial, unseen_heaps};
use crate::compiled::Compiled;
use crate::engines::Engines;
use crate::guest::{Guest, Role};
use crate::guests::{GuestId, GuestTable, Guests};
use crate::settings::Settings;
use crate::stores::PerStore;
use crate::sync::lock;
use crate::{Error, Wasm};

pub(crate) struct Programs {
    pub(super) settings: Arc<Settings>,
    pub(super) stores: PerStore<Tenancy>,
    /// Those that have passed the trial.
    engines: Engines,
    catalogue: OnceLock<Arc<Catalogue>>,
}

/// What is known of the heap of one guest.
#[derive(Default)]
pub(crate) struct Probed {
    pub(super) allocators: AllocatorMap,
    /// The type of the function that marks each store, which is slow to register anew.
    pub(super) marker_type: Option<FuncType>,
    pub(super) suspects: Suspects,
    /// What was known before it ran.
    coverage: Coverage,
    /// Only a module with a memory has probes, so no other can be seen running.
    has_probes: bool,
    /// The names of the described allocators that it has.
    described: HashSet<String>,
}

pub(crate) fn configure(config: &mut Config) {
    config.wasm_tail_call(true).wasm_branch_hinting(true);
    config.compiler_inlining(wasmtime::Inlining::No);
}

impl Programs {
    pub fn new(settings: &Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            stores: PerStore::default(),
            engines: Engines::default(),
            catalogue: OnceLock::new(),
        })
    }

    /// Rewrites and compiles `wasm`, and makes it known.
    pub fn compile(
        &self,
        engine: &Engine,
        wasm: &Wasm,
        guests: &Guests,
    ) -> Result<Compiled, Error> {
        self.engines.admit(engine, || trial::check_engine(engine))?;
        let invalid = |cause: wasmheat_rewrite::Error| wasm.error(cause.to_string());
        let (plans, mut probed) = self.plan(wasm).map_err(invalid)?;
        let (rewritten, modules) = heap::instrument(wasm.bytes(), &plans).map_err(invalid)?;
        let compiled = Compiled::new(engine, &rewritten.bytes, wasm.is_component())
            .and_then(|compiled| gates::install(&compiled, &modules, gates::hook_address))
            .map_err(|cause| wasm.error(format!("it does not compile with probes: {cause:#}")))?;

        let roles = roles(&plans, &modules);
        let role = |module: usize, function: u32| match roles.get(&(module, function)) {
            Some(role) => *role,
            None if wasm.binary.function_range(module, function).is_none() => {
                (Role::Probe, function)
            }
            None => (Role::Ordinary, function),
        };
        let offsets = Some(rewritten.offsets);
        let mut guest = Guest::unmapped(compiled.clone(), wasm).mapped(offsets, role);
        probed.allocators = AllocatorMap::of(&guest);
        probed.marker_type = Some(FuncType::new(engine, [], []));
        guest.heap = probed;
        guests.add(guest.with_language(&self.settings));
        Ok(compiled)
    }

    /// The probes for each core module, and what they will show.
    fn plan(&self, wasm: &Wasm) -> Result<(Vec<Plan>, Probed), wasmheat_rewrite::Error> {
        let mut probed = Probed::default();
        let (mut unseen_heaps, mut has_gc_types) = (Vec::new(), false);
        let surveys = heap::scan(wasm.bytes(), |module| {
            unseen_heaps.extend(unseen_heaps::notes(module, &wasm.name));
            has_gc_types |= module.has_gc_types();
            probed.has_probes |= module.has_memory();
            Survey::of(wasm, module, self.catalogue())
        })?;
        probed.coverage = Coverage::of(wasm, &surveys, has_gc_types);
        // A guest whose allocations may all be missing has no other way to show that it has run.
        let reports_entries = probed.coverage.may_miss_all;
        // Tripwires could only repeat that every figure is doubtful.
        let is_in_doubt = probed.coverage.may_miss_all && probed.coverage.misses_frees;
        probed.coverage.notes.extend(unseen_heaps);

        let known = surveys.iter().flat_map(Survey::probed).map(|it| it.known);
        let described = known.filter(|known| known.family == Family::Described);
        probed.described = described.map(|known| known.pattern.clone()).collect();
        let plans = surveys.iter().map(|survey| Plan {
            allocators: (survey.found.iter())
                .filter_map(|(index, found)| Some((*index, found.signature?.clone())))
                .collect(),
            tripwires: match is_in_doubt {
                true => Vec::new(),
                false => probed.suspects.find(survey),
            },
            reports_entries,
            stack_pointer: lock(&wasm.symbolizer).stack_pointer(survey.module),
            watches_every_frame: self.settings.heap_rate == 0,
        });
        Ok((plans.collect(), probed))
    }

    /// That of the guests that `ran`, or of all.
    pub(super) fn coverage(
        &self,
        guests: &GuestTable,
        ran: Option<&BTreeSet<GuestId>>,
    ) -> Coverage {
        let mut coverage = Coverage::default();
        let mut add = |guest: &Guest| {
            coverage.add(&guest.heap.coverage);
            coverage.note_suspects(&guest.wasm, &guest.heap.suspects);
        };
        match ran {
            None => guests.iter().for_each(add),
            Some(ran) if !ran.is_empty() => {
                (ran.iter().filter_map(|id| guests.find(*id))).for_each(|guest| add(guest))
            }
            // The guest has either allocated nothing, or has no probes to tell of it.
            Some(_) => {
                guests.iter().filter(|it| !it.heap.has_probes).for_each(add);
                let mut all = guests.iter().map(|guest| &guest.heap.coverage);
                coverage.sees_allocations |= all.any(|it| it.sees_allocations);
            }
        }

        let is_used = |name| guests.iter().any(|it| it.heap.described.contains(name));
        let described = self.catalogue().described();
        let unused = described.filter(|known| !is_used(&known.pattern));
        coverage.notes.extend(unused.map(|known| {
            let (name, count) = (&known.pattern, known.signatures[0].parameters.len());
            format!(
                "no function is called {name} and has the {count} parameters that were described"
            )
        }));
        coverage
    }

    pub(super) fn catalogue(&self) -> &Arc<Catalogue> {
        (self.catalogue).get_or_init(|| Arc::new(Catalogue::new(&self.settings.allocators)))
    }
}

/// By core module and function, its role and the function that it stands for.
fn roles(plans: &[Plan], modules: &[ProbedModule]) -> HashMap<(usize, u32), (Role, u32)> {
    let mut roles = HashMap::new();
    for (module, (plan, probed)) in plans.iter().zip(modules).enumerate() {
        for allocator in &probed.allocators {
            // Go's wasm stack does not tell one allocator's call of another from the collector's.
            let is_go = allocator.copy.is_none();
            let role = match plan.allocators[&allocator.function].allocates() && !is_go {
                true => Role::Allocator,
                false => Role::Ordinary,
            };
            for (function, role) in [
                (Some(allocator.function), role),
                (allocator.copy, role),
                (allocator.reporter, Role::Reporter),
            ] {
                roles.extend(function.map(|it| ((module, it), (role, allocator.function))));
            }
        }
    }
    roles
}
