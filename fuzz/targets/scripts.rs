//! The structs of QuickJS and of Ruby, damaged before their layout is found and after.

#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use wasmheat_fuzz::stacks::Sampling;
use wasmheat_fuzz::{Patch, small_scripts};
use wasmheat_symbols::Symbolizer;
use wasmheat_symbols::languages::{Machine, Outcome, Step};
use wasmheat_wasm::Binary;

#[derive(Arbitrary, Debug, Default)]
struct Input {
    sampling: Sampling,
    is_ruby: bool,
    /// The functions on the wasm stack.
    wasm: Vec<u8>,
    /// Before the first sample, and before the second.
    memory: [Vec<Patch>; 2],
    cursor: u16,
}

static GUESTS: LazyLock<[(Binary, Vec<u8>); 2]> = LazyLock::new(|| {
    let guests = [small_scripts::quickjs(), small_scripts::ruby()];
    guests.map(|(module, memory)| (Binary::parse(module).unwrap(), memory))
});

libfuzzer_sys::fuzz_target!(
    init: for (is_ruby, stack) in [
        (false, "Array <built-in>:0;main app.js:11;"),
        (true, "Array#+ <built-in>:0;Array#main app.rb:5;"),
    ] {
        assert_eq!(run(Input { is_ruby, ..Input::default() }), (Outcome::Whole, stack.to_owned()));
    },
    |input: Input| { run(input); }
);

fn run(input: Input) -> (Outcome, String) {
    let (binary, mut memory) = GUESTS[usize::from(input.is_ruby)].clone();
    let language = Symbolizer::new(binary.clone(), None).language().unwrap();
    let wasm = input.wasm.iter();
    let wasm = Vec::from_iter(wasm.map(|at| binary.function_start(0, (at % 3).into())));
    let [_, (outcome, steps)] = input.memory.map(|patches| {
        Patch::apply_all(&patches, &mut memory);
        let (memory, root) = (&memory[..], small_scripts::RUNTIME);
        language.is_root(memory, input.cursor.into());
        language.cursor(memory, root);
        let roots = [root.into(), input.cursor.into()];
        (input.sampling).take(&*language, Machine { memory, roots }, &wasm)
    });
    let frames = steps.into_iter().filter_map(|step| match step {
        Step::Own(id) => Some(language.describe(id)),
        _ => None,
    });
    let text = frames.map(|frame| format!("{} {}:{};", frame.name, frame.file, frame.line));
    (outcome, text.collect())
}
