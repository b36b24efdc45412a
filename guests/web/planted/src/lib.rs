//! Each mode has one line to find, which is marked, among others that look as busy.

use std::hint::black_box;

use wasm_bindgen::prelude::wasm_bindgen;

#[inline(never)]
fn scores_of(round: u32) -> Vec<u32> {
    Vec::from_iter((0..2000_u32).map(|at| (at + round).wrapping_mul(2_654_435_761)))
}

#[inline(never)]
fn median(mut scores: Vec<u32>) -> u32 {
    scores.sort(); // planted: slow
    scores[scores.len() / 2]
}

#[inline(never)]
fn remember(round: u32) {
    let entry = vec![round as u8; 4000]; // planted: leak
    black_box(entry.leak());
}

#[wasm_bindgen]
pub fn play(mode: &str) -> String {
    let mut sum = 0_u32;
    for round in 0..500 {
        let scores = black_box(scores_of(round));
        sum = sum.wrapping_add(scores[round as usize]);
        match mode {
            "slow" => sum = sum.wrapping_add(median(scores)),
            "leak" => remember(round),
            _ => {}
        }
    }
    sum.to_string()
}
