//! Judging the inlined copies that DWARF names.

use std::collections::{BTreeSet, HashSet};

use wasmheat_wasm::FileOffset;

use super::ranges::Ranges;
use super::{Hidden, Suspect};
use crate::heap::allocators::{self, Family, KnownAllocator};
use crate::heap::analysis::call_graph::Functions;
use crate::heap::analysis::survey::{Found, InlinedCopy, Survey};

/// The copies outside the allocators: those that call a probed function, and those that do not.
///
/// A compiler merges the calls of several copies into one, so all copies of a function are judged
/// together.
pub(super) fn sort_copies<'s>(
    survey: &'s Survey<'_>,
    allocator_code: &Ranges,
) -> (Vec<&'s InlinedCopy<'s>>, Vec<&'s InlinedCopy<'s>>) {
    let calls_of = |gateways: Functions| {
        let calls = survey.graph.iter().flat_map(|(_, it)| &it.calls);
        let calls = calls.filter(|call| call.returns && gateways.contains(&call.callee));
        BTreeSet::from_iter(calls.map(|call| call.offset))
    };
    let allocating = calls_of(survey.gateways(KnownAllocator::allocates));
    let freeing = calls_of(survey.gateways(KnownAllocator::takes_blocks));
    let passes_on = |copy: &&InlinedCopy<'_>| match copy.known {
        Some(known) if matches!(known.family, Family::OverC | Family::CanonicalAbi) => true,
        // Its call is often merged with that of `alloc`, and its copy of `alloc` is judged anyway.
        Some(_) if copy.name.ends_with("alloc_zeroed") || copy.name.ends_with("::calloc") => true,
        // A pool calls `malloc` for its chunks, and hides its blocks all the same.
        Some(known) if known.family != Family::Described => {
            let calls = if known.takes_blocks() {
                &freeing
            } else {
                &allocating
            };
            calls.range(copy.code.clone()).next().is_some()
        }
        _ => false,
    };
    let passing = survey.inlined.iter().filter(passes_on);
    let passing: HashSet<_> = passing.map(|copy| &copy.name).collect();

    let outside = survey.inlined.iter();
    let outside = outside.filter(|copy| !allocator_code.contains(copy.code.start));
    let (passing, mut hiding): (_, Vec<_>) = outside.partition(|it| passing.contains(&it.name));
    drop_namesakes(survey, &mut hiding);
    (passing, hiding)
}

/// The copies of Rust's entry points that lead through the program's own code to a probed function.
pub(super) fn wrappers(survey: &Survey<'_>, passing: &[&InlinedCopy<'_>]) -> Vec<Suspect> {
    /// An entry point has few paths to its calls, and naming the frames of each call is slow.
    const CALLS_TO_READ: usize = 16;
    let is_entry_point = |copy: &&&InlinedCopy<'_>| copy.name.contains("__rust_");
    let entry_points = Vec::from_iter(passing.iter().filter(is_entry_point));
    let code = Ranges::of(entry_points.iter().map(|copy| copy.code.clone()));
    let gateways = survey.gateways(|_| true);
    let calls = survey.graph.iter().flat_map(|(_, it)| &it.calls);
    let calls = calls.filter(|call| gateways.contains(&call.callee) && code.contains(call.offset));
    let own_file = calls.take(CALLS_TO_READ).find_map(|call| {
        let frames = survey
            .wasm
            .symbolizer()
            .peek_frames(FileOffset(call.offset));
        let entry_point = frames.iter().position(|it| it.name.contains("__rust_"))?;
        let mut files = frames.into_iter().take(entry_point).map(|frame| frame.file);
        files.find(|file| !file.is_empty() && !allocators::is_trusted_source(file))
    });
    let has_probes = survey.probed().any(
        |Found {
             function, known, ..
         }| {
            let is_own = ["__rust_", "GlobalAlloc"]
                .iter()
                .any(|it| function.name.contains(it));
            is_own && known.allocates() != known.takes_blocks()
        },
    );
    let hides = if has_probes {
        Hidden::SomeWrapping
    } else {
        Hidden::Wrapping
    };
    let suspects = own_file.iter().flat_map(|file| {
        entry_points.iter().map(|copy| Suspect {
            code: copy.code.clone(),
            hides,
            allocator: file.clone(),
            is_certain: true,
        })
    });
    suspects.collect()
}

/// Reduced DWARF calls any method of that name `free`. C's own is in the file of its `malloc`.
fn drop_namesakes(survey: &Survey<'_>, copies: &mut Vec<&InlinedCopy<'_>>) {
    let is_c = |known: &KnownAllocator| known.family == Family::C;
    if !copies.iter().any(|copy| copy.known.is_some_and(is_c)) {
        return;
    }
    let frames = |offset| survey.wasm.symbolizer().peek_frames(offset);
    let file = |found: &Found<'_>| {
        let start = (survey.wasm.binary).function_start(survey.module, found.function.index)?;
        Some(frames(start).pop()?.file)
    };
    let probed = survey.probed().filter(|found| is_c(found.known));
    let files: HashSet<_> = probed.filter_map(file).collect();
    copies.retain(|copy| {
        !copy.known.is_some_and(is_c)
            || (frames(FileOffset(copy.code.start)).iter())
                .any(|frame| frame.name == copy.name && files.contains(&frame.file))
    });
}
