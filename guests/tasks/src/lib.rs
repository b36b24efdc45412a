//! The work and the waits of the WASI 0.3 guests.

use std::hint::black_box;

use wasip3::clocks::monotonic_clock::wait_for;

const MILLISECOND: u64 = 1_000_000;

#[inline(never)]
pub fn heavy(turns: u64) -> u64 {
    black_box(spin(3 * turns))
}

#[inline(never)]
pub fn light(turns: u64) -> u64 {
    black_box(spin(turns)) + 1
}

#[inline(never)]
fn spin(turns: u64) -> u64 {
    (0..turns).fold(1, |sum: u64, turn| black_box(sum.wrapping_mul(31) ^ turn))
}

#[inline(never)]
pub fn leak(bytes: usize) {
    black_box(Vec::<u8>::with_capacity(bytes).leak());
}

pub async fn short_nap() {
    wait_for(200 * MILLISECOND).await;
}

pub async fn long_nap() {
    wait_for(800 * MILLISECOND).await;
}
