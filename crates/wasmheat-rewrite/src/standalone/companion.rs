//! The probe memory of a module that may have only one memory, in an instance of its own.
//!
//! The heap's blocks do not fit in globals. So the module carries a second module, its companion,
//! and calls that through a table that it exports. The JavaScript module fills the table in. Until
//! then the table holds functions that do nothing.

use std::collections::HashMap;

use wasm_encoder::ValType::{self, I32, I64};
use wasm_encoder::{ExportKind, Function};

use super::abi::COMPANION;
use super::runtime::{Exports, Runtime};
use crate::edit::editor::ModuleEditor;
use crate::edit::link::assemble;

/// The companion's exports in their order, with their parameters and results.
const FUNCTIONS: [(&str, &[ValType], &[ValType]); 10] = [
    ("find_edge", &[I32; 3], &[I32]),
    ("dump", &[I32], &[I64]),
    ("allocated", &[I32, I64, I64, I64, I64, I64], &[I64]),
    ("freed", &[I32, I64, I64], &[I64]),
    ("grown", &[I32, I64, I64, I64], &[I64]),
    ("deepened", &[I32, I64, I64], &[I64]),
    ("tripped", &[I32, I64, I64], &[I64]),
    ("constructed", &[I32, I64, I64, I64], &[I64]),
    ("enter", &[I32; 3], &[I32]),
    ("raise", &[I32], &[]),
];

/// Returns the companion, and the module's own functions that lead to it.
pub(super) fn append(editor: &mut ModuleEditor<'_>, runtime: &Runtime) -> (Vec<u8>, Exports) {
    let idle = FUNCTIONS.map(|(_, parameters, results)| {
        let mut body = Function::new(results.iter().map(|ty| (1, *ty)));
        for result in 0..results.len() {
            body.instructions()
                .local_get((parameters.len() + result) as u32);
        }
        body.instructions().end();
        editor.add_function(parameters, results, body)
    });
    let table = editor.add_table(&idle);
    editor.add_export(COMPANION, ExportKind::Table, table);

    let mut stubs = HashMap::new();
    for (position, (name, parameters, results)) in (0..).zip(FUNCTIONS) {
        let mut body = Function::new([]);
        let code = &mut body.instructions();
        for parameter in 0..parameters.len() as u32 {
            code.local_get(parameter);
        }
        let ty = editor.add_type(parameters, results);
        code.i32_const(position).call_indirect(table, ty).end();
        stubs.insert(
            name.to_owned(),
            editor.add_function(parameters, results, body),
        );
    }

    let (minimum, maximum) = runtime.pages;
    let mut text = format!("(memory {minimum} {maximum}) {}", runtime.text);
    for (address, bytes) in &runtime.data {
        let escaped = String::from_iter(bytes.iter().map(|byte| format!("\\{byte:02x}")));
        text += &format!("(data (i32.const {address}) \"{escaped}\")");
    }
    (assemble(&text), stubs)
}
