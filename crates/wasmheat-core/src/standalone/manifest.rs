//! What a dump says of itself, in JSON. It is part of the stored format.

use serde::{Deserialize, Serialize};
use wasmheat_rewrite::fingerprint;
use wasmheat_rewrite::probes::{DefaultCosts, Measure};
use wasmheat_rewrite::standalone::abi::{IMAGE, MANIFEST_END};

use crate::event::Event;
use crate::exact::Image;
use crate::heap::Coverage;
use crate::wasm::Wasm;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub counts: Counts,
    /// The fingerprint of the original.
    pub module: String,
    pub max_stacks: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heap: Option<HeapManifest>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Counts {
    Fuel,
    FuelByLine,
    Coverage,
    Heap,
}

/// What the heap's probes can see. That was judged by the symbols and the known allocators of the
/// day, so it cannot be worked out again.
#[derive(Serialize, Deserialize)]
pub(super) struct HeapManifest {
    pub sees_allocations: bool,
    pub misses_frees: bool,
    pub notes: Vec<String>,
    /// The user's descriptions.
    pub allocators: Vec<String>,
}

impl Manifest {
    pub fn read(image: &Image) -> Option<Self> {
        let words = (IMAGE..MANIFEST_END)
            .step_by(8)
            .map(|address| image.long(address));
        let bytes = words
            .flat_map(u64::to_le_bytes)
            .take_while(|byte| *byte != 0);
        let manifest: Self = serde_json::from_slice(&Vec::from_iter(bytes)).ok()?;
        (manifest.heap.is_some() == (manifest.counts == Counts::Heap)).then_some(manifest)
    }
}

impl Counts {
    pub fn measure(self) -> Measure<'static> {
        match self {
            Self::Fuel => Measure::Fuel(&DefaultCosts),
            Self::FuelByLine => Measure::FuelByLine(&DefaultCosts),
            Self::Coverage => Measure::Coverage,
            Self::Heap => Measure::Stacks,
        }
    }

    pub fn event(self) -> Event {
        match self {
            Self::Fuel | Self::FuelByLine => Event::Fuel,
            Self::Coverage => Event::Coverage,
            Self::Heap => Event::Heap,
        }
    }
}

impl HeapManifest {
    pub fn new(coverage: Coverage, allocators: Vec<String>) -> Self {
        Self {
            sees_allocations: coverage.sees_allocations,
            misses_frees: coverage.misses_frees,
            notes: coverage.into_notes(),
            allocators,
        }
    }
}

pub(super) fn fingerprint_of(wasm: &Wasm) -> String {
    fingerprint(wasm.bytes(), wasm.binary.modules())
}
