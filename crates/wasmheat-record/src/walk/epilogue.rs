//! Rules for x86-64 code that has neither unwind tables nor frame pointers.
//!
//! Rust left the tables out with `panic = "abort"` until 1.92, and Wasmtime's own C library is built
//! so. This follows the instructions to the nearest `ret`, and counts what they take off the stack.

use std::collections::{HashSet, VecDeque};

use wasmheat_core::unwind::{Base, Rule};
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

use crate::target::HostBinary;

const MAX_INSTRUCTIONS: usize = 5000;
const BYTES_READ_AT_ONCE: u64 = 256;
/// At every call, the stack pointer is a multiple of this.
const ALIGNMENT: i32 = 16;

/// An address on the stack, in terms of the registers at the start.
type Place = (Base, i32);

/// One way through the code, and what it has done to the registers so far.
#[derive(Clone, Copy)]
struct Path {
    address: u64,
    /// `None` once it has been aligned, or moved by a variable.
    sp: Option<Place>,
    fp: Option<Place>,
    /// Where this path itself has pushed the frame pointer.
    pushed_fp: Option<Place>,
    /// Where it has popped the frame pointer from, if that was pushed before the start.
    popped_fp: Option<Place>,
    /// The stack pointer at its first call.
    first_call: Option<Place>,
    /// Whether the last instruction has popped, so that a jump to a register is a tail call.
    has_just_popped: bool,
}

enum Flow {
    Next,
    Jump(i64),
    Branch(i64),
    Return,
    DeadEnd,
}

/// The rule at `address`, which is a return address unless the code `was_interrupted` there.
pub fn rule_at(binary: &HostBinary, address: u64, was_interrupted: bool) -> Option<Rule> {
    let start = Some((Base::StackPointer, 0));
    let mut paths = VecDeque::from([Path {
        address,
        sp: start,
        fp: Some((Base::FramePointer, 0)),
        pushed_fp: None,
        popped_fp: None,
        first_call: start.filter(|_| !was_interrupted),
        has_just_popped: false,
    }]);
    let (decoder, mut seen) = (InstDecoder::default(), HashSet::new());
    while let Some(mut path) = paths.pop_front()
        && seen.len() < MAX_INSTRUCTIONS
    {
        let bytes = (binary.bytes_at(path.address, BYTES_READ_AT_ONCE)).unwrap_or_default();
        let mut rest = &bytes[..];
        while !seen.contains(&path.address) {
            let Ok(instruction) = decoder.decode_slice(rest) else {
                // It may only be cut off by the end of what was read.
                paths.extend((rest.len() < bytes.len()).then_some(path));
                break;
            };
            seen.insert(path.address);
            let length = instruction.len().to_const();
            (rest, path.address) = (&rest[length as usize..], path.address.wrapping_add(length));
            let flow = path.execute(&instruction);
            let moved = |distance| Path {
                address: path.address.wrapping_add_signed(distance),
                ..path
            };
            match flow {
                Flow::Next => continue,
                Flow::Jump(distance) => paths.push_back(moved(distance)),
                Flow::Branch(distance) => paths.extend([path, moved(distance)]),
                Flow::Return if path.rule().is_some() => return path.rule(),
                Flow::Return | Flow::DeadEnd => {}
            }
            break;
        }
    }
    None
}

impl Path {
    fn execute(&mut self, instruction: &Instruction) -> Flow {
        let operand = |position| {
            (position < instruction.operand_count()).then(|| instruction.operand(position))
        };
        let (target, source) = (operand(0), operand(1));
        let is = |reg| target == Some(Operand::Register { reg });
        let (is_sp, is_fp, before) = (is(RegSpec::rsp()), is(RegSpec::rbp()), self.sp);
        let has_just_popped = std::mem::take(&mut self.has_just_popped);
        match (instruction.opcode(), target.as_ref().and_then(number)) {
            (Opcode::RETURN, _) => return Flow::Return,
            (Opcode::JMP, Some(distance)) => return Flow::Jump(distance.into()),
            (opcode, Some(distance)) if opcode.is_jcc() => return Flow::Branch(distance.into()),
            (Opcode::JMP, None) => {
                let is_import =
                    matches!(target, Some(Operand::Disp { base, .. }) if base == RegSpec::rip());
                return match is_import || has_just_popped {
                    true => Flow::Return,
                    false => Flow::DeadEnd,
                };
            }
            (Opcode::UD2 | Opcode::INT | Opcode::HLT, _) => return Flow::DeadEnd,
            (Opcode::CALL, _) => self.first_call = self.first_call.or(self.sp),
            (Opcode::PUSH, _) => {
                self.sp = plus(self.sp, -8);
                self.pushed_fp = self.pushed_fp.or(self.sp.filter(|_| is_fp));
            }
            (Opcode::POP, _) => self.pop(is_fp),
            (Opcode::LEAVE, _) => {
                self.sp = self.fp;
                self.pop(true);
            }
            (Opcode::MOV | Opcode::LEA, _) if is_sp || is_fp => {
                let value = self.value_of(instruction.opcode(), source);
                *(if is_sp { &mut self.sp } else { &mut self.fp }) = value;
            }
            (Opcode::CMP | Opcode::TEST, _) => {}
            (opcode, _) if is_sp => {
                let amount = source.as_ref().and_then(number);
                self.sp = match opcode {
                    Opcode::ADD => amount.and_then(|it| plus(self.sp, it)),
                    Opcode::SUB => amount.and_then(|it| plus(self.sp, it.checked_neg()?)),
                    _ => None,
                };
            }
            _ => {}
        }
        self.has_just_popped = before.zip(self.sp).is_some_and(|(old, new)| old.1 < new.1);
        Flow::Next
    }

