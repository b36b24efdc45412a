use std::io::{self, Read};

use guests::Words;

fn main() -> io::Result<()> {
    let text = Words::default().sentence(guests::size() * 400);
    let mut packed = Vec::new();
    brotli::CompressorReader::new(text.as_bytes(), 4096, 6, 18).read_to_end(&mut packed)?;
    let mut unpacked = String::new();
    brotli::Decompressor::new(packed.as_slice(), 4096).read_to_string(&mut unpacked)?;
    println!("{} {}", packed.len(), unpacked == text);
    Ok(())
}
