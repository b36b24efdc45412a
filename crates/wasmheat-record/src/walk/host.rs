//! The host's frames: how to step over them, and what they are called.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use wasmheat_core::raw::RawFrame;
use wasmheat_core::resolve::HostFunction;
use wasmheat_core::unwind::Rule;
use wasmheat_core::unwind::cfi::RuleReader;
use wasmheat_profile::internal::matches;
use wasmheat_symbols::demangle;

use super::epilogue;
use crate::target::HostBinary;

const MAX_CACHED: usize = 1 << 16;

/// Functions that only pass a call on from wasm to the host's own function.
const PLUMBING: [&str; 19] = [
    "*wasmtime::*",
    "*wasmtime_c_api*",
    "*wasmtime_environ::*",
    "*wasmtime_runtime::*",
    "*wiggle::*",
    "tracing::*",
    "<tracing::*",
    "__rust_try",
    "core::*",
    "<core::*",
    "std::*",
    "<std::*",
    "alloc::*",
    "<alloc::*",
    "<* as core::*",
    "ffi_*",
    "closure_fcn",
    "_CallPythonObject",
    "cffi_*",
];

/// A binary, and one of its own addresses. `None` in code that belongs to no binary.
pub type HostFrame<'a> = Option<(&'a HostBinary, u64)>;

/// A position in [`HostFrames::functions`], and what kind of function it is.
type Named = (u32, Kind);

/// The last is the best name for a whole call of the host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// It has no symbol, and is called after its binary.
    Unnamed,
    Plumbing,
    Ordinary,
}

#[derive(Default)]
pub struct HostFrames {
    pub functions: IndexSet<HostFunction>,
    reader: RuleReader,
    rules: HashMap<(u64, u64), Option<Rule>, RandomState>,
    names: HashMap<(u64, u64), Named, RandomState>,
}

impl HostFrames {
    /// Unless the code `was_interrupted` at `address`, that is the last byte of a call.
    pub fn rule(
        &mut self,
        binary: &HostBinary,
        address: u64,
        was_interrupted: bool,
    ) -> Option<Rule> {
        if self.rules.len() == MAX_CACHED {
            self.rules.clear();
        }
        let next = address.wrapping_add((!was_interrupted).into());
        // On aarch64, the convention is to keep frame pointers.
        let from_code = || {
            cfg!(target_arch = "x86_64")
                .then(|| epilogue::rule_at(binary, next, was_interrupted))?
        };
        let rule = self.rules.entry((binary.id, address));
        *rule.or_insert_with(|| self.reader.rule_at(binary, address).or_else(from_code))
    }

    /// Adds every frame of one call of the host. Both lists have the innermost first.
    pub fn add_all(&mut self, call: &[HostFrame<'_>], frames: &mut Vec<RawFrame>) {
        for frame in call {
            let (function, kind) = self.name(*frame);
            if kind != Kind::Unnamed || frames.last() != Some(&RawFrame::Host(function)) {
                frames.push(RawFrame::Host(function));
            }
        }
    }

    /// One frame for a whole call: the outermost function that is no plumbing, or else the outermost.
    pub fn collapse(&mut self, call: &[HostFrame<'_>]) -> RawFrame {
        let names = call.iter().map(|frame| self.name(*frame));
        match names.max_by_key(|(_, kind)| *kind) {
            Some((function, Kind::Plumbing | Kind::Ordinary)) => RawFrame::Host(function),
            _ => RawFrame::Exit,
        }
    }

    fn name(&mut self, frame: HostFrame<'_>) -> Named {
        if self.names.len() == MAX_CACHED {
            self.names.clear();
        }
        let key = frame.map_or((0, 0), |(binary, address)| (binary.id, address));
        *self.names.entry(key).or_insert_with(|| {
            let binary = frame
                .map_or("generated code", |(binary, _)| &binary.name)
                .to_owned();
            let symbol = frame.and_then(|(binary, address)| binary.symbol_at(address));
            let (name, kind) = match symbol.map(|it| demangle(&String::from_utf8_lossy(it))) {
                None => (
                    format!("[{}]", binary.trim_matches(['[', ']'])),
                    Kind::Unnamed,
                ),
                Some(name) if PLUMBING.iter().any(|it| matches(it, &name)) => {
                    (name, Kind::Plumbing)
                }
                Some(name) => (name, Kind::Ordinary),
            };
            (
                self.functions.insert_full(HostFunction { name, binary }).0 as u32,
                kind,
            )
        })
    }
}
