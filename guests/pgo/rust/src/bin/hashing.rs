//! Counts a document's runs of three words in a hash table, and takes digests of its lines.
//! Usage: hashing.wasm DOCUMENT ROUNDS

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

use pgo_guests::{Outcome, file, rounds};
use sha2::{Digest, Sha256};

fn main() -> Outcome {
    let text = file(1)?;
    let words = Vec::from_iter(text.split_whitespace());
    for _ in 0..rounds()? {
        let mut counts = HashMap::<_, u32, BuildHasherDefault<DefaultHasher>>::default();
        (words.windows(3)).for_each(|run| *counts.entry(run).or_default() += 1);
        let digest = text.lines().fold(Sha256::digest(""), |last, line| {
            Sha256::new_with_prefix(last).chain_update(line).finalize()
        });
        println!("{} {digest:x}", counts.len());
    }
    Ok(())
}
