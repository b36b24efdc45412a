//! Naming the frames of a finished profile anew, from its addresses.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use foldhash::fast::RandomState;
use wasmheat_profile::{Location, LocationId, MappingId, Profile, StackId};
use wasmheat_symbols::{Symbolizer, is_about_names};
use wasmheat_wasm::FileOffset;

use super::locations::add_line;
use super::plumbing::Trimmer;
use crate::error::Error;
use crate::fuel::FuelSplit;
use crate::heap::AllocatorList;
use crate::wasm::Wasm;

impl Wasm {
    /// A copy of `profile` in which this module's frames have the names, lines and inlined frames
    /// that it knows now, as after [`with_symbols`](Self::with_symbols).
    ///
    /// Fails if the profile has no frames of this very file. What names decided during the
    /// recording stays as it was, such as which functions are allocators.
    pub fn symbolize(&self, profile: &Profile) -> Result<Profile, Error> {
        let own = profile
            .mappings()
            .filter(|(_, it)| it.build_id == self.build_id());
        let (mappings, paths): (HashSet<_>, HashSet<_>) =
            own.map(|(id, it)| (id, &it.path)).unzip();
        if mappings.is_empty() {
            return Err(self.error("the profile was not recorded from it"));
        }
        if wasmheat_profile::coverage::columns(profile).is_some() {
            return Err(self.error("coverage has no addresses to name; record with the symbols"));
        }
        let symbolizer = &mut *self.symbolizer();
        let mut renamer = Renamer {
            old: profile,
            new: profile.emptied(),
            wasm: self,
            symbolizer,
            mappings,
            instructions: HashMap::default(),
            has_new_inlined_frames: false,
        };
        let stacks = renamer.add_stacks();
        let misplaced_fuel = renamer.add_samples(&stacks);

        let has_new_inlined_frames = renamer.has_new_inlined_frames;
        let mut new = renamer.new;
        new.timeline.clone_from(&profile.timeline);
        for moment in new.timeline.iter_mut().flat_map(|it| &mut it.moments) {
            moment.stack = stacks[moment.stack.index()];
        }
        // Fuel that was read in the middle of a stretch of code cannot be parted as its total is.
        if !new.history_adds_up() {
            new.history.clear();
        }
        (new.notes).retain(|note| {
            !paths
                .iter()
                .any(|path| is_about_names(note, Path::new(path)))
        });
        let misplaced = (misplaced_fuel != 0).then(|| {
            format!(
                "{misplaced_fuel} fuel of {} lies on the first line of its stretch of code; for \
                 exact lines, record with the symbols",
                self.name
            )
        });
        let joined = (has_new_inlined_frames && profile.sample_type("fuel").is_some()).then(|| {
            format!(
                "{} was recorded with lines but without inlined frames, so some fuel may lie in \
                 the wrong inlined function; for exact figures, record with the symbols",
                self.name
            )
        });
        for note in symbolizer
            .warnings()
            .into_iter()
            .chain(misplaced)
            .chain(joined)
        {
            if !new.notes.contains(&note) {
                new.notes.push(note);
            }
        }
        Ok(new)
    }
}

/// Mappings and sets of labels keep their handles in the new profile.
struct Renamer<'a> {
    old: &'a Profile,
    new: Profile,
    wasm: &'a Wasm,
    symbolizer: &'a mut Symbolizer,
    /// Those of `wasm`.
    mappings: HashSet<MappingId>,
    instructions: HashMap<(MappingId, FileOffset), LocationId, RandomState>,
    /// Whether a location that had a line has gained frames. Fuel was then joined across them.
    has_new_inlined_frames: bool,
}

