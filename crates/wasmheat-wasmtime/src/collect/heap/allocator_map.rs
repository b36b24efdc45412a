//! Which of a guest's machine code belongs to an allocator.

use std::ops::Range;

use wasmheat_core::code_map::{CodeMap, FunctionKind, TextOffset};

/// Machine code is looked up in pieces of 2 to this power, to pass most frames with one test.
const PIECE_BITS: u32 = 7;

pub(super) struct AllocatorMap {
    /// A bit for each piece of the code that has part of an allocator in it.
    pieces: Vec<u64>,
    /// Ascending.
    functions: Vec<Range<TextOffset>>,
}

impl AllocatorMap {
    pub(super) fn of(code: &CodeMap) -> Self {
        let functions = code
            .functions
            .iter()
            .filter(|it| matches!(it.kind, FunctionKind::Allocator | FunctionKind::Reporter));
        let functions = Vec::from_iter(functions.map(|function| function.text.clone()));
        let mut pieces = vec![0_u64; (code.text().len() >> PIECE_BITS) / 64 + 1];
        for text in &functions {
            for piece in text.start.0 >> PIECE_BITS..=text.end.0 >> PIECE_BITS {
                pieces[piece as usize / 64] |= 1 << (piece % 64);
            }
        }
        Self { pieces, functions }
    }

    /// Whether an offset in the guest's code is in an allocator.
    #[inline]
    pub(super) fn test(&self) -> impl Fn(TextOffset) -> bool + '_ {
        let pieces = self.pieces.as_slice();
        move |offset| {
            let piece = (offset.0 >> PIECE_BITS) as usize;
            pieces[piece / 64] >> (piece % 64) & 1 != 0 && self.holds(offset)
        }
    }

    #[cold]
    fn holds(&self, offset: TextOffset) -> bool {
        let position = self.functions.partition_point(|text| text.end <= offset);
        (self.functions.get(position)).is_some_and(|text| text.contains(&offset))
    }
}
