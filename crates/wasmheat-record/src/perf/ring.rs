//! A ring buffer that the kernel writes records to.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use linux_perf_event_reader::RawData;
use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::param::page_size;

const HEADER_BYTES: usize = 8;

pub struct Ring {
    /// The event that owns it, to be polled.
    pub event: OwnedFd,
    /// The page that controls it. The records follow.
    control: NonNull<perf_event_mmap_page>,
    /// A power of two.
    length: usize,
}

// SAFETY: The mapping belongs to no thread, and is only used through `&mut self`.
unsafe impl Send for Ring {}

impl Ring {
    pub fn map(event: OwnedFd, length: usize) -> io::Result<Self> {
        debug_assert!(length.is_power_of_two() && length >= page_size());
        // It is writable, so that the kernel heeds the tail and never overwrites what is unread.
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let total = page_size() + length;
        // SAFETY: A new mapping at an address of the kernel's choice replaces nothing.
        let start = unsafe {
            rustix::mm::mmap(ptr::null_mut(), total, access, MapFlags::SHARED, &event, 0)
        }?;
        Ok(Self {
            event,
            control: NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?,
            length,
        })
    }

    /// Takes all records out. `visit` gets the type and `misc` of each, and the rest of it.
    pub fn drain(&mut self, mut visit: impl FnMut((u32, u16), RawData<'_>)) {
        let control = self.control.as_ptr();
        // SAFETY: Both are aligned fields of the mapped page, which the kernel accesses atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (end, start) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let (offset, unread) = (
            start as usize % self.length,
            end.wrapping_sub(start) as usize,
        );
        assert!(unread <= self.length, "the kernel stops at the tail");
        let before_wrap = unread.min(self.length - offset);
        // SAFETY: Both parts lie in the mapping. The kernel has written them before it moved the
        // head, and leaves them alone until the tail moves, when these borrows have ended.
        let mut rest = unsafe {
            let records = control.cast::<u8>().add(page_size());
            RawData::Split(
                std::slice::from_raw_parts(records.add(offset), before_wrap),
                std::slice::from_raw_parts(records, unread - before_wrap),
            )
        };
        let mut header = [0; HEADER_BYTES];
        while rest.read_exact(&mut header).is_ok() {
            let [a, b, c, d, e, f, g, h] = header;
            let size = usize::from(u16::from_ne_bytes([g, h]));
            let Ok(data) = rest.split_off_prefix(size.saturating_sub(HEADER_BYTES)) else {
                break;
            };
            visit(
                (u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f])),
                data,
            );
        }
        tail.store(end, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: This is the whole mapping, and nothing borrows from it any more.
        let _ =
            unsafe { rustix::mm::munmap(self.control.as_ptr().cast(), page_size() + self.length) };
    }
}
