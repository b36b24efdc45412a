//! Pulley's `.data` files, and the bytecode in them.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [1 | 2, ..] = bytes {
        wasmheat_fuzz::profiles::read(bytes);
    }
});
