//! The globals and functions that a module's heap probes share.

use wasm_encoder::{BlockType, Function, InstructionSink, MemArg, ValType};
use wasmparser::{FuncType, MemoryType};

use super::{Allocator, Convention, Hook, Parameter};
use crate::edit::editor::ModuleEditor;

pub(super) struct Runtime {
    /// The first memory, which is the one that allocators are taken to manage.
    pub memory: Option<MemoryType>,
    pub countdown: u32,
    pub hooks: [u32; Hook::ALL.len()],
    /// For each memory, the function that takes the place of `memory.grow`.
    pub growers: Vec<u32>,
    pub stack: Option<ShadowStack>,
    /// [`Accounting::site`], if the guest keeps the accounts.
    pub site: Option<u32>,
}

/// The functions of a guest that keeps the accounts of its heap by itself.
pub(crate) struct Accounting {
    /// The global that says where in the tree of stacks the guest is.
    pub site: u32,
    /// For each of [`Hook::ALL`] that is needed, one that takes the site, then the hook's own
    /// parameters, and then the size of the first memory.
    pub functions: [Option<u32>; Hook::ALL.len()],
}

#[derive(Clone, Copy)]
pub(super) struct ShadowStack {
    pub pointer: u32,
    pub is_64_bit: bool,
    /// The global with the lowest pointer that the host has been told of.
    pub lowest: u32,
    /// Takes a pointer that is lower still, and tells the host.
    pub deepen: u32,
}

impl Runtime {
    pub fn append(
        editor: &mut ModuleEditor<'_>,
        stack_pointer: Option<u32>,
        accounting: Option<&Accounting>,
    ) -> Self {
        let hooks = Hook::ALL.map(|hook| append_hook(editor, hook, accounting));
        let memories = (0..).zip(editor.module.memories.iter().copied());
        let grown = hooks[Hook::Grown as usize];
        let deepened = hooks[Hook::Deepened as usize];
        Self {
            memory: editor.module.memories.first().copied(),
            countdown: editor.add_global(ValType::I64, 0),
            hooks,
            growers: (memories.map(|(index, ty)| append_grower(editor, index, ty, grown)))
                .collect(),
            stack: stack_pointer.and_then(|pointer| append_deepen(editor, pointer, deepened)),
            site: accounting.map(|it| it.site),
        }
    }

    pub fn hook(&self, hook: Hook) -> u32 {
        self.hooks[hook as usize]
    }

    /// The function that calls `copy` and tells the host what came of it.
    pub fn reporter(&self, allocator: &Allocator, ty: &FuncType, copy: u32) -> Function {
        let parameters = ty.params().len() as u32;
        let is_wide = ty.results() == [wasmparser::ValType::I64];
        let [result, block, own_site] = [parameters, parameters + 1, parameters + 2];
        let mut function =
            Function::new([(1, integer(is_wide)), (1, ValType::I64), (1, ValType::I32)]);
        let code = &mut function.instructions();
        if let Some(site) = self.site {
            code.global_get(site).local_set(own_site);
        }
        // Read first, as an allocator that this one calls may count down too.
        code.global_get(self.countdown);
        for parameter in 0..parameters {
            code.local_get(parameter);
        }
        widen(code.call(copy).local_tee(result), is_wide);
        if let Some(site) = self.site {
            code.local_get(own_site).global_set(site);
        }
        if let Some(out) = allocator.position(Parameter::Out) {
            self.read_out_parameter(code, ty, out);
        } else if allocator.convention == Convention::InPlace {
            code.local_set(block);
            push_role(code, allocator, ty, Parameter::Block);
            zero_unless(code, |code| code.local_get(block));
        } else if allocator.convention == Convention::NothingForZero {
            zero_unless(code, |code| push_size(code, allocator, ty));
        }
        if allocator.offset != 0 {
            code.local_tee(block)
                .i64_const(allocator.offset.into())
                .i64_add();
            zero_unless(code, |code| code.local_get(block));
        }
        push_size(code, allocator, ty);
        push_role(code, allocator, ty, Parameter::Block);
        code.call(self.hook(Hook::Allocated))
            .global_set(self.countdown);
        if let Some(stack) = self.stack {
            widen(code.global_get(stack.pointer), stack.is_64_bit)
                .global_get(stack.lowest)
                .i64_lt_u()
                .if_(BlockType::Empty);
            widen(code.global_get(stack.pointer), stack.is_64_bit)
                .call(stack.deepen)
                .end();
        }
        code.local_get(result).end();
        function
    }

