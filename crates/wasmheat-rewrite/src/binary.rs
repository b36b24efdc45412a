//! Finding the core modules of a file, and putting the rewritten ones back.

use wasm_encoder::ComponentSectionId;
use wasmparser::{Encoding, Parser, Payload, ValidPayload, Validator};

use crate::module::Module;
use crate::{Error, Rewritten, features};

/// Validates `wasm` and replaces each of its core modules, in the order of the file, by what `pass`
/// makes of it. The pass must validate the function bodies.
pub(crate) fn rewrite(
    wasm: &[u8],
    pass: impl FnMut(Module<'_>) -> Result<Rewritten, Error>,
) -> Result<Rewritten, Error> {
    if u32::try_from(wasm.len()).is_err() {
        return Err(Error::Unsupported("more than 4 GiB"));
    }
    walk(wasm, pass).map_err(|error| features::explain(wasm, error))
}

fn walk(
    wasm: &[u8],
    mut pass: impl FnMut(Module<'_>) -> Result<Rewritten, Error>,
) -> Result<Rewritten, Error> {
    let mut validator = Validator::new_with_features(features::supported());
    let mut open_components: Vec<Rewritten> = Vec::new();
    let mut open_module = None;
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload?;
        let validated = validator.payload(&payload)?;
        let (id, finished) = match (payload, &mut open_module) {
            (
                Payload::Version {
                    encoding, range, ..
                },
                _,
            ) => {
                match encoding {
                    Encoding::Module => open_module = Some(Module::new(wasm, range)),
                    Encoding::Component => open_components.push(Rewritten {
                        bytes: wasm[range].to_vec(),
                        ..Rewritten::default()
                    }),
                }
                continue;
            }
            (Payload::End(end), _) => match open_module.take() {
                Some(module) => (ComponentSectionId::CoreModule, pass(module.ending_at(end))?),
                None => (
                    ComponentSectionId::Component,
                    open_components.pop().unwrap_or_default(),
                ),
            },
            (payload, Some(module)) => {
                match validated {
                    ValidPayload::Func(function, body) => module.functions.push((function, body)),
                    _ => module.add_section(&payload)?,
                }
                continue;
            }
            (Payload::ModuleSection { .. } | Payload::ComponentSection { .. }, None) => continue,
            (payload, None) => {
                if let Some(((id, range), component)) =
                    payload.as_section().zip(open_components.last_mut())
                {
                    component.append_raw_section(id, &wasm[range]);
                }
                continue;
            }
        };
        match open_components.last_mut() {
            Some(parent) => parent.append_section(id, &finished),
            None => return Ok(finished),
        }
    }
    unreachable!("the parser gives an error or the end of the outermost item")
}
