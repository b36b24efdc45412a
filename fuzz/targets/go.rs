//! Go's tables, code and goroutines, each damaged.

#![no_main]

#[path = "../../crates/wasmheat-symbols/tests/symbols/small_go.rs"]
mod small_go;

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use wasmheat_fuzz::stacks::Sampling;
use wasmheat_fuzz::{Patch, symbols};
use wasmheat_symbols::Symbolizer;
use wasmheat_symbols::languages::{Machine, Outcome};
use wasmheat_wasm::{Binary, FileOffset};

#[derive(Arbitrary, Debug, Default)]
struct Input {
    sampling: Sampling,
    is_on_system_stack: bool,
    /// Changes to the registers.
    moves: [i8; 2],
    /// The callers on the wasm stack, and where the leaf is. Each is a function and an offset.
    leaf: (u8, u8),
    callers: Vec<Option<(u8, u8)>>,
    /// Where on the stacks a return address is put, and its function and place.
    returns: Vec<(u8, u8, u8)>,
    memory: Vec<Patch>,
    code: Vec<(u8, Patch)>,
}

static SOUND: LazyLock<Binary> = LazyLock::new(|| {
    Binary::parse(wat::parse_str(small_go::text(&small_go::memory())).unwrap()).unwrap()
});

libfuzzer_sys::fuzz_target!(
    init: assert_eq!(run(Input::default()), Some(Outcome::Whole)),
    |input: Input| { run(input); }
);

fn run(input: Input) -> Option<Outcome> {
    let bodies = symbols::bodies(&SOUND);
    let body =
        |function: u8| &bodies[(usize::from(function) + small_go::WORK as usize) % bodies.len()];
    let mut memory = small_go::memory();
    for (slot, function, place) in input.returns {
        let pc = small_go::pc(usize::from(function) % 12, usize::from(place) % 5) as u64;
        let at = small_go::STACK + 8 * usize::from(slot % 32);
        memory[at..][..8].copy_from_slice(&pc.to_le_bytes());
    }
    Patch::apply_all(&input.memory, &mut memory);

    // The data segment ends the module.
    let mut bytes = SOUND.bytes().to_vec();
    bytes.splice(bytes.len() - memory.len().., memory.iter().copied());
    for (function, patch) in input.code {
        let body = body(function);
        Patch::apply_all(
            &[patch],
            &mut bytes[body.start.0 as usize..body.end.0 as usize],
        );
    }
    let binary = Binary::parse(bytes).unwrap();
    let mut symbolizer = Symbolizer::new(binary.clone(), None);
    symbols::exercise(&binary, &mut symbolizer);

    let stack = [small_go::STACK, small_go::SYSTEM_STACK][usize::from(input.is_on_system_stack)];
    let moved = |at: usize, by: i8| (at as u64).wrapping_add_signed(8 * i64::from(by));
    let machine = Machine {
        memory: &memory,
        roots: [
            moved(stack, input.moves[0]),
            moved(small_go::GOROUTINE, input.moves[1]),
        ],
    };
    let offset = |(function, at): (u8, u8)| FileOffset(body(function).start.0 + u32::from(at % 64));
    let frames = [Some(input.leaf)].into_iter().chain(input.callers);
    let wasm = Vec::from_iter(frames.map(|frame| frame.map(offset)));
    Some(
        input
            .sampling
            .take(&*symbolizer.language()?, machine, &wasm)
            .0,
    )
}
