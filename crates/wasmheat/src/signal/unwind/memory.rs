//! Reading stack memory without trusting the address.
#![allow(unsafe_code)]

use std::ops::Range;
use std::{mem, ptr};

use crate::signal::kernel::is_readable;

/// No system that we run on has smaller pages.
const PAGE: usize = 4096;

/// Memory as one walk sees it.
pub(in crate::signal) struct Memory {
    /// The part of the thread's own stack that is in use.
    stack: Range<usize>,
    /// The page that the kernel last vouched for.
    probed_page: Option<usize>,
}

impl Memory {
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
        if !address.is_multiple_of(size_of::<usize>()) {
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
            let within = at % size_of::<usize>();
            (self.word(at - within)).is_some_and(|word| word.to_ne_bytes()[within] == *byte)
        })
    }
}

/// The addresses of the calling thread's stack. Empty if the system does not say.
pub(in crate::signal) fn thread_stack() -> Range<usize> {
    // For the main thread, glibc reads the process's whole memory map to answer.
    thread_local!(static STACK: Range<usize> = ask_for_thread_stack());
    STACK.with(Range::clone)
}

fn ask_for_thread_stack() -> Range<usize> {
    let (mut start, mut size) = (ptr::null_mut(), 0);
    // SAFETY: The attributes are read and destroyed only after the first call has filled them in.
    unsafe {
        let mut attributes: libc::pthread_attr_t = mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    start.addr()..start.addr() + size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_only_what_is_readable() {
        let on_heap = Box::new(42_usize);
        let address = ptr::from_ref(&*on_heap).expose_provenance();
        // SAFETY: A new anonymous mapping replaces nothing.
        let guard = unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            libc::mmap(ptr::null_mut(), PAGE, libc::PROT_NONE, flags, -1, 0)
        };
        let mut memory = Memory::new(&thread_stack(), 0);
        assert_eq!(memory.word(address), Some(42));
        for bad in [0, 8, address + 1, guard.addr(), usize::MAX - 7] {
            assert_eq!(memory.word(bad), None, "{bad:#x}");
        }
    }
}
