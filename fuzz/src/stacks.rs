//! Taking the stack of a language, as a sampler does.

use arbitrary::Arbitrary;
use wasmheat_symbols::languages::{Captured, Language, Machine, Outcome, Step, Trigger};
use wasmheat_wasm::FileOffset;

/// When and how a stack is taken.
#[derive(Arbitrary, Debug, Default)]
pub struct Sampling {
    trigger: u8,
    /// Both count down from plenty, so that zeros give a whole stack.
    less_depth: u8,
    less_room: u8,
}

impl Sampling {
    /// `wasm` is the wasm stack, innermost first.
    pub fn take(
        &self,
        language: &dyn Language,
        machine: Machine<'_>,
        wasm: &[Option<FileOffset>],
    ) -> (Outcome, Vec<Step>) {
        let [max_depth, room] = [self.less_depth, self.less_room].map(|less| usize::from(!less));
        let mut pieces = Vec::new();
        language.owns(machine.memory);
        language.capture(machine, max_depth, &mut |piece| {
            let has_room = pieces.len() < room;
            pieces.extend(has_room.then_some(piece));
            has_room
        });
        let triggers = [Trigger::Sample, Trigger::Allocation, Trigger::Growth];
        let stack = Captured {
            pieces: &pieces,
            trigger: triggers[usize::from(self.trigger) % triggers.len()],
            depth: wasm.len(),
            function: &|position| wasm[position],
            instruction: &|position| wasm[position],
            max_depth,
        };
        let mut steps = Vec::new();
        let outcome = language.unwind(&stack, &mut steps);
        assert!(steps.len() <= max_depth + 2 * wasm.len());
        for step in &steps {
            match *step {
                Step::Wasm(position) => assert!(position < wasm.len()),
                Step::Own(id) => assert!(!language.describe(id).name.is_empty()),
                Step::Instruction(_) => {}
            }
        }
        crate::reached(&format!("a walk that is {outcome:?}"));
        (outcome, steps)
    }
}
