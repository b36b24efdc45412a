//! A function's source, wasm and machine code, with the cost of each line.

mod bodies;
mod excerpt;
mod finder;
mod index;
mod instruction;
mod machine;
mod opcodes;
mod origins;
mod pane;
mod panes;
mod placing;
mod source;
mod text;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use wasmheat_profile::internal::FunctionKey;
use wasmheat_profile::{Location, LocationId, Profile, coverage};

use self::bodies::{Bodies, BodyKey};
pub use self::finder::{Finder, Toolchain};
use self::index::Index;
pub use self::opcodes::Opcodes;
use self::origins::Origins;
pub(crate) use self::pane::{Line, Pane, Part, Row};
use self::source::Sources;
pub use self::text::{Annotated, Style};
use crate::tally::Cost;

/// What a listing shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// The lines of the source program.
    Source,
    /// The instructions of the module.
    Wasm,
    /// What the engine compiled them to: machine code, or Pulley's bytecode.
    Machine,
}

/// The listings of a profile's functions.
pub struct Listings<'a> {
    profile: &'a Profile,
    finder: &'a Finder,
    index: Index<'a>,
    bodies: Bodies<'a>,
    origins: HashMap<BodyKey, Origins>,
    sources: Sources<'a>,
}

/// One function in each language.
pub(crate) struct Listing<'a> {
    /// The costliest first.
    pub files: IndexSet<&'a str, RandomState>,
    pub source: Pane,
    pub wasm: Pane,
    pub machine: Pane,
}

impl Listing<'_> {
    fn has_source(&self) -> bool {
        (self.source.lines()).any(|line| line.place.is_some() && !line.text.is_empty())
    }
}

impl<'a> Listings<'a> {
    /// Looks for the profile's modules.
    pub fn new(profile: &'a Profile, finder: &'a Finder) -> Self {
        Self {
            profile,
            finder,
            index: Index::new(profile),
            bodies: Bodies::new(profile, finder),
            origins: HashMap::new(),
            sources: Sources::new(finder),
        }
    }

    /// Which modules are missing, or have changed since the recording.
    pub fn warnings(&self) -> Vec<String> {
        self.bodies.module_problems().into_iter().collect()
    }

    /// Every function that has any cost. Other methods take its position here.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (FunctionKey<'a>, &[Cost])> {
        (self.index.functions.iter()).map(|(key, function)| (*key, function.costs.as_slice()))
    }

    /// Reads the instructions of each of `functions`, in turn, that still fits in `budget` bytes of
    /// code. Returns those functions.
    pub(crate) fn load(
        &mut self,
        functions: &[usize],
        mut budget: usize,
        may_compile: bool,
    ) -> HashSet<usize> {
        let (mut keys, mut loaded) = (BTreeSet::new(), HashSet::new());
        for function in functions {
            let mut new = Vec::from_iter(self.bodies_of(*function).into_keys());
            new.retain(|key| !keys.contains(key));
            let bytes = new.iter().map(|key| self.bodies.size_of(*key)).sum();
            if let Some(rest) = budget.checked_sub(bytes) {
                budget = rest;
                keys.extend(new);
                loaded.insert(*function);
            }
        }
        self.bodies.load(&keys, &self.index, may_compile);
        self.origins.clear();
        loaded
    }

    /// Each with the function's locations in it.
    fn bodies_of(&self, function: usize) -> BTreeMap<BodyKey, Vec<(LocationId, &'a Location)>> {
        let mut bodies: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for location in &self.index.functions[function].locations {
            if let Some(key) = self.bodies.key_of(location.1) {
                bodies.entry(key).or_default().push(*location);
            }
        }
        bodies
    }

    /// Whether a sample type says how often lines ran, so that 0 means never.
    fn shows_runs(&self, sample_type: usize) -> bool {
        coverage::columns(self.profile).is_some_and(|[.., runs]| runs == sample_type)
    }

    /// Probes count for stretches of instructions, and not for each.
    fn is_exact(&self) -> bool {
        self.profile.sample_type("calls").is_some()
    }
}
