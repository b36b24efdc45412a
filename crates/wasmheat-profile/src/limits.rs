//! How much a profile file may hold. A few kilobytes can stand for far more than fits in memory.

use crate::Error;

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub most: u64,
    text: &'static str,
}

const fn limit(most: u64, text: &'static str) -> Limit {
    Limit { most, text }
}

pub(crate) const FILE_BYTES: Limit = limit(1 << 30, "1 GiB, uncompressed");
pub(crate) const FIELD_BYTES: Limit = limit(2 << 20, "2 MiB in one name, sample or location");
pub(crate) const SAMPLE_TYPES: Limit = limit(64, "64 sample types");
pub(crate) const NOTES: Limit = limit(100_000, "100,000 notes");
pub(crate) const SLICES: Limit = limit(1000, "1,000 slices of history");
pub(crate) const MAPPINGS: Limit = limit(100_000, "100,000 mappings");
pub(crate) const LABELS: Limit = limit(1000, "1,000 labels on a sample");
pub(crate) const ENTRIES: Limit = limit(16_000_000, "16 million entries in its tables");
pub(crate) const TEXT_BYTES: Limit = limit(1 << 30, "1 GiB of names and code, once unpacked");
/// Views go through these names.
pub(crate) const LINE_BYTES: Limit = limit(8 << 30, "8 GiB of names in its locations");
pub(crate) const SAMPLES: Limit = limit(64_000_000, "64 million samples");
pub(crate) const DEPTH: Limit = limit(500_000, "500,000 frames in one stack");
/// Writers spell a stack out.
pub(crate) const STACK_BYTES: Limit = limit(64 << 20, "64 MiB of names in one stack");
pub(crate) const FRAMES: Limit = limit(
    64_000_000,
    "64 million frames in its call tree, with the inlined ones",
);
pub(crate) const VALUES: Limit = limit(
    256_000_000,
    "256 million values, at one for each sample type of each frame and sample",
);

impl Limit {
    #[inline]
    pub fn check(self, amount: impl TryInto<u64>) -> Result<(), Error> {
        match amount.try_into() {
            Ok(amount) if amount <= self.most => Ok(()),
            _ => Err(Error::TooLarge(self.text)),
        }
    }
}

pub(crate) fn check_memory(bytes: usize) -> Result<(), Error> {
    wasmheat_wasm::input::check_memory(bytes).map_err(|_| Error::OutOfMemory)
}
