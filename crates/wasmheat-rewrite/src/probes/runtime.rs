//! Access to the probe memory, and the functions that time calls.

use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, Function, InstructionSink, MemArg};

use super::abi::{self, timer};
use crate::edit::editor::ModuleEditor;

/// Writes accesses to the probe memory.
#[derive(Clone, Copy)]
pub(crate) struct Memory(pub u32);

impl Memory {
    pub fn word(self, offset: u32) -> MemArg {
        MemArg {
            offset: offset.into(),
            align: 2,
            memory_index: self.0,
        }
    }

    pub fn long(self, offset: u32) -> MemArg {
        MemArg {
            align: 3,
            ..self.word(offset)
        }
    }

    /// Pushes the 32-bit word at a fixed address.
    pub fn get<'c, 's>(
        self,
        code: &'c mut InstructionSink<'s>,
        address: u32,
    ) -> &'c mut InstructionSink<'s> {
        code.i32_const(0).i32_load(self.word(address))
    }

    pub fn set(self, code: &mut InstructionSink<'_>, address: u32, value: u32) {
        code.i32_const(0)
            .i32_const(value as i32)
            .i32_store(self.word(address));
    }

    pub fn set_to_local(self, code: &mut InstructionSink<'_>, address: u32, local: u32) {
        code.i32_const(0)
            .local_get(local)
            .i32_store(self.word(address));
    }

    /// Adds what `amount` pushes to the counter at `offset` from the address in a local.
    pub fn add(
        self,
        code: &mut InstructionSink<'_>,
        local: u32,
        offset: u32,
        amount: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        code.local_get(local)
            .local_get(local)
            .i64_load(self.long(offset));
        amount(code);
        code.i64_add().i64_store(self.long(offset));
    }

    pub fn raise(self, code: &mut InstructionSink<'_>, local: u32, offset: u32) {
        self.add(code, local, offset, |code| {
            code.i64_const(1);
        });
    }
}

/// Where [`abi::SITE`] is kept.
#[derive(Clone, Copy)]
pub(crate) enum Site {
    /// The modules of a store share it.
    Shared(Memory),
    /// In the global of this index.
    Global(u32),
}

impl Site {
    pub fn get<'c, 's>(self, code: &'c mut InstructionSink<'s>) -> &'c mut InstructionSink<'s> {
        match self {
            Self::Shared(memory) => memory.get(code, abi::SITE),
            Self::Global(global) => code.global_get(global),
        }
    }

    /// Goes before the code that pushes the new value.
    pub fn start_setting(self, code: &mut InstructionSink<'_>) {
        if let Self::Shared(_) = self {
            code.i32_const(0);
        }
    }

    pub fn finish_setting(self, code: &mut InstructionSink<'_>) {
        match self {
            Self::Shared(memory) => code.i32_store(memory.word(abi::SITE)),
            Self::Global(global) => code.global_set(global),
        };
    }

    pub fn set_to_local(self, code: &mut InstructionSink<'_>, local: u32) {
        self.start_setting(code);
        self.finish_setting(code.local_get(local));
    }
}

/// `() -> ticks`. The host may replace its machine code.
pub(super) fn append_clock(editor: &mut ModuleEditor<'_>) -> u32 {
    let mut body = Function::new([]);
    body.instructions()
        .i64_const(abi::CLOCK_PLACEHOLDER as i64)
        .end();
    editor.add_function(&[], &[I64], body)
}

/// `(timer) -> timer`: stops the running timer, starts the given one, and returns the stopped one.
///
/// With a `threshold`, the new interval is timed only if a random 32-bit number is below it.
pub(super) fn append_switch(
    editor: &mut ModuleEditor<'_>,
    memory: Memory,
    clock: u32,
    threshold: Option<u32>,
) -> u32 {
    let (next, stopped, now) = (0, 1, 2);
    let read_clock = |code: &mut InstructionSink<'_>| {
        code.call(clock)
            .local_tee(now)
            .i64_const(abi::CLOCK_PLACEHOLDER as i64)
            .i64_eq()
            .if_(BlockType::Empty);
        memory.set(code, abi::WANTS_TIME, 1);
        code.i32_const(0).memory_grow(memory.0).drop();
        memory.set(code, abi::WANTS_TIME, 0);
        code.i32_const(0)
            .i64_load(memory.long(abi::CLOCK_ANSWER))
            .local_set(now)
            .end();
    };
    let stop = |code: &mut InstructionSink<'_>| {
        read_clock(code);
        memory.add(code, stopped, timer::TIME, |code| {
            code.local_get(now)
                .i32_const(0)
                .i64_load(memory.long(abi::TIMER_START))
                .i64_sub();
        });
        memory.raise(code, stopped, timer::INTERVALS);
    };

    let mut body = Function::new([(1, I32), (1, I64)]);
    let code = &mut body.instructions();
    memory.get(code, abi::TIMER).local_set(stopped);
    if let Some(threshold) = threshold {
        code.i32_const(0)
            .i64_load(memory.long(abi::TIMER_START))
            .i64_const(abi::NOT_TIMING as i64);
        code.i64_ne().if_(BlockType::Empty);
        stop(code);
        code.end();

        code.i32_const(0)
            .i32_const(0)
            .i64_load(memory.long(abi::RANDOM));
        code.i64_const(abi::RANDOM_MULTIPLIER as i64)
            .i64_mul()
            .i64_const(1)
            .i64_add();
        code.local_tee(now).i64_store(memory.long(abi::RANDOM));
        code.local_get(now)
            .i64_const(32)
            .i64_shr_u()
            .i64_const(threshold.into())
            .i64_lt_u();
        code.if_(BlockType::Empty);
        read_clock(code);
        code.else_()
            .i64_const(abi::NOT_TIMING as i64)
            .local_set(now)
            .end();
    } else {
        stop(code);
    }
    code.i32_const(0)
        .local_get(now)
        .i64_store(memory.long(abi::TIMER_START));
    memory.set_to_local(code, abi::TIMER, next);
    code.local_get(stopped).end();
    editor.add_function(&[I32], &[I32], body)
}
