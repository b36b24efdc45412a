//! Compresses and decompresses. Usage: brotli.wasm DOCUMENT ROUNDS

use std::io::Read;

use pgo_guests::{Outcome, file, rounds};

fn main() -> Outcome {
    let text = file(1)?;
    for _ in 0..rounds()? {
        let mut packed = Vec::new();
        brotli::CompressorReader::new(text.as_bytes(), 4096, 6, 18).read_to_end(&mut packed)?;
        let mut unpacked = String::new();
        brotli::Decompressor::new(packed.as_slice(), 4096).read_to_string(&mut unpacked)?;
        println!("{} {}", packed.len(), unpacked == text);
    }
    Ok(())
}
