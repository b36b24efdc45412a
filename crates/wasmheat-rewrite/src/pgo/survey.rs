//! A first pass over a file: it validates, numbers the indirect calls, and takes the fingerprint.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use wasmparser::{FuncValidatorAllocations, Operator, Validator};
use xxhash_rust::xxh3::Xxh3;

use super::Error;
use super::outline::Outline;
use crate::body::{Body, Function};
use crate::module::Module;
use crate::{Rewritten, binary, features};

pub(super) struct Survey {
    /// A hash of the core modules without their custom sections, so stripping keeps it.
    pub fingerprint: String,
    pub site_count: u32,
    pub function_count: u32,
    /// The number of each indirect call, by its offset in the file.
    pub sites: BTreeMap<usize, u32>,
    pub modules: Vec<SurveyedModule>,
}

pub(super) struct SurveyedModule {
    /// Its position among the core modules of the file.
    pub index: usize,
    /// How many bodies the modules before it have.
    pub first_function: u32,
    pub changed_tables: BTreeSet<u32>,
}

#[derive(Default)]
struct Findings {
    calls: Vec<usize>,
    tail_calls: Vec<usize>,
    changed_tables: Vec<u32>,
}

impl Survey {
    pub fn of(wasm: &[u8]) -> Result<Self, Error> {
        let (mut hash, mut function_count) = (Xxh3::new(), 0);
        let (mut calls, mut tail_calls, mut modules) = (Vec::new(), Vec::new(), Vec::new());
        binary::rewrite(wasm, |module| {
            for section in Outline::of(&module)?.sections {
                if section.custom.is_none() {
                    hash.update(&[section.id]);
                    hash.update(&(section.content.len() as u64).to_le_bytes());
                    hash.update(section.content);
                }
            }
            let mut surveyed = SurveyedModule {
                index: modules.len(),
                first_function: function_count,
                changed_tables: BTreeSet::new(),
            };
            function_count += module.functions.len() as u32;
            let all: Vec<_> = module.functions.par_iter().map(scan).collect();
            for findings in all {
                let findings = findings?;
                calls.extend(findings.calls);
                tail_calls.extend(findings.tail_calls);
                surveyed.changed_tables.extend(findings.changed_tables);
            }
            modules.push(surveyed);
            Ok(Rewritten::default())
        })?;
        // Winliner numbers no tail calls, so they come last.
        let sites: BTreeMap<_, _> = calls.into_iter().chain(tail_calls).zip(0..).collect();
        Ok(Self {
            fingerprint: format!("{:032x}", hash.digest128()),
            site_count: sites.len() as u32,
            function_count,
            sites,
            modules,
        })
    }

    /// Replaces each core module by what `pass` makes of it, and validates the result.
    pub fn rewrite(
        &self,
        wasm: &[u8],
        mut pass: impl FnMut(&Module<'_>, &SurveyedModule) -> Result<Vec<u8>, Error>,
    ) -> Result<Vec<u8>, Error> {
        let (mut next, mut failure) = (0, None);
        let rewritten = binary::rewrite(wasm, |module| {
            let mut out = Rewritten::default();
            match pass(&module, &self.modules[next]) {
                Ok(bytes) => out.bytes = bytes,
                Err(error) => drop(failure.get_or_insert(error)),
            }
            next += 1;
            Ok(out)
        })?;
        failure.map_or(Ok(()), Err)?;
        (Validator::new_with_features(features::supported()).validate_all(&rewritten.bytes))
            .map_err(|cause| Error::Output(cause.to_string()))?;
        Ok(rewritten.bytes)
    }
}

/// Opens a function for reading, as often as is needed.
pub(super) fn open<'a>((function, body): &Function<'a>) -> Result<Body<'a>, crate::Error> {
    let function = wasmparser::FuncToValidate {
        resources: function.resources.clone(),
        ..*function
    };
    Body::open(
        (function, body.clone()),
        FuncValidatorAllocations::default(),
    )
}

fn scan(function: &Function<'_>) -> Result<Findings, crate::Error> {
    let mut body = open(function)?;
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
            } => findings.changed_tables.push(table),
            _ => {}
        }
    }
    body.operators.finish()?;
    Ok(findings)
}
