use std::path::{Path, PathBuf};

use wasm_encoder::{CustomSection, Encode, RawSection, Section};
use wasmheat_symbols::{Frame, Symbolizer};
use wasmheat_wasm::{Binary, FileOffset};
use wasmparser::{Parser, Payload};

pub const EXAMPLE: &[u8] = include_bytes!("../../../../examples/raytrace.wasm");

pub fn real_program(name: &str) -> PathBuf {
    let default = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.cache/guests");
    let path = std::env::var_os("WASMHEAT_GUESTS")
        .map_or(default, PathBuf::from)
        .join(name);
    assert!(
        path.exists(),
        "{} is missing; run guests/build",
        path.display()
    );
    path
}

pub fn symbolizer(bytes: &[u8], path: Option<&Path>) -> Symbolizer {
    Symbolizer::new(Binary::parse(bytes.to_vec()).unwrap(), path)
}

/// Where the code section's content starts, and each instruction.
pub fn instructions(bytes: &[u8]) -> (u32, Vec<FileOffset>) {
    let (mut code, mut offsets) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(bytes) {
        match payload.unwrap() {
            Payload::CodeSectionStart { range, .. } => code = range.start as u32,
            Payload::CodeSectionEntry(body) => {
                let operators = body
                    .get_operators_reader()
                    .unwrap()
                    .into_iter_with_offsets();
                offsets.extend(operators.map(|operator| FileOffset(operator.unwrap().1 as u32)));
            }
            _ => {}
        }
    }
    (code, offsets)
}

pub fn all_frames(symbolizer: &mut Symbolizer, bytes: &[u8]) -> Vec<Vec<Frame>> {
    instructions(bytes)
        .1
        .into_iter()
        .map(|offset| symbolizer.frames(offset))
        .collect()
}

/// A copy of a module, with each section replaced by what `edit` makes of it. The name is that
/// of a custom section, or the id of another.
pub fn edited(bytes: &[u8], edit: impl Fn(&str, &[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    let mut module = wasm_encoder::Module::new();
    for payload in Parser::new(0).parse_all(bytes) {
        let payload = payload.unwrap();
        if let Payload::CustomSection(section) = &payload {
            if let Some(data) = edit(section.name(), section.data()) {
                module.section(&CustomSection {
                    name: section.name().into(),
                    data: data.into(),
                });
            }
        } else if let Some((id, range)) = payload.as_section()
            && let Some(data) = edit(&id.to_string(), &bytes[range])
        {
            module.section(&RawSection { id, data: &data });
        }
    }
    module.finish()
}

pub fn stripped(bytes: &[u8]) -> Vec<u8> {
    edited(bytes, |name, data| {
        name.parse::<u8>().is_ok().then(|| data.to_vec())
    })
}

/// Appends a custom section that holds `text` with its length.
pub fn with_section(mut bytes: Vec<u8>, name: &str, text: &str) -> Vec<u8> {
    let mut data = Vec::new();
    text.encode(&mut data);
    CustomSection {
        name: name.into(),
        data: data.into(),
    }
    .append_to(&mut bytes);
    bytes
}