impl Renamer<'_> {
    /// The new stack for each old one.
    fn add_stacks(&mut self) -> Vec<StackId> {
        let codes = Vec::from_iter(self.old.codes().map(|(_, code)| {
            let mut code = code.clone();
            let entry = code.origins.first().map_or(0, |(_, origin)| *origin);
            if let Some((_, entry)) = self.site(code.mapping, entry.into())
                && let Some(function) = self.symbolizer.frames(entry).pop()
            {
                code.name = function.name;
            }
            self.new.add_code(code)
        }));
        let locations = Vec::from_iter(self.old.locations().map(|(_, old)| {
            let mut location = match self.site(old.mapping, old.address) {
                Some(site) => self.location(site),
                None => self.copy(old),
            };
            let had_line = old.lines.iter().any(|line| line.line != 0);
            self.has_new_inlined_frames |= had_line && location.lines.len() > old.lines.len();
            location.machine = (old.machine).map(|(code, offset)| (codes[code.index()], offset));
            self.new.add_location(location)
        }));
        let mut stacks = Vec::with_capacity(self.old.stacks().len());
        for (_, stack) in self.old.stacks() {
            let caller = stack.caller.map(|caller| stacks[caller.index()]);
            stacks.push(
                self.new
                    .add_stack(caller, locations[stack.location.index()]),
            );
        }
        stacks
    }

    /// Returns how much exact fuel could not be put on its own lines.
    fn add_samples(&mut self, stacks: &[StackId]) -> i64 {
        let old = self.old;
        let fuel = old.sample_type("calls").and(old.sample_type("fuel"));
        let mut splits = match fuel {
            Some(_) => self.splits(),
            None => HashMap::default(),
        };
        let allocators = AllocatorList::new(&[]);
        let mut trimmer = Trimmer::new(&allocators);
        // The heap's sample types come after all others.
        let heap = ["alloc_objects", "grown_space"].map(|name| old.sample_type(name));
        let first_of_heap = heap.into_iter().flatten().min();
        let (mut values, mut misplaced) = (Vec::new(), 0_i64);
        let slices = old.history.iter().enumerate();
        let parts = slices.flat_map(|(at, slice)| slice.samples().map(move |it| (Some(at), it)));
        for (slice, sample) in old.samples().map(|it| (None, it)).chain(parts) {
            let add = |new: &mut Profile, stack, values: &[i64]| match slice {
                Some(position) => new.history[position].add_sample(stack, sample.labels, values),
                None => new.add_sample(stack, sample.labels, values),
            };
            let mut stack = stacks[sample.stack.index()];
            if first_of_heap.is_some_and(|first| sample.values[first..].iter().any(|it| *it != 0)) {
                stack = trimmer.trim(&mut self.new, stack);
            }
            let leaf = old.location(old.stack(sample.stack).location);
            let joined = fuel.zip(self.site(leaf.mapping, leaf.address));
            let parted = joined.and_then(|(column, (mapping, offset))| {
                let body = self.wasm.binary.function_range_at(offset)?;
                let split = splits
                    .get_mut(&body.start)
                    .filter(|_| offset != body.start)?;
                let split = split
                    .get_or_insert_with(|| FuelSplit::of(&self.wasm.binary, body, self.symbolizer));
                let parts = split.part(offset, sample.values[column]);
                if parts.is_none() && slice.is_none() {
                    misplaced = misplaced.saturating_add(sample.values[column]);
                }
                Some((column, mapping, parts?))
            });
            let Some((column, mapping, parts)) = parted else {
                add(&mut self.new, stack, sample.values);
                continue;
            };
            let caller = self.new.stack(stack).caller;
            sample.values.clone_into(&mut values);
            for (offset, fuel) in parts {
                let location = self.instruction((mapping, offset));
                let stack = self.new.add_stack(caller, location);
                values[column] = fuel;
                add(&mut self.new, stack, &values);
                values.fill(0);
            }
        }
        misplaced
    }

    /// An empty place for each function that was recorded without lines, by the start of its body.
    fn splits(&self) -> HashMap<FileOffset, Option<FuelSplit>, RandomState> {
        let mut has_lines: HashMap<_, bool, RandomState> = HashMap::default();
        for (_, location) in self.old.locations() {
            let site = self.site(location.mapping, location.address);
            if let Some(body) = site.and_then(|(_, at)| self.wasm.binary.function_range_at(at)) {
                let mut frames = self.old.frames(location);
                *has_lines.entry(body.start).or_default() |=
                    frames.any(|it| !it.function.file.is_empty());
            }
        }
        let without = has_lines.into_iter().filter(|(_, has_lines)| !has_lines);
        without.map(|(start, _)| (start, None)).collect()
    }

    /// `None` outside the functions of our module.
    fn site(&self, mapping: Option<MappingId>, address: u64) -> Option<(MappingId, FileOffset)> {
        let mapping = mapping.filter(|mapping| self.mappings.contains(mapping))?;
        let offset = FileOffset(address.try_into().ok()?);
        (self.wasm.binary.function_range_at(offset)).map(|_| (mapping, offset))
    }

    fn instruction(&mut self, site: (MappingId, FileOffset)) -> LocationId {
        if let Some(known) = self.instructions.get(&site) {
            return *known;
        }
        let location = self.location(site);
        *(self.instructions.entry(site)).or_insert(self.new.add_location(location))
    }

    fn location(&mut self, (mapping, offset): (MappingId, FileOffset)) -> Location {
        let frames = self.symbolizer.frames(offset).into_iter();
        let lines = frames.map(|frame| add_line(&mut self.new, frame));
        Location::new(Some(mapping), offset.0.into(), lines.collect())
    }

    fn copy(&mut self, old: &Location) -> Location {
        let mut location = old.clone();
        for line in &mut location.lines {
            line.function = self
                .new
                .add_function(self.old.function(line.function).clone());
        }
        location
    }
}
