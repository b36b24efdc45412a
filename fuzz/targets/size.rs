//! The size of any file that can be indexed.

#![no_main]

use wasmheat_core::size::{self, Options};
use wasmheat_core::wasm::Wasm;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(wasm) = Wasm::from_bytes("app", bytes) else {
        return;
    };
    assert!(size::stripped_lengths(&wasm)[0] <= wasm.bytes().len());
    for by_retainer in [false, true] {
        let options = Options {
            by_retainer,
            ..Options::default()
        };
        if let Ok(profile) = size::profile(&wasm, options) {
            assert_eq!(profile.total(0), wasm.bytes().len() as i64);
            wasmheat_fuzz::reached(&format!("a size, by retainer: {by_retainer}"));
        }
    }
});
