//! Finding the core modules of a file, and putting the rewritten ones back.

use wasm_encoder::ComponentSectionId;
use wasmheat_wasm::{Index, Part};
use wasmparser::{Encoding, Parser, Payload, Validator};

use super::module::Module;
use super::output::{Output, Rewritten};
use super::{features, limits};
use crate::Error;

/// A file that is valid, apart from its function bodies. Those are left to a pass.
pub(crate) struct ValidFile<'a> {
    /// In the order of the file.
    pub modules: Vec<Module<'a>>,
    wasm: &'a [u8],
    parts: Vec<Part>,
}

impl<'a> ValidFile<'a> {
    pub fn parse(wasm: &'a [u8]) -> Result<Self, Error> {
        let Index { modules, parts } = Index::parse(wasm).map_err(Error::unindexed)?;
        let modules = modules
            .into_iter()
            .map(|index| Module::new(wasm, index))
            .collect();
        let mut file = Self {
            modules,
            wasm,
            parts,
        };
        file.validate()
            .map_err(|cause| features::explain(wasm, cause))?;
        Ok(file)
    }

    fn validate(&mut self) -> wasmparser::Result<()> {
        let mut validator = Validator::new_with_features(features::supported());
        let (mut modules, mut open_module) = (self.modules.iter_mut(), None);
        for payload in Parser::new(0).parse_all(self.wasm) {
            let payload = payload?;
            let validated = validator.payload(&payload)?;
            match (&payload, &mut open_module) {
                (
                    Payload::Version {
                        encoding: Encoding::Module,
                        ..
                    },
                    _,
                ) => open_module = modules.next(),
                (Payload::End(_), _) => open_module = None,
                (_, Some(module)) => module.add(&payload, validated)?,
                (_, None) => {}
            }
        }
        Ok(())
    }

    /// The file with each core module replaced by what `pass` writes for it.
    pub fn rewrite<'s>(
        &'s self,
        mut pass: impl FnMut(&'s Module<'a>, &mut Output<'s>) -> Result<(), Error>,
    ) -> Result<Rewritten, Error> {
        let mut out = Output::default();
        // The section that holds each open component. The outermost is in none.
        let mut components = Vec::new();
        for part in &self.parts {
            let is_nested = !components.is_empty();
            match part {
                Part::Module(position) => {
                    let section = is_nested.then(|| out.open(ComponentSectionId::CoreModule));
                    let start = out.len();
                    pass(&self.modules[*position], &mut out)?;
                    limits::MODULE_BYTES.check_output("a module", out.len() - start)?;
                    section.into_iter().for_each(|section| out.close(section));
                }
                Part::ComponentStart(header) => {
                    components.push(is_nested.then(|| out.open(ComponentSectionId::Component)));
                    out.push(&self.wasm[header.clone()]);
                }
                Part::Section(section) => {
                    out.push_section(section.id, &self.wasm[section.content.clone()])
                }
                Part::ComponentEnd => {
                    let section = components.pop().flatten();
                    section.into_iter().for_each(|section| out.close(section));
                }
            }
            limits::FILE_BYTES.check_output("the file", out.len())?;
        }
        Ok(out.finish())
    }
}
