//! The images that `wasmheat record` reads from the memory of another process.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if wasmheat_record::Image::exercise(bytes.to_vec()).is_ok() {
        wasmheat_fuzz::reached("an image");
    }
});