    fn pop(&mut self, is_fp: bool) {
        if is_fp && self.pushed_fp.take() != self.sp {
            self.popped_fp = self.sp;
        }
        self.sp = plus(self.sp, 8);
    }

    /// What a `mov` or a `lea` puts in its register.
    fn value_of(&self, opcode: Opcode, source: Option<Operand>) -> Option<Place> {
        let (register, offset) = match (opcode, source?) {
            (Opcode::MOV, Operand::Register { reg }) => (reg, 0),
            (Opcode::LEA, Operand::MemDeref { base }) => (base, 0),
            (Opcode::LEA, Operand::Disp { base, disp }) => (base, disp),
            _ => return None,
        };
        let known = [(RegSpec::rsp(), self.sp), (RegSpec::rbp(), self.fp)];
        plus(known.iter().find(|it| it.0 == register)?.1, offset)
    }

    /// At a return. After a call that never returns, the path may have run on into the next function,
    /// whose return then leaves the stack out of alignment.
    fn rule(&self) -> Option<Rule> {
        let (base, end) = plus(self.sp, 8).filter(|it| it.1 > 0)?;
        let below = |(from, offset): Place| end.checked_sub(offset).filter(|_| from == base);
        let is_aligned = |bytes: i32| bytes > 0 && bytes % ALIGNMENT == 0;
        let saved_fp = match self.popped_fp {
            Some(place) => Some(below(place)?),
            None => None,
        };
        (self.first_call.and_then(below).is_none_or(is_aligned))
            .then(|| Rule::ending_at(base, end, saved_fp))
    }
}

fn plus(place: Option<Place>, bytes: i32) -> Option<Place> {
    let (base, offset) = place?;
    Some((base, offset.checked_add(bytes)?))
}

fn number(operand: &Operand) -> Option<i32> {
    match *operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm),
        Operand::ImmediateI64 { imm } => imm.try_into().ok(),
        _ => None,
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use wasmheat_core::unwind::cfi::RuleReader;
    use wasmheat_core::unwind::{Memory, Registers};

    use super::*;
    use crate::procfs::Proc;
    use crate::target::{Code, Loader};

    /// Each word holds its own address.
    struct Addresses;

    impl Memory for Addresses {
        fn word(&mut self, address: usize) -> Option<usize> {
            Some(address)
        }
    }

    /// The compilers' own tables are the truth, for this test's binary and the libraries that it has.
    #[test]
    fn rules_from_instructions_agree_with_those_from_tables() {
        let (sp, fp, pid) = (1 << 30, 1 << 32, std::process::id());
        let step = |rule: Rule| {
            let registers = Registers {
                sp,
                fp,
                ..Registers::default()
            };
            let caller = rule.caller(registers, &mut Addresses)?;
            Some((caller.sp, caller.fp))
        };
        let (mut reader, [mut right, mut wrong, mut unknown]) = (RuleReader::default(), [0; 3]);
        for mapping in Proc::of(pid).code() {
            let (Code::Host(binary, bias), _) = Loader::default().load(pid, &mapping) else {
                continue;
            };
            // A mapping starts on a page, and so may start before its segment.
            let start = (mapping.range.start - bias + 4095) as u64;
            let text = (binary.bytes_at(start, mapping.range.len() as u64)).unwrap_or_default();
            let (mut offset, mut calls) = (0, Vec::new());
            while offset < text.len() {
                let instruction = InstDecoder::default().decode_slice(&text[offset..]).ok();
                offset += instruction.map_or(1, |it| it.len().to_const() as usize);
                calls.extend(
                    instruction
                        .filter(|it| it.opcode() == Opcode::CALL)
                        .map(|_| offset),
                );
            }
            for offset in calls.iter().step_by(calls.len() / 2000 + 1) {
                let address = start + *offset as u64;
                let Some(truth) = reader.rule_at(&*binary, address - 1).and_then(step) else {
                    continue;
                };
                match rule_at(&binary, address, false).and_then(step) {
                    None => unknown += 1,
                    Some(found) if found == truth => right += 1,
                    // With a frame pointer, either register leads to the end of the frame.
                    Some(found) if truth.0 == fp + 16 && found.0 == found.1 + 16 => right += 1,
                    Some(_) => wrong += 1,
                }
            }
        }
        let counts = format!("{right} right, {wrong} wrong, {unknown} unknown");
        assert!(
            right > 2000 && wrong * 200 < right && unknown * 2 < right,
            "{counts}"
        );
    }
}
