use std::collections::BTreeMap;
use std::sync::Arc;

use wasmheat_core::code_map::{CodeMap, CompiledFunction, FunctionKind, TextOffset};
use wasmheat_core::guest::{Guest, GuestId, GuestMap};
use wasmheat_core::raw::RawFrame;
use wasmheat_core::wasm::Wasm;
use wasmheat_profile::{InstructionSet, Profile};
use wasmheat_wasm::FileOffset;

pub const ID: GuestId = GuestId(7);

const TEXT: &str = r#"(module
  (import "host" "log" (func $log))
  (memory 1)
  (func $main
    call $parse
    call $log)
  (func $parse
    nop
    nop)
  (func $malloc (param i32) (result i32) (memory.grow (local.get 0)))
  (func $free (param i32)))"#;

// Places in the made-up machine code. Each function has 100 bytes.
pub const MAIN_CALLS_PARSE: RawFrame = native(15);
pub const MAIN_CALLS_LOG: RawFrame = native(25);
pub const PARSE_FIRST: RawFrame = native(110);
pub const PARSE_SPILL: RawFrame = native(116);
pub const PARSE_SECOND: RawFrame = native(120);
pub const MALLOC: RawFrame = native(200);
pub const ADAPTER: RawFrame = native(400);
pub const GROW_HELPER: RawFrame = native(510);

const fn native(offset: u32) -> RawFrame {
    RawFrame::Native(ID, TextOffset(offset))
}

/// The instruction that lies this many bytes after the first of a function.
pub fn instruction(wasm: &Wasm, function: u32, bytes: u32) -> FileOffset {
    let count_of_locals = 1;
    FileOffset(wasm.binary().function_start(0, function).unwrap().0 + count_of_locals + bytes)
}

pub fn guests() -> GuestMap {
    let wasm = Wasm::from_bytes("app.wat", TEXT).unwrap();
    let mut code = CodeMap::new(vec![0; 600], InstructionSet::HOST);
    code.functions
        .extend((0..5).map(|position| CompiledFunction {
            text: TextOffset(position * 100)..TextOffset(position * 100 + 100),
            body: wasm.binary().function_range(0, position + 1),
            kind: match position {
                2 => FunctionKind::Allocator,
                4 => FunctionKind::Adapter,
                _ => FunctionKind::Ordinary,
            },
        }));
    code.builtins = vec![(TextOffset(500)..TextOffset(520), "memory_grow".to_owned())];
    let at = |function, bytes| Some(instruction(&wasm, function, bytes).0);
    let entries = [
        (10, at(1, 0)),
        (20, at(1, 2)),
        (30, None),
        (110, at(2, 0)),
        (114, None),
        (120, at(2, 1)),
        (130, None),
    ];
    code.address_map = Box::new(
        entries
            .map(|(text, wasm)| (TextOffset(text), wasm))
            .to_vec(),
    );
    let notes = vec!["a note of this guest".to_owned()];
    GuestMap::from([(ID, Arc::new(Guest { wasm, code, notes }))])
}

/// The stacks with any of one sample type, as `outer:line;inner:line value`.
pub fn column(profile: &Profile, sample_type: &str) -> Vec<String> {
    let column = profile.sample_type(sample_type).unwrap();
    let mut sums = BTreeMap::<String, i64>::new();
    for sample in profile.samples().filter(|it| it.values[column] != 0) {
        let lines =
            (profile.stack_locations(sample.stack)).flat_map(|id| &profile.location(id).lines);
        let mut frames = Vec::from_iter(lines.map(|line| {
            let name = &profile.function(line.function).name;
            match line.line {
                0 => name.clone(),
                number => format!("{name}:{number}"),
            }
        }));
        frames.reverse();
        *sums.entry(frames.join(";")).or_default() += sample.values[column];
    }
    Vec::from_iter(sums.iter().map(|(stack, sum)| format!("{stack} {sum}")))
}

pub fn has_note(profile: &Profile, text: &str) -> bool {
    profile.notes.iter().any(|note| note.contains(text))
}
