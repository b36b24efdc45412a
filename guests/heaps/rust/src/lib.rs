//! Each function's comment gives the objects and bytes that it allocates, and those that it leaks.

use std::collections::BTreeMap;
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

/// 2 objects of 768 bytes in all. The last, of 512 bytes, is leaked.
#[inline(never)]
fn align() {
    #[derive(Clone)]
    #[repr(align(256))]
    struct Page(#[allow(dead_code)] u8);

    let mut pages = black_box(vec![Page(1)]);
    black_box(&mut pages).reserve_exact(1);
    std::mem::forget(black_box(pages));
}

/// Blocks that grow and shrink, in place or not. Every allocator is asked for the same.
#[inline(never)]
fn churn() {
    let mut words = BTreeMap::<String, Vec<u32>>::new();
    for number in 0..3000_u32 {
        let word = format!("word {}", number * number % 257);
        let places = words.entry(word).or_default();
        places.push(number);
        if number % 7 == 0 {
            places.shrink_to_fit();
        }
    }
    words.retain(|_, places| places.len() % 2 == 0);
    std::mem::forget(black_box(words));
}

pub fn run() {
    leak();
    spike();
    resize();
    align();
    churn();
}
