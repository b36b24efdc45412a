//! Pulley numbers its opcodes anew in each version, and a `.data` file does not say which it has.
//! Another version's bytecode often decodes, but not into functions that hold together.

use pulley_interpreter::decode::{Decoder, OpVisitor};
use pulley_interpreter::disas::Disassembler;
use pulley_interpreter::opcode::Opcode;
use wasmheat_profile::{InstructionSet, Profile};

use super::{Decoded, MAX_CODE_BYTES, decoded, signed_hex};
use crate::listing::instruction::Flow;

/// Whether all the bytecode of unknown version is sound, and each sample is at an instruction.
pub(in crate::listing) fn is_own_version(profile: &Profile) -> bool {
    let mut starts = Vec::new();
    for (_, code) in profile.codes() {
        starts.push(match code.instruction_set {
            InstructionSet::Pulley(None) if code.bytes.len() <= MAX_CODE_BYTES => {
                match decode(&code.bytes) {
                    Some(listing) => Some(Vec::from_iter(listing.iter().map(|(at, _)| at.offset))),
                    None => return false,
                }
            }
            _ => None,
        });
    }
    let mut places = profile.locations().filter_map(|(_, at)| at.machine);
    places.all(|(code, offset)| {
        (starts[code.index()].as_ref()).is_none_or(|starts| starts.binary_search(&offset).is_ok())
    })
}

/// `None` unless it opens a frame, decodes to its last byte, does not run off its end, and
/// branches to its own instructions only.
pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Decoded>> {
    let mut listing = Vec::new();
    let mut offset = 0;
    while offset < bytes.len() {
        offset = match bytes[offset] == Opcode::BrTable32 as u8 {
            true => branch_table(bytes, offset, &mut listing)?,
            false => instruction(bytes, offset, &mut listing)?,
        };
    }
    let is_start = |target: i64| {
        (listing.binary_search_by_key(&target, |(each, _)| each.offset.into())).is_ok()
    };
    let leads_somewhere = |(instruction, target): &Decoded| match (instruction.flow, target) {
        (Flow::Branch | Flow::Data, Some(target)) => is_start(*target),
        (_, Some(target)) => is_start(*target) || !(0..bytes.len() as i64).contains(target),
        (_, None) => true,
    };
    let is_sound = listing.first()?.0.text.starts_with("push_frame")
        && matches!(listing.last()?.0.flow, Flow::Leave | Flow::Data)
        && listing.iter().all(leads_somewhere);
    is_sound.then_some(listing)
}

fn instruction(bytes: &[u8], offset: usize, listing: &mut Vec<Decoded>) -> Option<usize> {
    let mut disassembler = Disassembler::new(&bytes[offset..]);
    disassembler.offsets(false).hexdump(false);
    Decoder::new().decode_one(&mut disassembler).ok()?;
    let text = disassembler.disas().trim_end();
    let flow = match text.split(' ').next().unwrap_or_default() {
        "jump" | "xjump" | "ret" | "trap" => Flow::Leave,
        opcode if opcode.starts_with("br_") => Flow::Branch,
        opcode if opcode.starts_with("call") => Flow::Call,
        _ => Flow::Next,
    };
    listing.push(match text.split_once("//") {
        Some((text, _)) => {
            let (text, distance) = text.trim_end().rsplit_once(' ')?;
            let target = offset as i64 + signed_hex(distance)?;
            decoded(offset, format!("{text} "), flow, Some(target))
        }
        None => decoded(offset, text, flow, None),
    });
    Some(offset + disassembler.bytecode().position())
}

/// The library's disassembler would print as many entries as the count claims, up to 2^32.
fn branch_table(bytes: &[u8], start: usize, listing: &mut Vec<Decoded>) -> Option<usize> {
    let ([_, register, count @ ..], rest) = bytes[start..].split_first_chunk::<6>()?;
    let count = u32::from_le_bytes(*count) as usize;
    let entries = rest.as_chunks().0.get(..count)?;
    listing.push(decoded(
        start,
        format!("br_table32 x{register}, {count}"),
        Flow::Leave,
        None,
    ));
    for (offset, entry) in (start + 6..).step_by(4).zip(entries) {
        let target = offset as i64 + i64::from(i32::from_le_bytes(*entry));
        listing.push(decoded(offset, ".case ", Flow::Data, Some(target)));
    }
    Some(start + 6 + 4 * count)
}
