//! The samples of coverage.

use wasmheat_profile::coverage::{BRANCH_LABELS, ENTRY_LABEL};
use wasmheat_profile::{Label, LabelValue, LabelsId, Profile};

use super::locations::Locations;
use crate::coverage::for_each_line;
use crate::guest::GuestId;
use crate::wasm::Wasm;

/// Adds every line of a guest. `labels` are those that all samples have.
pub(super) fn add_samples(
    locations: &mut Locations<'_>,
    (guest, wasm): (GuestId, &Wasm),
    counters: &[u64],
    labels: LabelsId,
) {
    let with = |profile: &mut Profile, numbers: &[(&str, i64)]| {
        let own = (numbers.iter())
            .map(|&(key, it)| Label::new(key, LabelValue::Number(it, String::new())));
        let all = profile.labels(labels).iter().cloned().chain(own).collect();
        profile.add_labels(all)
    };
    let signed = |count: u64| count.try_into().unwrap_or(i64::MAX);
    let mut has_lines = false;
    for_each_line(wasm, counters, |body, line| {
        has_lines |= line.frame.line != 0;
        let Some(location) = locations.source_line((guest, body), line.frame) else {
            return;
        };
        let profile = &mut locations.profile;
        let stack = profile.add_stack(None, location);
        profile.add_sample(stack, labels, &[0, 0, signed(line.runs)]);
        if let Some(entries) = line.entries {
            let labels = with(profile, &[(ENTRY_LABEL, 1)]);
            profile.add_sample(stack, labels, &[signed(entries), 0, 0]);
        }
        for (branch, arms) in (1..).zip(line.branches) {
            for (arm, count) in (1..).zip(arms) {
                let labels = with(
                    profile,
                    &[(BRANCH_LABELS[0], branch), (BRANCH_LABELS[1], arm)],
                );
                profile.add_sample(stack, labels, &[0, signed(count), 0]);
            }
        }
    });
    locations.profile.notes.extend(notes(wasm, has_lines));
}

/// What a guest's counts must be read with.
fn notes(wasm: &Wasm, has_lines: bool) -> Vec<String> {
    let (name, mut notes) = (wasm.name(), Vec::new());
    if wasm.is_interpreted() {
        notes.push(format!(
            "the coverage of {name} is that of its interpreter, and not of its scripts; for those, \
             use their language's own coverage tool"
        ));
    } else if !has_lines {
        notes.push(format!(
            "{name} has no lines, so its coverage is only that of functions; build with debug \
             information (Cargo: debug = 1, Clang: -g), or record with its --symbols"
        ));
    }
    if wasm.language() == Some("go") {
        notes.push(format!(
            "Go's tables in {name} have one line for each stretch between calls and branches, so \
             other lines are not listed; the counts of those that are listed are exact only in a \
             build with -gcflags='-N -l', and without `wasmheat pgo`"
        ));
    }
    let mut exports = wasm.binary.modules().iter().flat_map(|it| &it.exports);
    if exports.any(|it| it.name == "asyncify_start_unwind") {
        notes.push(format!(
            "{name} is built with Asyncify, which adds branches and passes through a function again \
             each time that it resumes, so its counts are too high; build with JSPI, or without either"
        ));
    }
    notes
}
