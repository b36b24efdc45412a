//! Collapsed stacks.

#![no_main]

use wasmheat_profile::Profile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Profile::from_bytes(bytes);
});
