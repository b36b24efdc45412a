//! Cranelift puts jump tables among a function's instructions, and its constants after them.
//! Both are found from the instructions that refer to them.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::InstDecoder;

use super::{Decoded, data, decoded, signed_hex, split_relative};
use crate::listing::instruction::Flow;

pub(super) fn decode(bytes: &[u8]) -> Vec<Decoded> {
    let decoder = InstDecoder::default();
    let mut listing = Vec::new();
    let (mut offset, mut constants, mut table) = (0, bytes.len(), None);
    while offset < constants {
        let Ok(instruction) = decoder.decode_slice(&bytes[offset..constants]) else {
            listing.push(data(offset, &bytes[offset..=offset]));
            offset += 1;
            continue;
        };
        let end = offset + instruction.len().to_const() as usize;
        let text = instruction.to_string();
        let flow = match text.split(' ').next().unwrap_or_default() {
            "call" => Flow::Call,
            "jmp" | "ret" | "ud2" => Flow::Leave,
            opcode if opcode.starts_with('j') => Flow::Branch,
            _ => Flow::Next,
        };
        if let Some(address) = referred_to(&text, end) {
            match text.starts_with("lea ") {
                true => table = Some(address),
                false => constants = constants.min(address),
            }
        }
        listing.push(match split_relative(&text) {
            Some((text, distance)) => {
                decoded(offset, text, flow, Some(distance.wrapping_add(end as i64)))
            }
            None => decoded(offset, text.as_str(), flow, None),
        });
        offset = end;
        if table == Some(end) && text.starts_with("jmp r") {
            offset = jump_table(bytes, end, &mut listing);
        }
    }
    let rest = (offset..).step_by(8).zip(bytes[offset..].chunks(8));
    listing.extend(rest.map(|(offset, bytes)| data(offset, bytes)));
    listing
}

/// The later offset that an instruction names as `[rip + 0x10]`.
fn referred_to(text: &str, end: usize) -> Option<usize> {
    let (distance, _) = text.split_once("[rip")?.1.split_once(']')?;
    end.checked_add(signed_hex(distance)?.try_into().ok()?)
}

/// Entries count from the table's start. It ends where one leads to, or none can be read.
fn jump_table(bytes: &[u8], start: usize, listing: &mut Vec<Decoded>) -> usize {
    let (mut offset, mut end) = (start, bytes.len());
    while let Some(entry) = bytes[offset..end].first_chunk() {
        let target = start as i64 + i64::from(i32::from_le_bytes(*entry));
        match usize::try_from(target) {
            Ok(target) if target < start => {}
            Ok(target) if (offset + 4..bytes.len()).contains(&target) => end = end.min(target),
            _ => break,
        }
        listing.push(decoded(offset, ".case ", Flow::Data, Some(target)));
        offset += 4;
    }
    offset
}
