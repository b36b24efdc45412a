//! A language's stack takes the place of the wasm stack, and a walk that fails says so.

use wasmheat_core::language_stack::{LanguageUnwinder, WasmStack};
use wasmheat_core::raw::{Marker, RawFrame};
use wasmheat_symbols::Frame;
use wasmheat_symbols::languages::{
    Captured, Language, Machine, Outcome, Piece, Root, Step, Trigger,
};

use crate::support::*;

const WASM_STACK: [RawFrame; 2] = [PARSE_FIRST, MAIN_CALLS_PARSE];

/// Its stack is the bytes of memory up to the first 0, beneath the innermost wasm frame.
struct Bytes;

impl Language for Bytes {
    fn name(&self) -> &'static str {
        "bytes"
    }

    fn is_interpreted(&self) -> bool {
        true
    }

    fn root(&self) -> Root {
        Root::Memory
    }

    fn owns(&self, _: &[u8]) -> bool {
        true
    }

    fn capture<'m>(&self, machine: Machine<'m>, _: usize, keep: &mut dyn FnMut(Piece<'m>) -> bool) {
        keep((0, machine.memory));
    }

    fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
        let bytes = stack.pieces[0].1;
        let Some(depth @ 1..) = bytes.iter().position(|byte| *byte == 0) else {
            return Outcome::Idle;
        };
        steps.push(Step::Wasm(0));
        let kept = bytes[..depth].iter().take(stack.max_depth);
        steps.extend(kept.map(|byte| Step::Own((*byte).into())));
        match depth > stack.max_depth {
            true => Outcome::Truncated,
            false => Outcome::Whole,
        }
    }

    fn describe(&self, _: u32) -> Frame {
        Frame::default()
    }
}

fn unwound(memory: Option<&[u8]>) -> Vec<RawFrame> {
    let guests = guests();
    let stack = WasmStack {
        frames: &WASM_STACK,
        guest: ID,
        code: &guests[&ID].code,
        language: &Bytes,
        trigger: Trigger::Sample,
        max_depth: 2,
    };
    let mut unwinder = LanguageUnwinder::default();
    let roots = [0; 2];
    unwinder.read(&stack, memory.map(|memory| Machine { memory, roots }));
    unwinder.frames
}

#[test]
fn the_language_s_frames_are_kept_up_to_the_limit() {
    let own = |id| RawFrame::Interpreted(ID, id);
    assert_eq!(unwound(Some(&[4, 5, 0])), [PARSE_FIRST, own(4), own(5)]);
    let truncated = RawFrame::Marker(Marker::Truncated);
    assert_eq!(
        unwound(Some(&[4, 5, 6, 0])),
        [PARSE_FIRST, own(4), own(5), truncated]
    );
}

#[test]
fn the_wasm_stack_stays_if_the_language_is_idle_or_its_memory_is_not_found() {
    assert_eq!(unwound(Some(&[0])), WASM_STACK);
    let failed = RawFrame::Marker(Marker::FailedWalk);
    assert_eq!(unwound(None), [PARSE_FIRST, MAIN_CALLS_PARSE, failed]);
}
