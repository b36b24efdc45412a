//! The guests that one profiler has put heap probes in.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use wasmheat_rewrite::heap::{self, ProbedModule};
use wasmtime::{Config, Engine, FuncType};

use super::allocator_map::AllocatorMap;
use super::allocators::{Family, Known};
use super::survey::{Coverage, Survey};
use super::tenancy::Tenancy;
use super::{gates, trial};
use crate::compiled::Compiled;
use crate::engines::Engines;
use crate::guest::{Guest, Role};
use crate::guests::{GuestTable, Guests};
use crate::settings::Settings;
use crate::stores::PerStore;
use crate::{Error, Wasm};

pub(crate) struct Programs {
    pub(super) settings: Arc<Settings>,
    pub(super) stores: PerStore<Tenancy>,
    /// Those that have passed the trial.
    engines: Engines,
    known: OnceLock<Vec<Known>>,
}

/// What is known of the heap of one guest.
#[derive(Default)]
pub(crate) struct Probed {
    pub(super) allocators: AllocatorMap,
    /// The type of the function that marks each store, which is slow to register anew.
    pub(super) marker_type: Option<FuncType>,
    coverage: Coverage,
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
            known: OnceLock::new(),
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
        let survey = Survey::of(wasm, self.known());
        let (rewritten, modules) = heap::instrument(wasm.bytes(), &survey.plans(&self.settings))
            .map_err(|cause| wasm.error(cause.to_string()))?;
        let compiled = Compiled::new(engine, &rewritten.bytes, wasm.is_component())
            .and_then(|compiled| gates::install(&compiled, &modules, gates::hook_address))
            .map_err(|cause| wasm.error(format!("it does not compile with probes: {cause:#}")))?;

        let roles = roles(&survey, &modules);
        let role = |module: usize, function: u32| match roles.get(&(module, function)) {
            Some(role) => *role,
            None if wasm.binary.function_range(module, function).is_none() => {
                (Role::Probe, function)
            }
            None => (Role::Ordinary, function),
        };
        let offsets = Some(rewritten.offsets);
        let mut guest = Guest::unmapped(compiled.clone(), wasm).mapped(offsets, role);
        guest.heap = Probed {
            allocators: AllocatorMap::of(&guest),
            marker_type: Some(FuncType::new(engine, [], [])),
            coverage: survey.coverage(&modules),
            described: HashSet::from_iter(survey.described(&modules)),
        };
        guests.add(guest.with_language(&self.settings));
        Ok(compiled)
    }

    pub(super) fn coverage(&self, guests: &GuestTable) -> Coverage {
        let mut coverage = Coverage::default();
        for found in guests.iter().map(|guest| &guest.heap.coverage) {
            coverage.sees_allocations |= found.sees_allocations;
            coverage.misses_frees |= found.misses_frees;
            coverage.notes.retain(|note| !found.notes.contains(note));
            coverage.notes.extend_from_slice(&found.notes);
        }
        let is_used = |name: &str| {
            guests
                .iter()
                .any(|guest| guest.heap.described.contains(name))
        };
        let described = self
            .known()
            .iter()
            .filter(|it| it.family == Family::Described);
        let unused = described.filter(|known| !is_used(known.pattern()));
        coverage.notes.extend(unused.map(|known| {
            let (name, count) = (known.pattern(), known.allocator.parameters.len());
            format!(
                "no function is called {name} and has the {count} parameters that were described"
            )
        }));
        coverage
    }

    fn known(&self) -> &[Known] {
        (self.known).get_or_init(|| Known::all(&self.settings.allocators))
    }
}

/// By core module and function, its role and the function that it stands for.
fn roles(survey: &Survey<'_>, modules: &[ProbedModule]) -> HashMap<(usize, u32), (Role, u32)> {
    let mut roles = HashMap::new();
    for (module, probed) in modules.iter().enumerate() {
        for allocator in &probed.allocators {
            // Go's wasm stack does not tell one allocator's call of another from the collector's.
            let is_go = allocator.copy.is_none();
            let allocates = survey.allocates(module, allocator.function, allocator.way);
            let role = match allocates && !is_go {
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
