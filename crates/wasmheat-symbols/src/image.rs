//! A module's first memory as its data segments leave it, and reading guest memory in general.

use wasmheat_wasm::{Binary, constant};
use wasmparser::{BinaryReader, DataKind, DataSectionReader};

/// Segments are left out that end further than this beyond the size of all of them together.
const MAX_GAP_BYTES: usize = 256 << 20;

/// `None` if there is no room for it. Pages between segments are never touched.
pub(crate) fn initial_memory(binary: &Binary, module: usize) -> Option<Vec<u8>> {
    let section = binary.modules()[module].data.clone();
    let reader = BinaryReader::new(&binary.bytes()[section.clone()], section.start);
    let segments = || DataSectionReader::new(reader.clone()).into_iter().flatten();
    let placed = || {
        segments().map_while(Result::ok).filter_map(|segment| {
            let DataKind::Active {
                memory_index: 0,
                offset_expr,
            } = segment.kind
            else {
                return None;
            };
            let start = usize::try_from(constant(&offset_expr)?).ok()?;
            let end = start.checked_add(segment.data.len())?;
            (end.saturating_sub(section.len()) <= MAX_GAP_BYTES)
                .then_some((start..end, segment.data))
        })
    };
    // Linkers leave trailing zeros out.
    let end = placed().map(|(range, _)| range.end).max();
    let size = end.map_or(0, |end| end.next_multiple_of(1 << 16));
    // Only `vec!` gets zeros without writing them, and it ends the process if it fails.
    std::hint::black_box(&mut Vec::<u8>::new())
        .try_reserve_exact(size)
        .ok()?;
    let mut image = vec![0; size];
    for (range, data) in placed() {
        image[range].copy_from_slice(data);
    }
    Some(image)
}

/// Little-endian reads that fail outside the bytes.
pub(crate) trait Read {
    fn bytes_at(&self, address: u64, length: u64) -> Option<&[u8]>;

    #[inline]
    fn u8_at(&self, address: u64) -> Option<u8> {
        self.bytes_at(address, 1)?.first().copied()
    }

    #[inline]
    fn u32_at(&self, address: u64) -> Option<u32> {
        Some(u32::from_le_bytes(
            *self.bytes_at(address, 4)?.first_chunk()?,
        ))
    }

    /// A 32-bit field of an object. Nothing lies at 0.
    #[inline]
    fn field(&self, object: u64, offset: u64) -> Option<u64> {
        let address = object.checked_add(offset).filter(|_| object != 0)?;
        self.u32_at(address).map(u64::from)
    }

    #[inline]
    fn u64_at(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(
            *self.bytes_at(address, 8)?.first_chunk()?,
        ))
    }
}

impl Read for [u8] {
    #[inline]
    fn bytes_at(&self, address: u64, length: u64) -> Option<&[u8]> {
        self.get(usize::try_from(address).ok()?..)?
            .get(..usize::try_from(length).ok()?)
    }
}
