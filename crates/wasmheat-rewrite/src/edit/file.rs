//! Finding the core modules of a file, and putting the rewritten ones back.

use wasm_encoder::ComponentSectionId;
use wasmheat_wasm::{CoreModule, Index, Part};
use wasmparser::{Encoding, Parser, Payload, Validator, WasmFeatures};
use xxhash_rust::xxh3::Xxh3;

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
        Self::parse_with(wasm, features::common())
    }

    pub fn parse_with(wasm: &'a [u8], taken: WasmFeatures) -> Result<Self, Error> {
        let Index { modules, parts } = Index::parse(wasm).map_err(Error::unindexed)?;
        let modules = modules
            .into_iter()
            .map(|index| Module::new(wasm, index, taken))
            .collect();
        let mut file = Self {
            modules,
            wasm,
            parts,
        };
        file.validate(taken)
            .map_err(|cause| features::explain(wasm, taken, cause))?;
        Ok(file)
    }

    fn validate(&mut self, taken: WasmFeatures) -> wasmparser::Result<()> {
        let mut validator = Validator::new_with_features(taken);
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

/// Validates the whole of a file that a pass has made.
pub(crate) fn check_output(wasm: &[u8], taken: WasmFeatures) -> Result<(), Error> {
    let validate = || {
        for module in ValidFile::parse_with(wasm, taken)?.modules {
            module.map_bodies(|_, body| body.pass_all_instructions())?;
        }
        Ok(())
    };
    validate().map_err(|error| match error {
        Error::Invalid(cause) => Error::Output(cause),
        error => error,
    })
}

/// A hash of a file's core modules without their custom sections, so stripping keeps it.
pub fn fingerprint<'m>(file: &[u8], modules: impl IntoIterator<Item = &'m CoreModule>) -> String {
    let mut hash = Xxh3::new();
    for module in modules {
        for section in module.sections.iter().filter(|it| it.name.is_none()) {
            let content = &file[section.content.clone()];
            hash.update(&[section.id]);
            hash.update(&(content.len() as u64).to_le_bytes());
            hash.update(content);
        }
    }
    format!("{:032x}", hash.digest128())
}
