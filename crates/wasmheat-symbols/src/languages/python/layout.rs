//! Where CPython keeps what a stack walk reads.

use crate::dwarf::Types;
use crate::image::Read;

/// The source files whose DWARF has all that is needed.
pub(super) const FILES: [&str; 4] = [
    "pylifecycle.c",
    "ceval.c",
    "getversion.c",
    "unicodeobject.c",
];
/// From Python 3.13, `_PyRuntime` starts with this, its version and a table of offsets.
pub(super) const COOKIE: &[u8; 8] = b"xdebugpy";

/// Offsets in bytes, by the struct that they are in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub runtime_interpreters: u64,
    pub interpreter_next: u64,
    pub interpreter_threads: u64,
    pub thread_next: u64,
    /// Up to Python 3.12, a thread points at a struct that points at its frame.
    pub thread_c_frame: Option<u64>,
    pub current_frame: u64,
    pub frame_previous: u64,
    pub frame_code: u64,
    pub frame_instruction: u64,
    pub frame_owner: u64,
    /// In Python 3.11. Later, the interpreter marks each of its entries with a frame of its own.
    pub frame_is_entry: Option<u64>,
    pub code_file: u64,
    pub code_name: u64,
    pub code_lines: u64,
    pub code_first_line: u64,
    pub code_instructions: u64,
    pub bytes_length: u64,
    pub bytes_content: u64,
    pub text_length: u64,
    pub text_state: u64,
    pub ascii_content: u64,
    pub compact_content: u64,
}

impl Layout {
    pub fn from_dwarf(types: &Types<'_>) -> Option<Self> {
        let thread = |name| types.offset("_ts", &[name]);
        let frame = |name| types.offset("_PyInterpreterFrame", &[name]);
        let code = |name| types.offset("PyCodeObject", &[name]);
        let layout = Self {
            runtime_interpreters: types.offset("pyruntimestate", &["interpreters", "head"])?,
            interpreter_next: types.offset("_is", &["next"])?,
            interpreter_threads: types.offset("_is", &["threads", "head"])?,
            thread_next: thread("next")?,
            thread_c_frame: thread("cframe"),
            current_frame: thread("current_frame")
                .or_else(|| types.offset("_PyCFrame", &["current_frame"]))?,
            frame_previous: frame("previous")?,
            frame_code: frame("f_code").or_else(|| frame("f_executable"))?,
            frame_instruction: frame("prev_instr").or_else(|| frame("instr_ptr"))?,
            frame_owner: frame("owner")?,
            frame_is_entry: frame("is_entry"),
            code_file: code("co_filename")?,
            code_name: code("co_qualname")?,
            code_lines: code("co_linetable")?,
            code_first_line: code("co_firstlineno")?,
            code_instructions: code("co_code_adaptive")?,
            bytes_length: types.offset("PyVarObject", &["ob_size"])?,
            bytes_content: types.offset("PyBytesObject", &["ob_sval"])?,
            text_length: types.offset("PyASCIIObject", &["length"])?,
            text_state: types.offset("PyASCIIObject", &["state"])?,
            ascii_content: types.size("PyASCIIObject")?,
            compact_content: types.size("PyCompactUnicodeObject")?,
        };
        (types.size("PyObject")? == 8).then_some(layout)
    }

    /// The table has a group of 64-bit words for each struct. Only their lengths vary by version.
    pub fn from_debug_offsets(memory: &[u8], runtime: u64, minor: u32) -> Option<Self> {
        const FREE_THREADED: u64 = 2;
        const RUNTIME: u64 = 3;
        // The interpreter, thread, frame and code, then all the structs between those and bytes.
        let lengths = match minor {
            13 => [13, 9, 6, 10, 20],
            14 => [16, 9, 8, 11, 24],
            _ => return None,
        };
        let mut next = RUNTIME + 3;
        let [interpreter, thread, frame, code, objects] = lengths.map(|length| {
            next += length;
            next - length
        });
        let (bytes, text) = (next, next + 3);
        let word = |position: u64| memory.u32_at(runtime + 8 * position).map(u64::from);
        let layout = Self {
            runtime_interpreters: word(RUNTIME + 2)?,
            interpreter_next: word(interpreter + 2)?,
            interpreter_threads: word(interpreter + 3)?,
            thread_next: word(thread + 2)?,
            thread_c_frame: None,
            current_frame: word(thread + 4)?,
            frame_previous: word(frame + 1)?,
            frame_code: word(frame + 2)?,
            frame_instruction: word(frame + 3)?,
            frame_owner: word(frame + 5)?,
            frame_is_entry: None,
            code_file: word(code + 1)?,
            code_name: word(code + 3)?,
            code_lines: word(code + 4)?,
            code_first_line: word(code + 5)?,
            code_instructions: word(code + 9)?,
            bytes_length: word(bytes + 1)?,
            bytes_content: word(bytes + 2)?,
            text_length: word(text + 2)?,
            text_state: word(text + 1)?,
            ascii_content: word(text + 3)?,
            // A length and a pointer for its UTF-8 follow.
            compact_content: word(text + 3)? + 8,
        };
        // Each length comes right after an object's header, which shows that the groups line up.
        let header = word(objects)?;
        let lines_up = [8, layout.bytes_length, layout.text_length] == [header; 3];
        (word(FREE_THREADED)? == 0 && lines_up).then_some(layout)
    }
}
