//! Replaces the matches of each line of PATTERNS. Usage: regex.wasm PATTERNS DOCUMENT ROUNDS

use pgo_guests::{Outcome, file, rounds};
use regex::Regex;

fn main() -> Outcome {
    let text = file(2)?;
    for pattern in file(1)?.lines() {
        let pattern = Regex::new(pattern)?;
        let lengths = (0..rounds()?).map(|_| pattern.replace_all(&text, "<$1>").len());
        println!("{}", lengths.sum::<usize>());
    }
    Ok(())
}
