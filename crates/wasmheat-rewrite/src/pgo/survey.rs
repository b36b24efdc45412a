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
    pub modules: Vec<Findings>,
}

/// What a core module or one of its bodies has.
#[derive(Default)]
pub(super) struct Findings {
    calls: Vec<usize>,
    tail_calls: Vec<usize>,
    pub changed_tables: BTreeSet<u32>,
    /// Those whose first branch is a `br_table` in a loop.
    pub functions_with_switches: Vec<u32>,
    pub has_legacy_exceptions: bool,
}

impl Findings {
    fn and(mut self, other: Self) -> Self {
        self.calls.extend(other.calls);
        self.tail_calls.extend(other.tail_calls);
        self.changed_tables.extend(other.changed_tables);
        (self.functions_with_switches).extend(other.functions_with_switches);
        self.has_legacy_exceptions |= other.has_legacy_exceptions;
        self
    }
}

impl<'a> Survey<'a> {
    pub fn of(wasm: &'a [u8]) -> Result<Self, Error> {
        let binary = ValidFile::parse_with(wasm, features::of_browsers())?;
        let mut modules = Vec::new();
        for module in &binary.modules {
            let bodies = module.map_bodies(|function, body| scan(function.index(), body))?;
            modules.push(bodies.into_iter().fold(Findings::default(), Findings::and));
        }
        let calls = modules.iter().flat_map(|module| &module.calls);
        let tail_calls = modules.iter().flat_map(|module| &module.tail_calls);
        Ok(Self {
            fingerprint: fingerprint(wasm, binary.modules.iter().map(|module| &**module)),
            // Winliner numbers no tail calls, so they come last.
            sites: calls.chain(tail_calls).copied().zip(0..).collect(),
            modules,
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
        check_output(&wasm, features::of_browsers())?;
        Ok(wasm)
    }
}

fn scan(function: u32, body: &mut Body<'_>) -> wasmparser::Result<Findings> {
    let (mut findings, mut is_in_loop, mut has_branched) = (Findings::default(), false, false);
    while !body.operators.eof() {
        let (operator, offset) = body.operators.read_with_offset()?;
        body.validator.op(offset, &operator)?;
        match operator {
            Operator::Loop { .. } => is_in_loop = true,
            Operator::BrTable { .. } if is_in_loop && !has_branched => {
                findings.functions_with_switches = vec![function];
            }
            Operator::If { .. } | Operator::BrIf { .. } => has_branched = true,
            Operator::Try { .. } => findings.has_legacy_exceptions = true,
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
