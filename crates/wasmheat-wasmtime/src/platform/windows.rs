//! Clocks and memory on Windows.
#![allow(unsafe_code)]

use std::{io, ptr};

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetCurrentThread, GetThreadTimes};

use super::WORD;

/// The CPU time that the calling thread has used. Windows counts it in steps of about 16 ms.
pub fn thread_cpu() -> u64 {
    let mut times = [FILETIME::default(); 4];
    let [created, exited, kernel, user] = &mut times;
    // SAFETY: The handle is this thread's, and each pointer is to a distinct `FILETIME`.
    unsafe { GetThreadTimes(GetCurrentThread(), created, exited, kernel, user) };
    let ticks =
        |time: &FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    (ticks(kernel) + ticks(user)) * 100
}

/// Has the system copy words, so that an address may be anything.
pub struct WordCopier(());

impl WordCopier {
    pub fn new() -> io::Result<Self> {
        Ok(Self(()))
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        let (source, mut word) = (ptr::with_exposed_provenance(address), 0_usize);
        // SAFETY: The system checks the source, and writes only to `word`.
        let copied = unsafe {
            ReadProcessMemory(
                GetCurrentProcess(),
                source,
                (&raw mut word).cast(),
                WORD,
                ptr::null_mut(),
            )
        };
        (copied != 0 && address.is_multiple_of(WORD)).then_some(word)
    }
}

pub fn reserve(length: usize) -> *mut u8 {
    // SAFETY: A reservation at an address of the system's choice replaces nothing.
    unsafe { VirtualAlloc(ptr::null(), length, MEM_RESERVE, PAGE_NOACCESS).cast() }
}

pub unsafe fn open(start: *mut u8, length: usize) -> bool {
    // SAFETY: The caller owns the range.
    !unsafe { VirtualAlloc(start.cast(), length, MEM_COMMIT, PAGE_READWRITE) }.is_null()
}

pub unsafe fn release(start: *mut u8, _length: usize) {
    // SAFETY: The caller owns the reservation, and is done with it.
    unsafe { VirtualFree(start.cast(), 0, MEM_RELEASE) };
}

pub fn prefer_huge_pages(_start: *mut u8, _length: usize) {}
