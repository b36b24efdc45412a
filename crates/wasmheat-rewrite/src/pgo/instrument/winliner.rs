//! The two strategies that winliner has, with its names for globals and the import.

use std::collections::HashMap;

use rayon::prelude::*;
use wasm_encoder::{ExportKind, InstructionSink, ValType};

use super::Subject;
use crate::pgo::Error;
use crate::pgo::edition::Edition;
use crate::pgo::profile::three_global_names;

pub(super) const IMPORT: (&str, &str) = ("winliner", "add_indirect_call");

pub(super) fn three_globals(subject: &Subject<'_>, edition: &mut Edition<'_>) -> Result<(), Error> {
    let mut globals = HashMap::new();
    for site in subject.sites() {
        let indices = [ValType::I64, ValType::I32, ValType::I64].map(|ty| edition.add_counter(ty));
        for (name, index) in three_global_names(site).iter().zip(indices) {
            edition.add_export(name, ExportKind::Global, index);
        }
        globals.insert(site, indices);
    }
    probe_sites(subject, edition, |code, site, callee| {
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

/// `import` stands for the index that the import will have.
pub(super) fn host_calls(
    subject: &Subject<'_>,
    edition: &mut Edition<'_>,
    import: u32,
) -> Result<(), Error> {
    let ty = edition.add_type(&[ValType::I32; 2], &[]);
    edition.add_function_import(IMPORT.0, IMPORT.1, ty);
    probe_sites(subject, edition, |code, site, callee| {
        code.local_get(callee).i32_const(site as i32).call(import);
    })
}

fn probe_sites(
    subject: &Subject<'_>,
    edition: &mut Edition<'_>,
    at_site: impl Fn(&mut InstructionSink<'_>, u32, u32) + Sync,
) -> Result<(), Error> {
    let functions = subject.module.functions.par_iter();
    let bodies: Vec<_> = functions
        .filter(|(_, body)| subject.survey.sites.range(body.range()).next().is_some())
        .map(|function| {
            (
                function.0.index,
                subject.probe(function, |_, _| {}, &at_site),
            )
        })
        .collect();
    for (index, code) in bodies {
        edition.set_body(index, code?);
    }
    Ok(())
}
