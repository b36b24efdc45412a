//! Disassembly.

mod aarch64;
mod pulley;
mod x86_64;

use wasmheat_profile::{Code, InstructionSet};

pub(super) use self::pulley::is_own_version as is_own_pulley;
use super::instruction::{Flow, Instruction, position_of};
use super::pane::shown;

/// An instruction takes about a hundred bytes once it is decoded.
const MAX_CODE_BYTES: usize = 8 << 20;

/// An instruction, and the offset that it leads to if it gives one.
type Decoded = (Instruction, Option<i64>);

pub(super) const FOREIGN_PULLEY: &str = "the bytecode is not that of this version of Pulley, so it is \
    not disassembled; use a wasmheat that is built on the Wasmtime that recorded it";

/// `name_at` names the function at an address like the code's own.
pub(super) fn disassemble<'a>(
    code: &Code,
    name_at: impl Fn(u64) -> Option<&'a str>,
) -> Result<Vec<Instruction>, String> {
    if code.bytes.len() > MAX_CODE_BYTES {
        return Err("its code is larger than the limit of 8 MiB for a listing".to_owned());
    }
    let decoded = match code.instruction_set {
        InstructionSet::X86_64 => x86_64::decode(&code.bytes),
        InstructionSet::Aarch64 => aarch64::decode(&code.bytes),
        InstructionSet::Pulley(None) | InstructionSet::PULLEY => {
            pulley::decode(&code.bytes).ok_or(FOREIGN_PULLEY)?
        }
        InstructionSet::Pulley(_) => return Err(FOREIGN_PULLEY.to_owned()),
        _ => return Err("wasmheat has no disassembler for this machine's code".to_owned()),
    };
    let (mut instructions, targets): (Vec<_>, Vec<_>) = decoded.into_iter().unzip();
    let mut origins = code.origins.iter().peekable();
    let mut origin = 0;
    for (position, target) in targets.into_iter().enumerate() {
        let instruction = &mut instructions[position];
        while let Some((_, next)) = origins.next_if(|(start, _)| *start <= instruction.offset) {
            origin = *next;
        }
        instruction.origin = origin;
        let Some(target) = target else {
            continue;
        };
        if instruction.flow != Flow::Call && (0..code.bytes.len() as i64).contains(&target) {
            instruction.text += &format!("{target:#x}");
            if let Some(position) = position_of(&instructions, target as u32) {
                instructions[position].is_target = true;
            }
        } else if let Some(name) = name_at(code.address.wrapping_add_signed(target)) {
            instruction.text += &format!("<{}>", shown(name));
        } else {
            let sign = if target < 0 { '-' } else { '+' };
            instruction.text += &format!("<start{sign}{:#x}>", target.unsigned_abs());
        }
    }
    Ok(instructions)
}

fn decoded(offset: usize, text: impl Into<String>, flow: Flow, target: Option<i64>) -> Decoded {
    let instruction = Instruction {
        offset: offset as u32,
        text: text.into(),
        flow,
        ..Instruction::default()
    };
    (instruction, target)
}

fn data(offset: usize, bytes: &[u8]) -> Decoded {
    let bytes = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    decoded(
        offset,
        format!(".byte {}", bytes.join(" ")),
        Flow::Data,
        None,
    )
}

/// Splits `jmp $-0x10` into `jmp ` and -16.
fn split_relative(text: &str) -> Option<(&str, i64)> {
    let (rest, distance) = text.rsplit_once('$')?;
    Some((rest, signed_hex(distance)?))
}

/// Reads `+0x10`, `- 0x10` or `0x10`.
fn signed_hex(text: &str) -> Option<i64> {
    let (sign, digits) = text.split_once("0x")?;
    let size = u64::from_str_radix(digits, 16).ok()? as i64;
    Some(if sign.contains('-') {
        size.wrapping_neg()
    } else {
        size
    })
}
