//! A module's first memory as its data segments leave it, and reading guest memory in general.

use wasmparser::{BinaryReader, DataKind, DataSectionReader};

use crate::Binary;
use crate::module::constant;

/// Segments beyond this are left out. Pages between segments are never touched, and cost nothing.
const MAX_IMAGE_BYTES: usize = 1 << 30;

pub(crate) fn initial_memory(binary: &Binary, module: usize) -> Vec<u8> {
    let section = binary.modules[module].data.clone();
    let reader = BinaryReader::new(&binary.bytes[section.clone()], section.start);
    let segments = DataSectionReader::new(reader).into_iter().flatten();
    let placed = segments.map_while(Result::ok).filter_map(|segment| {
        let DataKind::Active {
            memory_index: 0,
            offset_expr,
        } = segment.kind
        else {
            return None;
        };
        let start = usize::try_from(constant(&offset_expr)?).ok()?;
        let end = start.checked_add(segment.data.len())?;
        (end <= MAX_IMAGE_BYTES).then_some((start..end, segment.data))
    });
    let placed: Vec<_> = placed.collect();
    // Linkers leave trailing zeros out.
    let end = placed.iter().map(|(range, _)| range.end).max();
    let mut image = vec![0; end.map_or(0, |end| end.next_multiple_of(1 << 16))];
    for (range, data) in placed {
        image[range].copy_from_slice(data);
    }
    image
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
