//! An array of 64-bit words, in a memory or in globals, and the function that reads it.

use wasm_encoder::{BlockType, Function, InstructionSink, MemArg, ValType};

use crate::edit::editor::ModuleEditor;

/// How many globals one generated function reads.
const GLOBALS_PER_READER: u32 = 256;

#[derive(Clone, Copy)]
pub(crate) enum Store {
    /// Word 0 is the global of this index.
    Globals(u32),
    /// Word 0 is at address 0 of the memory of this index.
    Memory(u32),
    /// Word 0 is at the address that a local holds.
    Window { memory: u32, local: u32 },
}

impl Store {
    pub fn get(self, code: &mut InstructionSink<'_>, word: u32) {
        match self.address(code, word) {
            Ok(at) => code.i64_load(at),
            Err(global) => code.global_get(global),
        };
    }

    pub fn set(
        self,
        code: &mut InstructionSink<'_>,
        word: u32,
        value: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        let place = self.address(code, word);
        value(code);
        match place {
            Ok(at) => code.i64_store(at),
            Err(global) => code.global_set(global),
        };
    }

    pub fn increment(self, code: &mut InstructionSink<'_>, word: u32) {
        self.set(code, word, |code| {
            self.get(code, word);
            code.i64_const(1).i64_add();
        });
    }

    /// Pushes the base address of a word in memory. For a global, gives its index as the error.
    fn address(self, code: &mut InstructionSink<'_>, word: u32) -> Result<MemArg, u32> {
        let memory = match self {
            Self::Globals(first) => return Err(first + word),
            Self::Memory(memory) => {
                code.i32_const(0);
                memory
            }
            Self::Window { memory, local } => {
                code.local_get(local);
                memory
            }
        };
        Ok(word_at(memory, u64::from(word) * 8))
    }

    /// Adds a function from the index of a word to its value.
    pub fn add_reader(self, editor: &mut ModuleEditor<'_>, words: u32) -> u32 {
        let add = |editor: &mut ModuleEditor<'_>, write: &dyn Fn(&mut InstructionSink<'_>)| {
            add_function(editor, &[ValType::I32], &[ValType::I64], write)
        };
        if let Self::Memory(memory) | Self::Window { memory, .. } = self {
            return add(editor, &|code| {
                code.local_get(0)
                    .i32_const(3)
                    .i32_shl()
                    .i64_load(word_at(memory, 0));
            });
        }
        let mut readers = Vec::new();
        for start in (0..words).step_by(GLOBALS_PER_READER as usize) {
            readers.push(add(editor, &|code| {
                let index = |code: &mut InstructionSink<'_>| {
                    code.local_get(0).i32_const(start as i32).i32_sub();
                };
                let cases = GLOBALS_PER_READER.min(words - start);
                switch(code, cases, index, |code, case| {
                    self.get(code, start + case)
                });
            }));
        }
        add(editor, &|code| {
            let index = |code: &mut InstructionSink<'_>| {
                code.local_get(0)
                    .i32_const(GLOBALS_PER_READER as i32)
                    .i32_div_u();
            };
            switch(code, readers.len() as u32, index, |code, case| {
                code.local_get(0).call(readers[case as usize]);
            });
        })
    }
}

/// Adds a function that has one `i64` local after its parameters.
pub(crate) fn add_function(
    editor: &mut ModuleEditor<'_>,
    parameters: &[ValType],
    results: &[ValType],
    write: &dyn Fn(&mut InstructionSink<'_>),
) -> u32 {
    let mut body = Function::new([(1, ValType::I64)]);
    write(&mut body.instructions());
    body.instructions().end();
    editor.add_function(parameters, results, body)
}

/// Returns the value of the case that `index` picks, or traps.
fn switch(
    code: &mut InstructionSink<'_>,
    cases: u32,
    index: impl FnOnce(&mut InstructionSink<'_>),
    value: impl Fn(&mut InstructionSink<'_>, u32),
) {
    for _ in 0..=cases {
        code.block(BlockType::Empty);
    }
    index(code);
    code.br_table(0..cases, cases).end();
    for case in 0..cases {
        value(code, case);
        code.return_().end();
    }
    code.unreachable();
}

fn word_at(memory_index: u32, offset: u64) -> MemArg {
    MemArg {
        offset,
        align: 3,
        memory_index,
    }
}
