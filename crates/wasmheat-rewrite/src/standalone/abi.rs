//! What a standalone module and the reader of its dump agree on, beyond the probes' own
//! [`abi`](crate::probes::abi). All of it is a stored format, which docs/formats.md describes.
//!
//! A dump holds an *image*: the probe memory from [`IMAGE`] to its top, or globals that stand for
//! that. It has the manifest, the [`totals`] of the heap, and then records or counters.

use crate::probes::abi::HEAP;

/// The function that gives a dump, a word at a time.
pub const DUMP_EXPORT: &str = "wasmheat_dump";
/// The probe memory, if the module has one.
pub const MEMORY_EXPORT: &str = "wasmheat_memory";
/// The custom section with a module's companion, and the table for that one's functions.
pub const COMPANION: &str = "wasmheat_companion";
/// Each line of a dump in text has this before its words.
pub const LINE_PREFIX: &str = "wasmheat-dump:";

/// The first word of a dump. Its last byte is the version.
pub const MAGIC: u64 = u64::from_le_bytes(*b"\0whdump\x01");
/// The word after the image. The checksum follows.
pub const END: u64 = u64::MAX;
pub(super) const CHECKSUM_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Where the image starts, with the manifest.
pub const IMAGE: u32 = HEAP.start - 32_768;
/// Where the room for the manifest ends.
pub const MANIFEST_END: u32 = HEAP.start - 256;

/// A checksum, which starts as [`MAGIC`], after one more word. It is stored with its lowest bit set.
pub fn checksum(so_far: u64, word: u64) -> u64 {
    (so_far ^ word)
        .wrapping_mul(CHECKSUM_MULTIPLIER)
        .rotate_left(29)
}

/// The addresses of the heap's totals, which have 64 bits each.
pub mod totals {
    use super::MANIFEST_END;

    /// The size of the guest's memory when it was last seen.
    pub const MEMORY_BYTES: u32 = MANIFEST_END;
    /// The most that the shadow stack has held.
    pub const STACK_BYTES: u32 = MANIFEST_END + 8;
    /// Blocks that were handed out while they counted as in use.
    pub const REUSED: u32 = MANIFEST_END + 16;
    /// Blocks that there was no room to track.
    pub const UNTRACKED: u32 = MANIFEST_END + 24;
    /// How often `memory.grow` failed.
    pub const REFUSALS: u32 = MANIFEST_END + 32;
    /// The bytes that were refused last.
    pub const REFUSED_BYTES: u32 = MANIFEST_END + 40;
    /// The bytes that are in use.
    pub const IN_USE: u32 = MANIFEST_END + 48;
    /// The most that ever were.
    pub const PEAK: u32 = MANIFEST_END + 56;
    /// How many times a new peak has been reached.
    pub const PEAKS: u32 = MANIFEST_END + 64;
    /// The growth that there was no room to tell apart.
    pub const SPARE_GROWTH: u32 = MANIFEST_END + 72;
    /// The [`tally`](super::tally) of the allocations that there was no room to tell apart.
    pub const SPARE_TALLY: u32 = MANIFEST_END + 128;
}

/// The fields of a tally after its header, which have 64 bits each.
///
/// A tally's key is an allocator's node, or the slot of an instruction that makes an object. The
/// field for a function holds its size class, which has the sizes up to 2 to that power, or else
/// [`GROWTH`](tally::GROWTH) or [`TRIPWIRE`](tally::TRIPWIRE).
pub mod tally {
    /// It has the growth of memory while its allocator's node, or the `memory.grow` of its slot, ran.
    pub const GROWTH: u32 = 65;
    /// Its key is the id of a tripwire that has run outside the allocators.
    pub const TRIPWIRE: u32 = 66;

    /// Objects that were allocated.
    pub const OBJECTS: u32 = 32;
    /// Bytes that were allocated, or grown.
    pub const SPACE: u32 = 40;
    /// Objects in use.
    pub const INUSE_OBJECTS: u32 = 48;
    /// Bytes in use.
    pub const INUSE_SPACE: u32 = 56;
    /// The bytes that were in use at the peak of the number [`PEAK_NUMBER`]. If there has been a
    /// later peak, the tally has not changed since.
    pub const PEAK_SPACE: u32 = 64;
    /// See [`PEAK_SPACE`].
    pub const PEAK_NUMBER: u32 = 72;
    /// The size of a tally.
    pub const BYTES: u32 = 80;
}
