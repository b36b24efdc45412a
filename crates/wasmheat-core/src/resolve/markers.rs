//! How a profile shows what was lost, cut or unknown.

use wasmheat_profile::{InstructionSet, Profile};

use super::Options;
use super::locations::mapping_of_language;
use crate::event::Event;
use crate::guest::Guest;
use crate::raw::Marker;

/// Below this many samples, even a function with half of them is off by more than ten points.
const TRUSTED_SAMPLES: u64 = 100;

impl Marker {
    /// The frame that stands for it in a profile.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lost => "[lost]",
            Self::Truncated => "[truncated]",
            Self::Broken => "[broken stack]",
            Self::Unregistered => "[unregistered code]",
            Self::Adapter => "[component adapter]",
            Self::Unsampled => "[unsampled]",
            Self::Suspended => "[suspended]",
            Self::Folded => "[folded]",
            Self::Instantiation => "[instantiation]",
            Self::HeapProbes => "[heap probes]",
            Self::FailedWalk => "[failed walk]",
            Self::Uncertain => "[uncertain wait]",
            Self::Unnamed => "[unnamed code]",
            Self::Kernel => "[kernel]",
        }
    }

    /// Explains the marker, which is on the stack of `count` out of `total` samples.
    pub(super) fn note(self, count: u64, total: u64, unit: &str) -> Option<String> {
        let cause = match self {
            Self::Lost => "lost their stack to a full buffer",
            Self::Truncated => "had too deep a stack and kept only its innermost frames",
            Self::Broken => "had a stack that could not be followed to its root",
            Self::Unregistered => "ran code that was never added to the profiler",
            Self::FailedWalk => "had a stack of the guest's language that could not be followed",
            Self::Suspended => "waited at a place that could not be seen",
            Self::Uncertain => {
                "are shared among all that a task had waited for, though some of that had ended"
            }
            Self::Unnamed => {
                "ran code that has no symbols, or was dropped or refused before it could be read"
            }
            Self::Adapter
            | Self::Kernel
            | Self::Unsampled
            | Self::Folded
            | Self::Instantiation
            | Self::HeapProbes => return None,
        };
        (count > 0).then(|| format!("{count} of {total} {unit} {cause}; see {}", self.name()))
    }
}

pub(super) fn too_few_samples(total: u64, options: &Options) -> Option<String> {
    let hertz = options.frequency.filter(|_| total < TRUSTED_SAMPLES)?;
    let samples = if total == 1 {
        "sample is"
    } else {
        "samples are"
    };
    Some(format!(
        "{total} {samples} too few to trust; run the guest for longer, or raise the frequency from \
         {hertz} Hz"
    ))
}

/// What a reader of `profile` must know of the stacks of a guest's language.
pub(super) fn about_language(guest: &Guest, options: &Options, profile: &Profile) -> Vec<String> {
    let is_wanted = !options.native && !guest.wasm.binary.is_outline();
    let language = is_wanted.then(|| guest.wasm.symbolizer().language());
    let Some(language) = language.flatten() else {
        return Vec::new();
    };
    let mapping = mapping_of_language(language.name());
    let is_shown = profile.mappings().any(|(_, it)| it.path == mapping);
    let has = |sample_type| profile.sample_type(sample_type).is_some();
    let mut notes = language.notes(is_shown && has("inuse_space"));
    if has("alloc_space") && !is_shown && language.is_interpreted() && notes.is_empty() {
        notes.push(format!(
            "holds an interpreter of {}, and this profile shows what that allocates for itself, \
             not the lines of the code that it runs",
            language.name()
        ));
    }
    let notes = notes
        .into_iter()
        .map(|it| format!("{} {it}", guest.wasm.name));
    notes.chain(about_fuel(guest, options)).collect()
}

fn about_fuel(guest: &Guest, options: &Options) -> Option<String> {
    if options.event != Event::Fuel {
        return None;
    }
    if options.frequency.is_none() {
        return guest.wasm.is_interpreted().then(|| {
            format!(
                "exact fuel shows the interpreter in {} and not the code that it runs; the epoch \
                 sampler charges fuel to that code",
                guest.wasm.name
            )
        });
    }
    let is_compiled = guest.code.instruction_set != InstructionSet::PULLEY;
    let language = is_compiled.then(|| guest.wasm.language())??;
    Some(format!(
        "fuel is charged to {language} stacks by sampling, and only its total is exact; exact fuel \
         is by wasm stacks (--native)"
    ))
}
