//! Finding the core modules of a file, and putting the rewritten ones back.

use wasm_encoder::ComponentSectionId;
use wasmparser::{Encoding, Parser, Payload, Validator};

use crate::module::Module;
use crate::output::Output;
use crate::{Error, Rewritten, features, limits};

/// A file that is valid, apart from its function bodies. Those are left to a pass.
pub(crate) struct Binary<'a> {
    /// In the order of the file.
    pub modules: Vec<Module<'a>>,
    parts: Vec<Part<'a>>,
}

enum Part<'a> {
    /// By its position.
    Module(usize),
    /// With its header.
    ComponentStart(&'a [u8]),
    /// One of a component's that holds no module.
    Section(u8, &'a [u8]),
    ComponentEnd,
}

impl<'a> Binary<'a> {
    pub fn parse(wasm: &'a [u8]) -> Result<Self, Error> {
        limits::check_limits(wasm)?;
        Self::validate(wasm).map_err(|cause| features::explain(wasm, cause))
    }

    fn validate(wasm: &'a [u8]) -> wasmparser::Result<Self> {
        let mut validator = Validator::new_with_features(features::supported());
        let (mut modules, mut parts) = (Vec::new(), Vec::new());
        let mut open_module: Option<Module<'a>> = None;
        for payload in Parser::new(0).parse_all(wasm) {
            let payload = payload?;
            let validated = validator.payload(&payload)?;
            if let Some(module) = &mut open_module {
                module.add(&payload, validated)?;
                if let Payload::End(_) = payload {
                    parts.push(Part::Module(modules.len()));
                    modules.extend(open_module.take());
                }
                continue;
            }
            match payload {
                Payload::Version {
                    encoding, range, ..
                } => match encoding {
                    Encoding::Module => {
                        open_module = Some(Module::new(wasm, range, modules.last()))
                    }
                    Encoding::Component => parts.push(Part::ComponentStart(&wasm[range])),
                },
                Payload::End(_) => parts.push(Part::ComponentEnd),
                Payload::ModuleSection { .. } | Payload::ComponentSection { .. } => {}
                _ => parts.extend(
                    (payload.as_section()).map(|(id, range)| Part::Section(id, &wasm[range])),
                ),
            }
        }
        Ok(Self { modules, parts })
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
            match *part {
                Part::Module(position) => {
                    let section = is_nested.then(|| out.open(ComponentSectionId::CoreModule));
                    let start = out.len();
                    pass(&self.modules[position], &mut out)?;
                    limits::MODULE_BYTES.check_output("a module", out.len() - start)?;
                    section.into_iter().for_each(|section| out.close(section));
                }
                Part::ComponentStart(header) => {
                    components.push(is_nested.then(|| out.open(ComponentSectionId::Component)));
                    out.push(header);
                }
                Part::Section(id, content) => out.push_section(id, content),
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
