//! The sections of one valid core module, and the sizes of its index spaces.

use wasmparser::{BinaryReaderError, Element, Export, Parser, Payload, TypeRef};

use crate::module::Module;

#[derive(Default)]
pub(super) struct Outline<'a> {
    pub header: &'a [u8],
    pub sections: Vec<Section<'a>>,
    pub types: u32,
    pub globals: u32,
    pub tags: u32,
    pub imported_tables: u32,
    pub exports: Vec<Export<'a>>,
    pub elements: Vec<Element<'a>>,
}

pub(super) struct Section<'a> {
    pub id: u8,
    pub content: &'a [u8],
    /// A custom section's name, and what follows it.
    pub custom: Option<(&'a str, &'a [u8])>,
}

impl<'a> Outline<'a> {
    pub fn of(module: &Module<'a>) -> Result<Self, BinaryReaderError> {
        let mut outline = Self::default();
        let parser = Parser::new(module.range.start as u64);
        for payload in parser.parse_all(&module.file[module.range.clone()]) {
            let payload = payload?;
            let section = payload.as_section();
            let mut custom = None;
            match payload {
                Payload::Version { range, .. } => outline.header = &module.file[range],
                Payload::TypeSection(groups) => {
                    for group in groups {
                        outline.types += group?.types().len() as u32;
                    }
                }
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        match import?.ty {
                            TypeRef::Global(_) => outline.globals += 1,
                            TypeRef::Table(_) => outline.imported_tables += 1,
                            TypeRef::Tag(_) => outline.tags += 1,
                            _ => {}
                        }
                    }
                }
                Payload::GlobalSection(globals) => outline.globals += globals.count(),
                Payload::TagSection(tags) => outline.tags += tags.count(),
                Payload::ExportSection(exports) => {
                    outline.exports = exports.into_iter().collect::<Result<_, _>>()?;
                }
                Payload::ElementSection(elements) => {
                    outline.elements = elements.into_iter().collect::<Result<_, _>>()?;
                }
                Payload::CustomSection(section) => custom = Some((section.name(), section.data())),
                _ => {}
            }
            outline.sections.extend(section.map(|(id, range)| Section {
                id,
                content: &module.file[range],
                custom,
            }));
        }
        Ok(outline)
    }

    pub fn custom_section(&self, name: &str) -> Option<&'a [u8]> {
        let mut customs = self.sections.iter().filter_map(|section| section.custom);
        customs.find_map(|(found, data)| (found == name).then_some(data))
    }
}
