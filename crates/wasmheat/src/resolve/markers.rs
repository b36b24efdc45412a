//! How a profile shows what was lost, cut or unknown.

use crate::guest::Guest;
use crate::raw::Marker;
use crate::settings::Settings;
use crate::{Event, Sampler};

/// Below this many samples, even a function with half of them is off by more than ten points.
const TRUSTED_SAMPLES: u64 = 100;

impl Marker {
    pub(super) fn name(self) -> &'static str {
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
            Self::Adapter
            | Self::Unsampled
            | Self::Folded
            | Self::Instantiation
            | Self::HeapProbes => return None,
        };
        (count > 0).then(|| format!("{count} of {total} {unit} {cause}; see {}", self.name()))
    }
}

pub(super) fn too_few_samples(total: u64, settings: &Settings) -> Option<String> {
    (total < TRUSTED_SAMPLES && !settings.is_exact()).then(|| {
        let samples = if total == 1 {
            "sample is"
        } else {
            "samples are"
        };
        format!(
            "{total} {samples} too few to trust; run the guest for longer, or raise the \
             frequency from {} Hz",
            settings.frequency
        )
    })
}

/// What a reader must know of how the stacks of a guest's language were or were not taken.
pub(super) fn about_language(guest: &Guest, settings: &Settings) -> Option<String> {
    let name = &guest.wasm.name;
    if settings.is_exact() {
        let is_missed =
            settings.event == Event::Fuel && !settings.native && guest.wasm.is_interpreted();
        return is_missed.then(|| {
            format!(
                "exact fuel shows the interpreter in {name} and not the code that it runs; the \
                 epoch sampler charges fuel to that code"
            )
        });
    }
    let language = guest.runtime.as_ref()?.language.name();
    match settings.event {
        Event::Heap => None,
        _ if !cfg!(signal_sampler) => Some(format!(
            "samples of {name} show its wasm stacks, as those of {language} need Linux"
        )),
        Event::Fuel if settings.sampler() == Sampler::Epoch => Some(format!(
            "fuel is charged to {language} stacks by sampling, and only its total is exact; exact \
             fuel is by wasm stacks (--native)"
        )),
        _ => None,
    }
}