    pub fn push_memory_bytes<'a, 'b>(&self, code: Code<'a, 'b>) -> Code<'a, 'b> {
        push_memory_bytes(code, self.memory)
    }

    /// Takes a size. One more is counted, so that a block of no bytes can be sampled too.
    pub fn runs_out(&self, code: &mut InstructionSink<'_>, cost: u32) {
        code.i64_const(1).i64_add().local_tee(cost);
        code.global_get(self.countdown).i64_ge_u();
    }

    pub fn count_down(&self, code: &mut InstructionSink<'_>, cost: u32) {
        code.global_get(self.countdown).local_get(cost).i64_sub();
        code.global_set(self.countdown);
    }

    /// Takes a size. If that uses the countdown up, `report` turns the countdown into the next.
    pub fn count_down_or(
        &self,
        code: &mut InstructionSink<'_>,
        cost: u32,
        report: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        self.runs_out(code, cost);
        report(code.if_(BlockType::Empty).global_get(self.countdown));
        self.count_down(code.global_set(self.countdown).else_(), cost);
        code.end();
    }

    /// The function that takes the size of an object of the GC proposal.
    pub fn append_count_object(&self, editor: &mut ModuleEditor<'_>) -> u32 {
        let [size, cost] = [0, 1];
        let mut function = Function::new([(1, ValType::I64)]);
        let code = &mut function.instructions();
        self.count_down_or(code.local_get(size), cost, |code| {
            code.local_get(size).call(self.hook(Hook::Constructed));
        });
        code.end();
        editor.add_function(&[ValType::I64], &[], function)
    }

    /// Turns an error code into the block. A function that only has an allocator's name may have
    /// been given no address, so the read must not trap.
    fn read_out_parameter(&self, code: &mut InstructionSink<'_>, ty: &FuncType, out: u32) {
        let is_wide = self.memory.is_some_and(|memory| memory.memory64);
        code.i64_eqz();
        push_parameter(code, ty, out).i64_const(3).i64_shr_u();
        self.push_memory_bytes(code)
            .i64_const(3)
            .i64_shr_u()
            .i64_lt_u()
            .i32_and();
        push_parameter(code, ty, out)
            .i64_const(if is_wide { 7 } else { 3 })
            .i64_and()
            .i64_eqz()
            .i32_and();
        push_parameter(code.if_(BlockType::Result(ValType::I64)), ty, out);
        match is_wide {
            true => code.i64_load(at(0)),
            false => code.i32_wrap_i64().i64_load32_u(at(0)),
        };
        code.else_().i64_const(0).end();
    }
}

fn append_hook(editor: &mut ModuleEditor<'_>, hook: Hook, accounting: Option<&Accounting>) -> u32 {
    let parameters = match hook {
        Hook::Allocated => 4,
        Hook::Grown | Hook::Constructed => 2,
        Hook::Freed | Hook::MayBeTracked | Hook::Deepened | Hook::Tripped | Hook::Entered => 1,
    };
    let mut function = Function::new([]);
    let code = &mut function.instructions();
    match accounting.map(|it| (it.site, it.functions[hook as usize])) {
        Some((site, Some(target))) => {
            code.global_get(site);
            for parameter in 0..parameters {
                code.local_get(parameter);
            }
            push_memory_bytes(code, editor.module.memories.first().copied()).call(target);
        }
        Some((_, None)) => _ = code.i64_const(0),
        // Only the length of this body matters. The host needs room for its own machine code.
        None => {
            code.local_get(0);
            for filler in (1..=6_i64).map(|step| step * 0x1234_5678_9abc_def1) {
                code.i64_const(filler).i64_xor().local_get(0).i64_mul();
            }
        }
    }
    code.end();
    editor.add_function(
        &vec![ValType::I64; parameters as usize],
        &[ValType::I64],
        function,
    )
}

