//! The bytes of a file that lie in no function's body.

use wasm_encoder::{ComponentSectionId, Encode};
use wasmheat_profile::size::Part;
use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::{Binary, CoreModule, Part as FilePart, Section};
use wasmparser::{BinaryReader, DataSectionReader};

const HEADER_BYTES: usize = 8;
const CODE_SECTION: u8 = 10;
const DATA_SECTION: u8 = 11;
/// By their ids. The first is that of a custom section.
const CORE_SECTIONS: [&str; 14] = [
    "",
    "types",
    "imports",
    "function types",
    "tables",
    "memories",
    "globals",
    "exports",
    "start",
    "elements",
    "code",
    "data",
    "data count",
    "tags",
];
const COMPONENT_SECTIONS: [&str; 13] = [
    "",
    "modules",
    "core instances",
    "core types",
    "components",
    "instances",
    "aliases",
    "types",
    "canonical functions",
    "start",
    "imports",
    "exports",
    "values",
];

/// Some bytes: what they are for, their name, and how many they are.
type Row = (Part, String, usize);

/// A section's id and length count as its own.
pub(super) fn outside_bodies(binary: &Binary, symbolizer: &mut Symbolizer) -> Vec<Row> {
    let (mut rows, mut position) = (Vec::new(), 0);
    let mut up_to = |end: usize| end - std::mem::replace(&mut position, end);
    let headers = |bytes| (Part::Structure, "headers".to_owned(), bytes);
    for part in binary.parts() {
        match part {
            FilePart::ComponentStart(header) => rows.push(headers(up_to(header.end))),
            FilePart::ComponentEnd => {}
            FilePart::Section(section) => {
                let kind = COMPONENT_SECTIONS.get(usize::from(section.id));
                let name = format!("component {}", kind.unwrap_or(&"section"));
                rows.push(row(section, name, up_to(section.content.end)));
            }
            FilePart::Module(module) => {
                let module = &binary.modules()[*module];
                rows.push(headers(up_to(module.range.start + HEADER_BYTES)));
                let segments = named_segments(binary, module, symbolizer);
                for section in &module.sections {
                    add_section(
                        &mut rows,
                        &segments,
                        module,
                        section,
                        up_to(section.content.end),
                    );
                }
            }
        }
    }
    rows
}

fn add_section(
    rows: &mut Vec<Row>,
    segments: &[(String, usize)],
    module: &CoreModule,
    section: &Section,
    mut bytes: usize,
) {
    match section.id {
        CODE_SECTION if section.content == module.code => {
            let bodies = module.bodies.iter().map(|body| body.len()).sum::<usize>();
            rows.push((
                Part::Code,
                "lengths of functions".to_owned(),
                bytes - bodies,
            ));
        }
        DATA_SECTION if section.content == module.data => {
            for (name, length) in segments {
                rows.push((Part::Data, format!("data {name}"), *length));
                bytes -= length;
            }
            rows.push((Part::Data, "unnamed data".to_owned(), bytes));
        }
        id => {
            let name = CORE_SECTIONS.get(usize::from(id)).unwrap_or(&"section");
            rows.push(row(section, (*name).to_owned(), bytes));
        }
    }
}

/// `name` is for a section that is not a custom one.
fn row(section: &Section, name: String, bytes: usize) -> Row {
    let Some(custom) = section.name.as_deref() else {
        return (Part::Structure, name, bytes);
    };
    let part = match custom {
        "name" | "component-name" => Part::Names,
        _ if custom.starts_with(".debug_") => Part::Dwarf,
        _ => Part::Custom,
    };
    (part, format!("section {custom}"), bytes)
}

/// With their lengths, up to the first segment that cannot be read.
fn named_segments(
    binary: &Binary,
    module: &CoreModule,
    symbolizer: &mut Symbolizer,
) -> Vec<(String, usize)> {
    let reader = BinaryReader::new(&binary.bytes()[module.data.clone()], module.data.start);
    let segments = DataSectionReader::new(reader).into_iter().flatten();
    let segments = (0..).zip(segments.map_while(Result::ok));
    (segments.filter_map(|(index, it)| {
        Some((
            symbolizer.data_name(module.position, index)?,
            it.range.len(),
        ))
    }))
    .collect()
}

/// The file without any custom section.
pub(super) fn stripped(binary: &Binary) -> Vec<u8> {
    let file = binary.bytes();
    let push = |out: &mut Vec<u8>, id: u8, content: &[u8]| {
        if id != 0 {
            out.push(id);
            content.encode(out);
        }
    };
    // The components that have started and not ended.
    let mut open: Vec<Vec<u8>> = Vec::new();
    for part in binary.parts() {
        let (id, finished) = match part {
            FilePart::ComponentStart(header) => {
                open.push(file[header.clone()].to_vec());
                continue;
            }
            FilePart::Section(section) => (section.id, file[section.content.clone()].to_vec()),
            FilePart::ComponentEnd => (
                ComponentSectionId::Component as u8,
                open.pop().unwrap_or_default(),
            ),
            FilePart::Module(module) => {
                let module = &binary.modules()[*module];
                let mut bytes = file[module.range.start..][..HEADER_BYTES].to_vec();
                for section in &module.sections {
                    push(&mut bytes, section.id, &file[section.content.clone()]);
                }
                (ComponentSectionId::CoreModule as u8, bytes)
            }
        };
        match open.last_mut() {
            Some(component) => push(component, id, &finished),
            None => return finished,
        }
    }
    unreachable!("a file ends with its outermost module or component")
}
