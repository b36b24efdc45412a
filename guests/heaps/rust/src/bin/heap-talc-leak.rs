//! So small that link-time optimization leaves little of the allocator's entry points.

use std::hint::black_box;

#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

fn main() {
    let mut numbers = Vec::new();
    for number in 0..100_000_u32 {
        black_box(&mut numbers).push(number);
    }
    drop(black_box(numbers));
    std::mem::forget(black_box(Vec::<u8>::with_capacity(100_000)));
}
