//! V8's profiles.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| wasmheat_fuzz::profiles::read(bytes));
