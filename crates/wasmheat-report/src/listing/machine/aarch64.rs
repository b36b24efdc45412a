//! Disassembling aarch64.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::{Decoded, data, decoded, split_relative};
use crate::listing::instruction::Flow;

pub(super) fn decode(bytes: &[u8]) -> Vec<Decoded> {
    let decoder = InstDecoder::default();
    let words = (0..).step_by(4).zip(bytes.chunks(4));
    let decode = |(offset, word): (usize, &[u8])| {
        let Ok(instruction) = decoder.decode(&mut U8Reader::new(word)) else {
            return data(offset, word);
        };
        let text = instruction.to_string();
        let flow = match text.split(' ').next().unwrap_or_default() {
            "bl" | "blr" => Flow::Call,
            "b" | "br" | "ret" | "udf" => Flow::Leave,
            "cbz" | "cbnz" | "tbz" | "tbnz" => Flow::Branch,
            opcode if opcode.starts_with("b.") => Flow::Branch,
            _ => Flow::Next,
        };
        match split_relative(&text).filter(|_| flow != Flow::Next) {
            Some((text, distance)) => decoded(
                offset,
                text,
                flow,
                Some(distance.wrapping_add(offset as i64)),
            ),
            None => decoded(offset, text.as_str(), flow, None),
        }
    };
    words.map(decode).collect()
}
