//! A trap's backtrace, in terms of the original modules.

use std::fmt::Write;

use wasmheat_core::raw::{LabelSets, RawProfile};
use wasmheat_core::resolve::{Options, resolve};
use wasmheat_profile::{FrameKind, printable};
use wasmtime::WasmBacktrace;

use super::profiler::Profiler;
use crate::unwind::backtrace;

impl Profiler {
    /// Writes a backtrace with demangled names, inlined functions, files and lines, innermost first.
    ///
    /// Wasmtime's own text has the offsets and the functions of the code that ran, which is not the
    /// original if it has probes. Get the backtrace with `error.downcast_ref::<WasmBacktrace>()`.
    pub fn describe_backtrace(&self, backtrace: &WasmBacktrace) -> String {
        let Some(first) = backtrace.frames().first() else {
            return String::new();
        };
        let engine = first.module().engine();
        let frames = backtrace::frames(backtrace, engine, &self.guests().read(), usize::MAX);
        let mut raw = RawProfile::default();
        raw.add_stack(&frames, [1, 1]);
        let options = Options {
            host_time: true,
            ..Options::default()
        };
        let profile = resolve(
            &raw.into(),
            &self.guests().copy(),
            &LabelSets::default(),
            &options,
        );

        let mut text = String::new();
        let stacks = profile.samples().map(|sample| sample.stack);
        for (number, id) in stacks
            .flat_map(|it| profile.stack_locations(it))
            .enumerate()
        {
            let location = profile.location(id);
            for frame in Vec::from_iter(profile.frames(location)).into_iter().rev() {
                let _ = write!(text, "{number:>3}: {}", printable(&frame.function.name));
                let _ = match frame.kind {
                    FrameKind::Marker => writeln!(text),
                    FrameKind::Inlined => writeln!(text, " (inlined)"),
                    _ => writeln!(text, " ({:#x})", location.address),
                };
                if !frame.function.file.is_empty() {
                    let numbers = [frame.line.line, frame.line.column].into_iter();
                    let numbers = numbers.take_while(|it| *it != 0).map(|it| format!(":{it}"));
                    let file = printable(&frame.function.file);
                    let _ = writeln!(text, "       at {file}{}", String::from_iter(numbers));
                }
            }
        }
        text
    }
}
