//! The mangled names of Rust and C++.

#![no_main]

libfuzzer_sys::fuzz_target!(|name: &str| {
    if wasmheat_symbols::demangle(name) != name {
        wasmheat_fuzz::reached("a demangled name");
    }
});
