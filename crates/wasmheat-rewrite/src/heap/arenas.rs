//! Seeing the small blocks that quickjs-ng takes from its arenas.
//!
//! The code that takes one is inlined wherever it is needed. Each copy moves the head of an arena's
//! list of free blocks with one store, and the probe goes before that.

use wasm_encoder::{BlockType, Function, ValType};
use wasmparser::Operator;

use super::Hook;
use super::runtime::{Runtime, at};
use crate::edit::editor::ModuleEditor;
use crate::edit::edits::Edits;

/// The offsets in a `JSArena`, and its size.
const CLASS: u64 = 16;
const BLOCK_COUNT: u64 = 20;
const FIRST_FREE: u64 = 22;
const BLOCKS: i32 = 24;
const ARENA_BYTES: i32 = 4096;
const BLOCK_HEADER_BYTES: i32 = 8;
/// The smallest block. From each of these classes on, the step to the next grows by so many bytes.
const SMALLEST_BYTES: i32 = 16;
const STEPS: [(i32, i32); 3] = [(0, 8), (14, 8), (22, 16)];

/// Whether this may be the store with which a block is taken.
pub(super) fn may_take_block(operator: &Operator<'_>) -> bool {
    matches!(operator, Operator::I32Store16 { memarg } if memarg.offset == FIRST_FREE && memarg.memory == 0)
}

/// Gives `take` the address of the store at `offset`. `spare` are two locals, once there are some.
pub(super) fn probe(edits: &mut Edits<'_>, offset: usize, take: u32, spare: &mut Option<[u32; 2]>) {
    let [arena, value] =
        *spare.get_or_insert_with(|| [ValType::I32; 2].map(|ty| edits.add_local(ty)));
    edits.insert(offset, |code| {
        code.local_set(value)
            .local_tee(arena)
            .local_get(value)
            .local_get(arena);
    });
    edits.substitute(offset..offset, |code| _ = code.call(take));
}

/// The function that counts the first free block of an arena. It passes over any other struct, and
/// reads only just below where the store is about to write.
pub(super) fn append_take(editor: &mut ModuleEditor<'_>, runtime: &Runtime) -> u32 {
    let [arena, class, bytes, size, cost] = [0, 1, 2, 3, 4];
    let mut function = Function::new([(2, ValType::I32), (2, ValType::I64)]);
    let code = &mut function.instructions();
    code.local_get(arena)
        .i32_load8_u(at(CLASS))
        .local_set(class);
    code.i32_const(SMALLEST_BYTES);
    for (from, step) in STEPS {
        code.local_get(class)
            .i32_const(from)
            .i32_sub()
            .i32_const(step)
            .i32_mul();
        code.i32_const(0)
            .local_get(class)
            .i32_const(from)
            .i32_gt_u()
            .select();
        code.i32_add();
    }
    code.local_set(bytes);
    code.i32_const(ARENA_BYTES - BLOCKS)
        .local_get(bytes)
        .i32_div_u();
    code.local_get(arena).i32_load16_u(at(BLOCK_COUNT)).i32_ne();
    code.local_get(arena).i32_load16_u(at(FIRST_FREE));
    code.local_get(arena)
        .i32_load16_u(at(BLOCK_COUNT))
        .i32_ge_u();
    code.i32_or().if_(BlockType::Empty).return_().end();

    code.local_get(bytes)
        .i32_const(BLOCK_HEADER_BYTES)
        .i32_sub();
    code.i64_extend_i32_u().local_tee(size);
    runtime.count_down_or(code, cost, |code| {
        code.local_get(arena)
            .i32_load16_u(at(FIRST_FREE))
            .local_get(bytes)
            .i32_mul();
        code.local_get(arena)
            .i32_add()
            .i32_const(BLOCKS + BLOCK_HEADER_BYTES)
            .i32_add();
        code.i64_extend_i32_u().local_get(size).i64_const(0);
        code.call(runtime.hook(Hook::Allocated));
    });
    code.end();
    editor.add_function(&[ValType::I32], &[], function)
}
