//! Telling the memory of exact probes from every other.
//!
//! All instances of a store get the same pages for it, which is only sound while none but our probes
//! can reach them. The engine tells its memory creator nothing but a memory's type, and a module can
//! declare any valid type. So the probes' memory is given an invalid one after it has been compiled:
//! a maximum beyond 4 GiB. Only `unsafe` code can load such an image.
#![allow(unsafe_code)]

use memchr::memmem;
use wasmheat_rewrite::probes::abi::MEMORY_PAGES;
use wasmtime::{Engine, MemoryType, Module, ensure, format_err};
use wasmtime_environ::obj::ELF_WASMTIME_INFO;

use super::patch::Patch;
use crate::engine::compiled::Compiled;

const PAGE_BITS: u8 = 16;
/// One more than a 32-bit memory can have.
const MARKED_MAXIMUM: u64 = (1 << (32 - PAGE_BITS)) + 1;

pub fn is_marked(ty: &MemoryType) -> bool {
    !ty.is_64() && ty.page_size_log2() == PAGE_BITS && ty.maximum() == Some(MARKED_MAXIMUM)
}

/// Marks the probes' memory in each of so many core modules.
pub fn mark(patch: &mut Patch<'_>, modules: usize) -> wasmtime::Result<()> {
    let (declared, marked) = (encoding(MEMORY_PAGES.1), encoding(MARKED_MAXIMUM));
    // SAFETY: Each module has one such type, so if there are no more matches than modules, only
    // those change. A larger maximum is harmless, as the probes' memory refuses to grow.
    let info = unsafe { patch.section(ELF_WASMTIME_INFO) }.unwrap_or_default();
    let places = Vec::from_iter(memmem::find_iter(info, &declared));
    ensure!(
        places.len() == modules,
        "the type of the probes' memory is in {} places, and not in {modules}",
        places.len()
    );
    for place in places {
        info[place..][..marked.len()].copy_from_slice(&marked);
    }
    Ok(())
}

/// Returns a module that has only a marked memory.
pub(super) fn trial(engine: &Engine) -> wasmtime::Result<Module> {
    let (minimum, maximum) = MEMORY_PAGES;
    let compiled = Compiled::from_text(
        engine,
        &format!("(module (memory (export \"\") {minimum} {maximum}))"),
    )?;
    let mut patch = Patch::of(&compiled)?;
    mark(&mut patch, 1)?;
    let has_mark = |module: &Module| {
        module
            .exports()
            .any(|it| it.ty().memory().is_some_and(is_marked))
    };
    (patch.load()?.module().filter(has_mark)).ok_or_else(|| format_err!("the mark was lost"))
}

/// The type as postcard writes Wasmtime's `Memory`: 32 bits, its limits, not shared, its page size.
fn encoding(maximum: u64) -> [u8; 8] {
    const MORE: u8 = 0x80;
    debug_assert!(MEMORY_PAGES.0 < 1 << 7 && (1 << 14..1 << 21).contains(&maximum));
    let [low, middle, high] = [0, 7, 14].map(|shift| (maximum >> shift) as u8 & !MORE);
    [
        0,
        MEMORY_PAGES.0 as u8,
        1,
        low | MORE,
        middle | MORE,
        high,
        0,
        PAGE_BITS,
    ]
}
