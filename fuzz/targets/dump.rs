//! Dumps of one module: any bytes, and the same with a checksum that fits, which gets them further.

#![no_main]

use std::sync::LazyLock;

use wasmheat_core::standalone::Resolver;
use wasmheat_core::wasm::Wasm;
use wasmheat_rewrite::standalone::abi::{MAGIC, checksum};

static GUEST: LazyLock<Wasm> = LazyLock::new(|| {
    let text = include_str!("../../crates/wasmheat/tests/library/standalone/version-1/guest.wat");
    Wasm::from_bytes("guest.wat", text).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut resolver = Resolver::new([GUEST.clone()]);
    _ = resolver.add(bytes);
    if let [first, image @ .., _] = bytes.as_chunks::<8>().0 {
        let words = image.iter().copied().map(u64::from_le_bytes);
        let sum = words.fold(MAGIC, checksum) | 1;
        let mended = [first, image.as_flattened(), &sum.to_le_bytes()].concat();
        _ = resolver.add(&mended.repeat(2));
    }
    if let Ok(profile) = resolver.profile() {
        wasmheat_fuzz::profiles::exercise(&profile);
    }
});
