//! Which of the interpreter's C functions a Python stack shows.

use std::collections::HashMap;

use wasmheat_wasm::{Binary, FileOffset};

use super::locate::EVALUATOR;
use crate::languages::Symbols;

/// Functions whose names have one of these only pass a call on.
const PLUMBING: [&str; 12] = [
    "_Call",
    "ectorcall",
    "_FastCall",
    "MakeTpCall",
    "TrampolineCall",
    "_PyEval_Vector",
    "PyEval_EvalCode",
    "PyEval_EvalFrame",
    "cfunction_call",
    "do_call_core",
    "type_call",
    "slot_tp_",
];
/// With the C API, these are how the interpreter carries out a line's own operations.
const OPERATIONS: [&str; 7] = [
    "_dealloc",
    "iter_next",
    "_iternext",
    "_richcompare",
    "_subscript",
    "gen_send",
    "_locals",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The interpreter's loop, which Python frames take the place of.
    Evaluator,
    /// It is never shown.
    Plumbing,
    /// If the loop has called it, it and all beneath it are the Python line's own time.
    Operation,
    /// A function that Python code can call, or part of one.
    Other,
}

pub(super) struct Natives {
    binary: Binary,
    module: usize,
    roles: HashMap<u32, Role>,
}

impl Natives {
    pub fn of(symbols: &mut dyn Symbols, module: usize) -> Self {
        let functions = symbols.functions(module, &|name| role(name) != Role::Other);
        Self {
            binary: symbols.binary().clone(),
            module,
            roles: functions
                .into_iter()
                .map(|it| (it.index, role(&it.name)))
                .collect(),
        }
    }

    /// Without the loop's name, C frames cannot be put between Python's.
    pub fn knows_the_evaluator(&self) -> bool {
        self.roles.values().any(|role| *role == Role::Evaluator)
    }

    pub fn role_at(&self, offset: FileOffset) -> Role {
        let function = self.binary.modules()[self.module].function_at(offset);
        let role = function.and_then(|(index, _)| self.roles.get(&index));
        role.copied().unwrap_or(Role::Other)
    }
}

fn role(name: &str) -> Role {
    let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    match name {
        EVALUATOR => Role::Evaluator,
        _ if has_any(&PLUMBING) => Role::Plumbing,
        _ if name.starts_with("Py") || name.starts_with("_Py") || has_any(&OPERATIONS) => {
            Role::Operation
        }
        _ => Role::Other,
    }
}
