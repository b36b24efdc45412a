//! Which of a guest's machine code belongs to an allocator.

use crate::guest::{Guest, Role, TextOffset};

/// Machine code is looked up in pieces of 2 to this power, to pass most frames with one test.
const PIECE_BITS: u32 = 7;

/// A bit for each piece of the code that has part of an allocator in it.
#[derive(Default)]
pub(crate) struct AllocatorMap(Vec<u64>);

impl AllocatorMap {
    pub(super) fn of(guest: &Guest) -> Self {
        let mut pieces = vec![0_u64; (guest.compiled.text().len() >> PIECE_BITS) / 64 + 1];
        for function in guest.functions().iter().filter(|it| allocates(it.role)) {
            let text = &function.text;
            for piece in text.start.0 >> PIECE_BITS..=text.end.0 >> PIECE_BITS {
                pieces[piece as usize / 64] |= 1 << (piece % 64);
            }
        }
        Self(pieces)
    }

    /// A test of offsets in `guest`, which must be the one that this was made of.
    #[inline]
    pub(super) fn test<'a>(&'a self, guest: &'a Guest) -> impl Fn(TextOffset) -> bool + 'a {
        let pieces = self.0.as_slice();
        move |offset| {
            let piece = (offset.0 >> PIECE_BITS) as usize;
            pieces[piece / 64] >> (piece % 64) & 1 != 0 && is_in_allocator(guest, offset)
        }
    }
}

#[cold]
fn is_in_allocator(guest: &Guest, offset: TextOffset) -> bool {
    (guest.function_at(offset)).is_some_and(|function| allocates(function.role))
}

fn allocates(role: Role) -> bool {
    matches!(role, Role::Allocator | Role::Reporter)
}
