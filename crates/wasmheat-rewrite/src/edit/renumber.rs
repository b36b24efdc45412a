//! Giving the functions of a core module other indices.

use std::convert::Infallible;

use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{CustomSection, Module};
use wasmparser::{CustomSectionReader, Parser};

use crate::Error;
use crate::edit::indexed::{self, BRANCH_HINTS, NAMES};

/// Each function's name goes to its `new_index`, and each mention of it leads to its `new_target`.
/// Their order stays. Branch hints are dropped, as instructions change in size.
pub(crate) fn renumber(
    wasm: &[u8],
    new_index: &dyn Fn(u32) -> u32,
    new_target: &dyn Fn(u32) -> u32,
) -> Result<Vec<u8>, Error> {
    let (mut module, mut renumbering) = (
        Module::new(),
        Renumbering {
            new_index,
            new_target,
        },
    );
    (renumbering.parse_core_module(&mut module, Parser::new(0), wasm))
        .map_err(|cause| Error::Output(cause.to_string()))?;
    Ok(module.finish())
}

struct Renumbering<'a> {
    new_index: &'a dyn Fn(u32) -> u32,
    new_target: &'a dyn Fn(u32) -> u32,
}

impl Reencode for Renumbering<'_> {
    type Error = Infallible;

    fn function_index(&mut self, function: u32) -> Result<u32, reencode::Error> {
        Ok((self.new_target)(function))
    }

    fn parse_custom_section(
        &mut self,
        module: &mut Module,
        section: CustomSectionReader<'_>,
    ) -> Result<(), reencode::Error> {
        let data = match section.name() {
            NAMES => indexed::revise_names(section.data(), self.new_index, &|_, _| false),
            BRANCH_HINTS => None,
            _ => Some(section.data().to_vec()),
        };
        if let Some(data) = data {
            let (name, data) = (section.name().into(), data.into());
            module.section(&CustomSection { name, data });
        }
        Ok(())
    }
}
