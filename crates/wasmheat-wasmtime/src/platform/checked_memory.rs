//! Reading memory without trusting the address.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use super::{WORD, is_readable};

/// No system that we run on has smaller pages.
const PAGE: usize = 4096;

/// Memory as one stack walk sees it. The system is asked before a page is touched.
#[derive(Default)]
pub struct CheckedMemory {
    /// The part of the thread's own stack that is in use.
    stack: Range<usize>,
    /// The page that the kernel last vouched for.
    probed_page: Option<usize>,
}

impl CheckedMemory {
    /// The part of `thread_stack` above `sp` is read without asking.
    pub fn new(thread_stack: &Range<usize>, sp: usize) -> Self {
        Self {
            stack: if thread_stack.contains(&sp) {
                sp..thread_stack.end
            } else {
                0..0
            },
            probed_page: None,
        }
    }

    #[inline]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        // The bounds of a fiber's stack are not known, so the kernel is asked about each page.
        if !self.stack.contains(&address) && self.probed_page != Some(address / PAGE) {
            if !is_readable(address) {
                return None;
            }
            self.probed_page = Some(address / PAGE);
        }
        // SAFETY: The address is aligned, and lies in this thread's live stack or in a page that
        // was readable a moment ago. Nothing can unmap a stack that this thread runs on. Only a walk
        // that has gone astray reads elsewhere, and faults only if that very page is unmapped in
        // between. The read is volatile, as Rust owns none of it.
        Some(unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() })
    }

    /// Whether these bytes are at `address`, which need not be aligned.
    pub fn holds(&mut self, address: usize, bytes: &[u8]) -> bool {
        bytes.iter().enumerate().all(|(position, byte)| {
            let at = address.wrapping_add(position);
            let within = at % WORD;
            (self.word(at - within)).is_some_and(|word| word.to_ne_bytes()[within] == *byte)
        })
    }
}

impl wasmheat_core::unwind::Memory for CheckedMemory {
    #[inline]
    fn word(&mut self, address: usize) -> Option<usize> {
        CheckedMemory::word(self, address)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn reads_only_what_is_readable() {
        let on_heap = Box::new(42_usize);
        let address = ptr::from_ref(&*on_heap).expose_provenance();
        // SAFETY: A new anonymous mapping replaces nothing.
        let guard = unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
            libc::mmap(ptr::null_mut(), PAGE, libc::PROT_NONE, flags, -1, 0)
        };
        let mut memory = CheckedMemory::default();
        let copier = crate::platform::WordCopier::new().unwrap();
        assert_eq!([memory.word(address), copier.word(address)], [Some(42); 2]);
        for bad in [0, 8, address + 1, guard.addr(), usize::MAX - 7] {
            assert_eq!([memory.word(bad), copier.word(bad)], [None; 2], "{bad:#x}");
        }
    }
}
