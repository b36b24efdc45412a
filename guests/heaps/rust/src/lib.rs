//! Each function's comment gives the objects and bytes that it allocates, and those that it leaks.

use std::hint::black_box;

/// 3 objects of 300 bytes in all, all leaked.
#[inline(never)]
fn leak() {
    for _ in 0..3 {
        black_box(Box::into_raw(Box::new([1_u8; 100])));
    }
}

/// 1 object of 8,000,000 bytes.
#[inline(never)]
fn spike() {
    drop(black_box(vec![0_u64; 1_000_000]));
}

/// 3 objects of 100,066 bytes in all. The last, of 50 bytes, is leaked.
#[inline(never)]
fn resize() {
    let mut bytes = black_box(Vec::<u8>::with_capacity(16));
    black_box(&mut bytes).reserve_exact(100_000);
    bytes.shrink_to(50);
    std::mem::forget(black_box(bytes));
}

pub fn run() {
    leak();
    spike();
    resize();
}
