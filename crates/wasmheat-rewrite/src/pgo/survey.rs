//! A first pass over a file: it validates, numbers the indirect calls, and takes the fingerprint.

use std::collections::{BTreeMap, BTreeSet};

use wasmparser::Operator;

use crate::Error;
use crate::edit::body::Body;
use crate::edit::features;
use crate::edit::file::{ValidFile, check_output, fingerprint};
use crate::edit::module::Module;
use crate::edit::output::Output;

pub(super) struct Survey<'a> {
    pub binary: ValidFile<'a>,
    pub fingerprint: String,
    /// The number of each indirect call, by its offset in the file.
    pub sites: BTreeMap<usize, u32>,
    /// For each core module.
    pub changed_tables: Vec<BTreeSet<u32>>,
}

#[derive(Default)]
struct Findings {
    calls: Vec<usize>,
    tail_calls: Vec<usize>,
    changed_tables: BTreeSet<u32>,
}

impl<'a> Survey<'a> {
    pub fn of(wasm: &'a [u8]) -> Result<Self, Error> {
        let binary = ValidFile::parse(wasm)?;
        let (mut calls, mut tail_calls, mut changed_tables) = (Vec::new(), Vec::new(), Vec::new());
        for module in &binary.modules {
            let mut tables = BTreeSet::new();
            for findings in module.map_bodies(|_, body| scan(body))? {
                calls.extend(findings.calls);
                tail_calls.extend(findings.tail_calls);
                tables.extend(findings.changed_tables);
            }
            changed_tables.push(tables);
        }
        Ok(Self {
            fingerprint: fingerprint(wasm, binary.modules.iter().map(|module| &**module)),
            // Winliner numbers no tail calls, so they come last.
            sites: calls.into_iter().chain(tail_calls).zip(0..).collect(),
            changed_tables,
            binary,
        })
    }

    /// How many bodies the file has.
    pub fn body_count(&self) -> u32 {
        self.binary
            .modules
            .last()
            .map_or(0, |module| module.end_of_bodies())
    }

    /// Replaces each core module by what `pass` writes for it, and validates the result.
    pub fn rewrite<'s>(
        &'s self,
        pass: impl FnMut(&'s Module<'a>, &mut Output<'s>) -> Result<(), Error>,
    ) -> Result<Vec<u8>, Error> {
        let wasm = self.binary.rewrite(pass)?.bytes;
        check_output(&wasm, features::common())?;
        Ok(wasm)
    }
}

fn scan(body: &mut Body<'_>) -> wasmparser::Result<Findings> {
    let mut findings = Findings::default();
    while !body.operators.eof() {
        let (operator, offset) = body.operators.read_with_offset()?;
        body.validator.op(offset, &operator)?;
        match operator {
            Operator::CallIndirect { .. } => findings.calls.push(offset),
            Operator::ReturnCallIndirect { .. } => findings.tail_calls.push(offset),
            Operator::TableSet { table }
            | Operator::TableGrow { table }
            | Operator::TableFill { table }
            | Operator::TableInit { table, .. }
            | Operator::TableCopy {
                dst_table: table, ..
            } => _ = findings.changed_tables.insert(table),
            _ => {}
        }
        body.pass_plain_instructions()?;
    }
    body.operators.finish()?;
    Ok(findings)
}
