//! Each mode has one line to find, which is marked, among others that look as busy.

use std::hint::black_box;

fn scores(round: u32) -> Vec<u32> {
    (0..2000_u32)
        .map(|at| (at + round).wrapping_mul(2_654_435_761))
        .collect()
}

fn median(scores: &[u32]) -> u32 {
    let mut sorted = scores.to_vec();
    sorted.sort(); // planted: slow
    sorted[sorted.len() / 2]
}

fn remember(log: &mut Vec<&'static [u8]>, round: u32) {
    let entry = vec![round as u8; 4000]; // planted: leak
    log.push(entry.leak());
}

fn export(round: u32) -> usize {
    let image = vec![round as u8; 24 << 20]; // planted: peak
    black_box(image).len()
}

#[inline(never)]
fn pick(scores: &[u32], position: usize) -> u32 {
    scores[position] // planted: trap
}

fn main() {
    let mode = std::env::args().nth(1).unwrap_or_default();
    let (mut sum, mut log) = (0_usize, Vec::new());
    for round in 0..4000 {
        let scores = black_box(scores(round));
        sum = sum.wrapping_add(itoa::Buffer::new().format(scores[0]).len());
        match mode.as_str() {
            "slow" => sum = sum.wrapping_add(median(&scores) as usize),
            "leak" => remember(&mut log, round),
            "peak" if round == 2000 => sum = sum.wrapping_add(export(round)),
            "trap" => sum = sum.wrapping_add(pick(&scores, black_box(5000)) as usize),
            _ => {}
        }
    }
    println!("{sum} {}", black_box(log).len());
}
