//! Every question that a symbolizer answers.

use std::ops::Range;

use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::{Binary, FileOffset};

use crate::reached;

pub fn bodies(binary: &Binary) -> Vec<Range<FileOffset>> {
    let functions =
        (0..binary.module_count().min(4)).flat_map(|at| (0..64).map(move |it| (at, it)));
    let ranges = functions.filter_map(|(module, function)| binary.function_range(module, function));
    ranges.collect()
}

/// Up to `count` offsets, spread over the code.
pub fn offsets(binary: &Binary, count: usize) -> Vec<FileOffset> {
    let bodies = bodies(binary);
    let code = bodies.first().zip(bodies.last());
    let code = code.map_or(0..0, |(first, last)| first.start.0..last.end.0 + 1);
    let step = code.len().div_ceil(count).max(1);
    code.step_by(step).map(FileOffset).collect()
}

pub fn exercise(binary: &Binary, symbolizer: &mut Symbolizer) {
    for offset in offsets(binary, 48) {
        let frames = symbolizer.frames(offset);
        assert!(frames.iter().all(|frame| !frame.name.is_empty()));
        if frames.len() > 1 {
            reached("an inlined frame");
        } else if frames.iter().any(|frame| frame.line != 0) {
            reached("a line");
        }
        symbolizer.line_key(offset);
        if let Some(frame) = frames.first() {
            symbolizer.embedded_source(offset, &frame.file);
        }
        binary.host_callee(offset);
        binary.is_import_shim(offset);
    }
    for module in 0..binary.module_count().min(4) {
        binary.custom_section(module, "name");
        symbolizer.functions(module, &|_| true);
        symbolizer.inlined_calls(module, &|_| true);
        symbolizer.stack_pointer(module);
    }
    symbolizer.language();
    symbolizer.warnings();
}
