//! pprof files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Without a zero they would be read as text, which has its own target.
    if bytes.contains(&0) {
        wasmheat_fuzz::profiles::read(bytes);
    }
});
