//! Where QuickJS keeps what a stack walk reads.

use crate::dwarf::Types;

/// The source file whose DWARF has all that is needed.
pub(super) const FILES: [&str; 1] = ["quickjs.c"];

/// Offsets in bytes, by the struct that they are in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Layout {
    /// The size of a `JSValue`. Its first half has a pointer, and its second a tag.
    pub value_bytes: u64,
    pub runtime_atoms: u64,
    pub runtime_frame: u64,
    pub context_runtime: u64,
    /// One of the two holds a frame's instruction pointer. The other never points into its code.
    pub frame_instruction: [u64; 2],
    pub object_properties: u64,
    /// For a built-in function, its context is there instead.
    pub object_code: u64,
    /// The length of the instructions follows, and then the function's name. Flags come before.
    pub code_instructions: u64,
    pub code_context: u64,
    pub text_length: u64,
    pub text_content: u64,
}

impl Layout {
    pub fn from_dwarf(types: &Types<'_>) -> Option<Self> {
        let runtime = |name| types.offset("JSRuntime", &[name]);
        let frame = |name| types.offset("JSStackFrame", &[name]);
        let code = |name| types.offset("JSFunctionBytecode", &[name]);
        let layout = Self {
            value_bytes: frame("arg_buf")?.checked_sub(frame("cur_func")?)?,
            runtime_atoms: runtime("atom_array")?,
            runtime_frame: runtime("current_stack_frame")?,
            context_runtime: types.offset("JSContext", &["rt"])?,
            frame_instruction: [frame("cur_pc")?; 2],
            object_properties: types.offset("JSObject", &["prop"])?,
            object_code: types.offset("JSObject", &["u"])?,
            code_instructions: code("byte_code_buf")?,
            code_context: code("realm")?,
            // A length is a bit field, and comes after the count of references if that is there.
            text_length: types.offset("JSString", &["header"]).map_or(0, |_| 4),
            text_content: types.size("JSString")?,
        };
        let is_usual = [8, 16].contains(&layout.value_bytes)
            && (4..256).contains(&layout.code_instructions)
            && code("func_name")? == layout.code_instructions + 8;
        is_usual.then_some(layout)
    }
}