fn append_grower(editor: &mut ModuleEditor<'_>, index: u32, memory: MemoryType, hook: u32) -> u32 {
    let [pages, result] = [0, 1];
    let ty = integer(memory.memory64);
    let mut function = Function::new([(1, ty)]);
    let code = &mut function.instructions();
    code.local_get(pages).memory_grow(index).local_set(result);
    pages_to_bytes(code.local_get(pages), memory).local_get(result);
    match memory.memory64 {
        true => code.i64_const(-1).i64_ne(),
        false => code.i32_const(-1).i32_ne(),
    };
    code.i64_extend_i32_u().call(hook).drop();
    code.local_get(result).end();
    editor.add_function(&[ty], &[ty], function)
}

fn append_deepen(editor: &mut ModuleEditor<'_>, pointer: u32, hook: u32) -> Option<ShadowStack> {
    let global = editor.module.globals.get(pointer as usize)?;
    let is_64_bit = match global.ty.content_type {
        wasmparser::ValType::I32 => false,
        wasmparser::ValType::I64 => true,
        _ => return None,
    };
    let top = editor.add_global(ValType::I64, global.initial.unwrap_or(0));
    let lowest = editor.add_global(ValType::I64, u64::MAX);

    let [new, old] = [0, 1];
    let mut function = Function::new([(1, ValType::I64)]);
    let code = &mut function.instructions();
    // The top of an imported stack is only known as the highest pointer that was seen.
    widen(code.global_get(pointer), is_64_bit).local_set(old);
    for seen in [new, old] {
        code.local_get(seen).global_get(top);
        code.local_get(seen).global_get(top).i64_gt_u();
        code.select().global_set(top);
    }
    code.local_get(new).global_get(lowest);
    code.global_get(top).local_get(new).i64_sub().call(hook);
    code.i32_wrap_i64().select().global_set(lowest).end();
    Some(ShadowStack {
        pointer,
        is_64_bit,
        lowest,
        deepen: editor.add_function(&[ValType::I64], &[], function),
    })
}

pub(super) fn integer(is_wide: bool) -> ValType {
    if is_wide { ValType::I64 } else { ValType::I32 }
}

pub(super) fn at(offset: u64) -> MemArg {
    MemArg {
        offset,
        align: 0,
        memory_index: 0,
    }
}

type Code<'a, 'b> = &'a mut InstructionSink<'b>;

/// Makes the integer on the stack 64 bits wide.
pub(super) fn widen<'a, 'b>(code: Code<'a, 'b>, is_wide: bool) -> Code<'a, 'b> {
    if is_wide {
        code
    } else {
        code.i64_extend_i32_u()
    }
}

fn push_memory_bytes<'a, 'b>(code: Code<'a, 'b>, first: Option<MemoryType>) -> Code<'a, 'b> {
    match first {
        Some(memory) => pages_to_bytes(code.memory_size(0), memory),
        None => code.i64_const(0),
    }
}

fn pages_to_bytes<'a, 'b>(code: Code<'a, 'b>, memory: MemoryType) -> Code<'a, 'b> {
    widen(code, memory.memory64)
        .i64_const(memory.page_size_log2.unwrap_or(16).into())
        .i64_shl()
}

fn push_parameter<'a, 'b>(code: Code<'a, 'b>, ty: &FuncType, position: u32) -> Code<'a, 'b> {
    let is_wide = ty.params()[position as usize] == wasmparser::ValType::I64;
    widen(code.local_get(position), is_wide)
}

/// Pushes the parameter with this role, or 0.
pub(super) fn push_role<'a, 'b>(
    code: Code<'a, 'b>,
    allocator: &Allocator,
    ty: &FuncType,
    role: Parameter,
) -> Code<'a, 'b> {
    match allocator.position(role) {
        Some(position) => push_parameter(code, ty, position),
        None => code.i64_const(0),
    }
}

pub(super) fn push_size<'a, 'b>(
    code: Code<'a, 'b>,
    allocator: &Allocator,
    ty: &FuncType,
) -> Code<'a, 'b> {
    push_role(code, allocator, ty, Parameter::Size);
    if allocator.unit != 1 {
        code.i64_const(allocator.unit.into()).i64_mul();
    }
    match allocator.position(Parameter::Count) {
        Some(count) => push_parameter(code, ty, count).i64_mul(),
        None => code,
    }
}

/// Replaces the 64-bit integer on the stack by 0 if what `test` pushes is 0.
fn zero_unless<'a, 'b>(code: Code<'a, 'b>, test: impl FnOnce(Code<'a, 'b>) -> Code<'a, 'b>) {
    test(code.i64_const(0)).i64_const(0).i64_ne().select();
}
