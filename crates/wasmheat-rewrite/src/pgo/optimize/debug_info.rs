//! Writing a changed module with symbols for its new code.

use std::collections::BTreeMap;

use wasm_encoder::Encode;
use wasmheat_symbols::{Origins, Symbolizer};
use wasmheat_wasm::Binary;

use super::program::Program;
use super::{Optimized, Optimizer};
use crate::Error;
use crate::edit::customs::{self, SOURCE_MAP_URL};
use crate::edit::indexed::Inner;
use crate::edit::output::Output;

pub(super) struct DebugInfo<'a> {
    options: &'a Optimizer,
    original: &'a [u8],
    /// Opened when it is first needed.
    symbolizer: Option<Symbolizer>,
}

impl<'a> DebugInfo<'a> {
    pub fn new(options: &'a Optimizer, original: &'a [u8]) -> Self {
        Self {
            options,
            original,
            symbolizer: None,
        }
    }

    pub fn symbolizer(&mut self) -> Result<&mut Symbolizer, Error> {
        Ok(match &mut self.symbolizer {
            Some(symbolizer) => symbolizer,
            empty => {
                let binary = Binary::parse(self.original.to_vec()).map_err(Error::unindexed)?;
                empty.insert(Symbolizer::new(binary, self.options.path.as_deref()))
            }
        })
    }

    /// Adds what it has had to drop, and a source map that is to be a file, to the report.
    pub fn write_module(
        &mut self,
        program: Program<'_, '_>,
        out: &mut Output<'_>,
        report: &mut Optimized,
    ) -> Result<(), Error> {
        let (mut draft, mut dropped) = (Output::default(), Default::default());
        let stale = [Inner::Locals, Inner::Labels];
        customs::write_module(program.editor, &mut draft, &stale, &mut dropped)?;
        let new = Binary::parse(draft.finish().bytes).map_err(Error::unindexed)?;
        out.push(new.bytes().to_vec());

        let symbolizer = self.symbolizer()?;
        let origins: BTreeMap<u32, &Origins> = (program
            .bodies
            .iter()
            .map(|(&index, it)| (index, &it.origins)))
        .collect();
        let carried = symbolizer.carry_over(program.input.module.position, &new, &origins);
        dropped.retain(|name: &String| !carried.replaces(name));
        report.dropped_sections.extend(dropped);
        report.warnings = symbolizer.faults();
        for (name, data) in carried.sections {
            out.push_custom(name, data);
        }
        if let Some(map) = carried.source_map {
            let url = match &self.options.source_map_url {
                Some(url) if map.was_a_file && report.source_map.is_none() => {
                    report.source_map = Some(map.json);
                    url.clone()
                }
                _ => map.data_url(),
            };
            let mut data = Vec::new();
            url.encode(&mut data);
            out.push_custom(SOURCE_MAP_URL, data);
        }
        Ok(())
    }
}
