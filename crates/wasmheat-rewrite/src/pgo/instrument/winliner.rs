//! The two strategies that winliner has, with its names for globals and the import.

use std::collections::HashMap;

use wasm_encoder::{ExportKind, InstructionSink, ValType};

use super::Subject;
use crate::edit::editor::ModuleEditor;
use crate::edit::module::Module;
use crate::edit::renumber::renumber;
use crate::pgo::Error;
use crate::pgo::profile::three_global_names;

pub(super) const IMPORT: (&str, &str) = ("winliner", "add_indirect_call");

pub(super) fn three_globals(
    subject: &Subject<'_>,
    editor: &mut ModuleEditor<'_>,
) -> Result<(), Error> {
    let mut globals = HashMap::new();
    for site in subject.sites() {
        let indices = [ValType::I64, ValType::I32, ValType::I64].map(|ty| editor.add_global(ty, 0));
        for (name, index) in three_global_names(site).iter().zip(indices) {
            editor.add_export(name, ExportKind::Global, index);
        }
        globals.insert(site, indices);
    }
    probe_sites(subject, editor, |code, site, callee| {
        let [total, last, streak] = globals[&site];
        code.global_get(total)
            .i64_const(1)
            .i64_add()
            .global_set(total);
        code.global_get(streak).i64_const(0);
        code.global_get(last).local_get(callee).i32_eq().select();
        code.i64_const(1).i64_add().global_set(streak);
        code.local_get(callee).global_set(last);
    })
}

/// The probes call the index after the last function, until [`move_import_into_place`].
pub(super) fn host_calls(
    subject: &Subject<'_>,
    editor: &mut ModuleEditor<'_>,
) -> Result<(), Error> {
    let import = subject.module.function_count();
    let ty = editor.add_type(&[ValType::I32; 2], &[]);
    editor.add_function_import(IMPORT, ty);
    probe_sites(subject, editor, |code, site, callee| {
        code.local_get(callee).i32_const(site as i32).call(import);
    })
}

/// `wasm` is what [`host_calls`] made of `original`.
pub(super) fn move_import_into_place(wasm: &[u8], original: &Module<'_>) -> Result<Vec<u8>, Error> {
    let new_index = |function| match function {
        _ if function == original.function_count() => original.imported_functions,
        _ if function < original.imported_functions => function,
        _ => function.saturating_add(1),
    };
    renumber(wasm, &new_index, &new_index)
}

fn probe_sites(
    subject: &Subject<'_>,
    editor: &mut ModuleEditor<'_>,
    at_site: impl Fn(&mut InstructionSink<'_>, u32, u32) + Sync,
) -> Result<(), Error> {
    let bodies = subject.module.map_bodies(|function, body| {
        let has_sites = subject
            .survey
            .sites
            .range(function.range())
            .next()
            .is_some();
        (has_sites.then(|| subject.probe(body, |_, _| {}, &at_site))).transpose()
    })?;
    editor.set_bodies(bodies);
    Ok(())
}
