//! A profile's costs by function, line and instruction.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::internal::FunctionKey;
use wasmheat_profile::{CodeId, FrameKind, Location, LocationId, MappingId, Profile};

use super::instruction::{Costs, add_costs};
use crate::tally::{Cost, tally_each};

/// An instruction of wasm.
pub(super) type Address = (MappingId, u32);

pub(crate) struct FunctionCosts<'a> {
    pub costs: Costs,
    pub(super) kind: FrameKind,
    /// By file, then by line.
    pub(super) lines: BTreeMap<&'a str, BTreeMap<u32, Costs>>,
    /// Each once, though the function may be inlined into itself there.
    pub(super) locations: Vec<(LocationId, &'a Location)>,
}

pub(super) struct Index<'a> {
    /// Every function that has any cost.
    pub functions: IndexMap<FunctionKey<'a>, FunctionCosts<'a>, RandomState>,
    pub addresses: BTreeMap<Address, AddressCosts<'a>>,
    /// The samples of recorded code, by offset.
    pub machine: BTreeMap<(CodeId, u32), Costs>,
    /// For each location, the samples that end there.
    pub leaves: Vec<Costs>,
}

pub(super) struct AddressCosts<'a> {
    pub costs: Costs,
    pub codes: BTreeSet<CodeId>,
    pub location: &'a Location,
}

impl<'a> Index<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let columns = Vec::from_iter(0..profile.sample_types().len());
        let mut index = Self {
            functions: functions(profile, &columns),
            addresses: BTreeMap::new(),
            machine: BTreeMap::new(),
            leaves: vec![Costs::new(); profile.locations().len()],
        };
        let locations = profile.locations().map(|(_, location)| location);
        let located: HashMap<_, _> =
            (locations.filter_map(|at| Some((address(at)?, at)))).collect();
        if !located.is_empty() {
            let costs = tally_each(profile, &columns, |frame| address(frame.location));
            index
                .addresses
                .extend(costs.into_iter().filter_map(|(address, costs)| {
                    let entry = AddressCosts {
                        costs,
                        codes: BTreeSet::new(),
                        location: located[&address?],
                    };
                    Some((address?, entry))
                }));
        }
        for sample in profile.samples() {
            let id = profile.stack(sample.stack).location;
            let location = profile.location(id);
            let costs = Vec::from_iter(sample.values.iter().map(|&own| Cost { own, total: own }));
            add_costs(&mut index.leaves[id.index()], &costs);
            let Some(place) = location.machine else {
                continue;
            };
            add_costs(index.machine.entry(place).or_default(), &costs);
            if let Some(entry) = address(location).and_then(|at| index.addresses.get_mut(&at)) {
                entry.codes.insert(place.0);
            }
        }
        index
    }

    pub fn position_of(&self, key: FunctionKey<'_>) -> Option<usize> {
        let functions: &IndexMap<FunctionKey<'_>, _, _> = &self.functions;
        functions.get_index_of(&key)
    }
}

pub(super) fn address(location: &Location) -> Option<Address> {
    let address = u32::try_from(location.address).ok().filter(|at| *at != 0);
    location.mapping.zip(address)
}

fn functions<'a>(
    profile: &'a Profile,
    columns: &[usize],
) -> IndexMap<FunctionKey<'a>, FunctionCosts<'a>, RandomState> {
    let costs = tally_each(profile, columns, |frame| frame.key).into_iter();
    let mut functions: IndexMap<_, _, _> = (costs.map(|(key, costs)| {
        let function = FunctionCosts {
            costs,
            kind: FrameKind::Marker,
            lines: BTreeMap::new(),
            locations: Vec::new(),
        };
        (key, function)
    }))
    .collect();
    for (id, location) in profile.locations() {
        for frame in profile.frames(location) {
            if let Some(function) = functions.get_mut(&frame.key) {
                function.kind = function.kind.min(frame.kind);
                if function
                    .locations
                    .last()
                    .is_none_or(|(last, _)| *last != id)
                {
                    function.locations.push((id, location));
                }
            }
        }
    }
    let mut lines = profile
        .locations()
        .flat_map(|(_, location)| &location.lines);
    if lines.all(|line| line.line == 0) {
        return functions;
    }
    let lines = tally_each(profile, columns, |frame| {
        (frame.key, frame.function.file.as_str(), frame.line.line)
    });
    for ((key, file, line), costs) in lines {
        if let Some(function) = functions.get_mut(&key) {
            function.lines.entry(file).or_default().insert(line, costs);
        }
    }
    functions
}
