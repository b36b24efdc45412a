//! Where the core modules of a file lie, and what lies around them.

use std::ops::Range;

use wasmparser::{BinaryReader, Encoding, Parser, Payload};

use crate::error::Error;
use crate::limits::{self, Usage};
use crate::module::{CoreModule, Section};

/// The index of a module or component.
#[derive(Default)]
pub struct Index {
    /// In the order of the file, which is also how Wasmtime numbers them.
    pub modules: Vec<CoreModule>,
    /// The whole file, in order.
    pub parts: Vec<Part>,
}

/// A stretch of a file.
pub enum Part {
    /// The core module at this position.
    Module(usize),
    /// The header of a component.
    ComponentStart(Range<usize>),
    /// A section of a component that holds neither a module nor a component.
    Section(Section),
    /// The end of the component that started last.
    ComponentEnd,
}

impl Index {
    /// Indexes a binary file that is within the limits. Nothing is validated, and function bodies
    /// are not read.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        limits::FILE_BYTES.check(file.len())?;
        let (mut index, mut usage) = (Self::default(), Usage::default());
        let (mut nested_files, mut depth) = (0, 0);
        let mut open_module: Option<CoreModule> = None;
        for payload in Parser::new(0).parse_all(file) {
            match (payload?, &mut open_module) {
                (
                    Payload::Version {
                        encoding, range, ..
                    },
                    _,
                ) => {
                    nested_files += 1;
                    limits::NESTED_FILES.check(nested_files)?;
                    if encoding == Encoding::Module {
                        open_module = Some(CoreModule::after(index.modules.last(), range.start));
                    } else {
                        depth += 1;
                        limits::COMPONENT_DEPTH.check(depth)?;
                        index.parts.push(Part::ComponentStart(range));
                    }
                }
                (Payload::End(end), Some(module)) => {
                    module.range.end = end;
                    index.parts.push(Part::Module(module.position));
                    index.modules.extend(open_module.take());
                }
                (payload, Some(module)) => module.add(payload, &mut usage)?,
                (Payload::End(_), None) => {
                    depth -= 1;
                    index.parts.push(Part::ComponentEnd);
                }
                (Payload::ModuleSection { .. } | Payload::ComponentSection { .. }, None) => {}
                (payload, None) => {
                    if let Payload::ComponentTypeSection(types) = &payload {
                        let range = types.range();
                        limits::check_type_depth(BinaryReader::new(
                            &file[range.clone()],
                            range.start,
                        ))?;
                    }
                    index
                        .parts
                        .extend(Section::of(&payload, &mut usage)?.map(Part::Section));
                }
            }
        }
        Ok(index)
    }
}
