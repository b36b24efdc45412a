//! The source of an instruction of Go.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;
use wasmheat_wasm::{Binary, FileOffset};

use super::tables::Function;
use super::{Go, Spots, scaffolding};
use crate::frame::Frame;
use crate::languages::SymbolTables;
use crate::origin::Origins;
use crate::scaffolding::Scaffolding;
use crate::text::NameList;

/// Deeper inlining than this is a cycle in a damaged table.
const MAX_INLINE_DEPTH: usize = 200;
/// Among more places than this, only the last ones are compared.
const MAX_PLACES: usize = 64;

impl SymbolTables for Go {
    fn frames(&self, offset: FileOffset) -> Option<Vec<Frame>> {
        let mut frames = Vec::new();
        for spot in self.body_at(offset)?.spots(offset) {
            let function = self.tables.function(spot.position)?;
            for (index, place) in chain_at(function, spot.places).into_iter().rev() {
                let call = index.and_then(|index| function.inlined_call(index));
                let source = call.unwrap_or_else(|| function.source());
                // Go hides the wrappers that its compiler makes, and so do we unless one is running.
                if source.is_wrapper && !frames.is_empty() {
                    continue;
                }
                let name = Some(source.name).filter(|name| !name.is_empty());
                frames.push(Frame {
                    name: name.map_or("[unnamed function]".to_owned(), Cow::into_owned),
                    file: function.file(place).into_owned(),
                    line: function.line(place),
                    start_line: source.start_line,
                    ..Frame::default()
                });
            }
        }
        Some(frames)
    }

    fn innermost(&self, offset: FileOffset) -> Option<(usize, Cow<'_, str>, u32)> {
        let spots = self.body_at(offset)?.spots(offset);
        let (spot, callers) = spots.split_first()?;
        let function = self.tables.function(spot.position)?;
        let (index, place) = chain_at(function, spot.places.clone()).pop()?;
        let call = FixedState::default().hash_one((spot.position, index, callers));
        Some((call as usize, function.file(place), function.line(place)))
    }

    fn drop_repeats(&self, instructions: &mut Vec<FileOffset>) {
        if let Some(body) = instructions.first().and_then(|first| self.body_at(*first)) {
            let mut last = None;
            instructions.retain(|at| last.replace(body.spots(*at)) != last);
        }
    }

    fn scaffolding(&self, body: &Range<usize>) -> Option<Scaffolding> {
        let known = self.body_at(FileOffset(body.start as u32))?;
        let is_wrapper = known.function.source().is_wrapper;
        match known.spots {
            Spots::AsCompiled(_) => scaffolding::of(self.binary.bytes(), body, is_wrapper),
            Spots::Moved(_) => None,
        }
    }

    fn carry_over(
        &self,
        new: &Binary,
        origins: &BTreeMap<u32, &Origins>,
    ) -> (&'static str, Vec<u8>) {
        (super::moved::SECTION, self.moved_section(new, origins))
    }

    fn function_names(&self) -> Vec<(u32, String)> {
        let imports = self.binary.modules()[self.module].imports.len() as u32;
        let mut list = NameList::new();
        for position in 0..self.code.len() as u32 {
            let name = || Some(self.tables.function(position)?.name().into_owned());
            list.add(|| Some((imports + position, name()?)));
        }
        list.names
    }
}

/// The wasm does not show where within a stretch an inlined call ends. So an instruction is
/// given only the inlined calls that all places of its stretch lie in.
fn chain_at(function: Function<'_>, places: Range<u32>) -> Vec<(Option<u32>, u32)> {
    let mut places = places.rev().take(MAX_PLACES);
    // Each link of each chain would otherwise read the table anew.
    let runs = Vec::from_iter(function.inline_runs());
    let mut shared = chain(function, &runs, places.next().unwrap_or(0));
    for other in places.map(|place| chain(function, &runs, place)) {
        let same = shared.iter().zip(&other).take_while(|(a, b)| a.0 == b.0);
        shared.truncate(same.count().max(1));
    }
    shared
}

/// From the function itself inwards, each inlined call and the place in it.
fn chain(
    function: Function<'_>,
    runs: &[(Option<u32>, u32)],
    place: u32,
) -> Vec<(Option<u32>, u32)> {
    let at = |place: u32| {
        let run = runs.get(runs.partition_point(|(_, end)| *end <= place));
        (run.and_then(|(index, _)| *index), place)
    };
    let caller = |(index, _): &(Option<u32>, u32)| Some(at(function.inline_parent((*index)?)?));
    let chain = std::iter::successors(Some(at(place)), caller);
    let mut chain: Vec<_> = chain.take(MAX_INLINE_DEPTH).collect();
    chain.reverse();
    // Only in a damaged table does the chain not reach the function.
    chain[0].0 = None;
    chain
}
