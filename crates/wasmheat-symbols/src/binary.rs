use std::ops::Range;
use std::sync::Arc;

use wasmparser::{Encoding, Parser, Payload};

use crate::Error;
use crate::line_breaks::{self, LineBreaks};
use crate::module::{CoreModule, Usage};

const MAX_MODULES: usize = 4000;
const MAX_NESTING: usize = 100;

/// A position in a wasm file, counted from the file's first byte even inside a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileOffset(pub u32);

impl FileOffset {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A module or component, indexed. Clones share the bytes and the index.
///
/// Core modules are numbered in the order of the file, which is also how Wasmtime numbers them.
#[derive(Clone)]
pub struct Binary {
    pub(crate) bytes: Arc<Vec<u8>>,
    pub(crate) modules: Arc<[CoreModule]>,
    pub(crate) line_breaks: Arc<LineBreaks>,
}

impl Binary {
    /// Indexes a binary module or component. Function bodies are neither read nor validated.
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Error> {
        if u32::try_from(bytes.len()).is_err() {
            return Err(Error::TooLarge("4 GiB"));
        }
        let (mut modules, mut open) = (Vec::new(), None);
        let (mut nesting, mut usage) = (0, Usage::default());
        let mut line_breaks = LineBreaks::default();
        for payload in Parser::new(0).parse_all(&bytes) {
            match payload.map_err(Error::malformed)? {
                Payload::Version {
                    encoding, range, ..
                } => {
                    nesting += 1;
                    if nesting > MAX_NESTING {
                        return Err(Error::TooLarge("100 levels of nested components"));
                    }
                    if encoding == Encoding::Module {
                        open = Some(CoreModule::starting_at(range.start));
                    }
                }
                Payload::End(end) => {
                    nesting -= 1;
                    if let Some(mut module) = open.take() {
                        module.range.end = end;
                        modules.push(module);
                    }
                    if modules.len() > MAX_MODULES {
                        return Err(Error::TooLarge("4,000 core modules"));
                    }
                }
                Payload::CustomSection(section) if section.name() == line_breaks::SECTION => {
                    line_breaks = LineBreaks::read(section.data());
                }
                payload => {
                    if let Some(module) = &mut open {
                        module.index(payload, &mut usage)?;
                    }
                }
            }
        }
        Ok(Self {
            bytes: Arc::new(bytes),
            modules: modules.into(),
            line_breaks: Arc::new(line_breaks),
        })
    }

    /// The file's content.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether this is a component rather than a core module.
    pub fn is_component(&self) -> bool {
        Parser::is_component(&self.bytes)
    }

    /// Identifies the file's content.
    ///
    /// It is a hash and not the `build_id` section, which survives tools that move the code.
    pub fn build_id(&self) -> String {
        build_id(&self.bytes)
    }

    /// How many core modules the file holds.
    pub fn module_count(&self) -> usize {
        self.modules.len()
    }

    /// How many functions have a body, in all core modules together.
    pub fn function_count(&self) -> usize {
        self.modules.iter().map(|module| module.bodies.len()).sum()
    }

    /// The bytes of the core module that holds `offset`.
    pub fn module_range(&self, offset: FileOffset) -> Option<Range<FileOffset>> {
        Some(offsets(&self.modules[self.module_at(offset)?].range))
    }

    /// A core module, given by its position in the file.
    pub fn module_bytes(&self, module: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.modules.get(module)?.range.clone()])
    }

    /// The body of a function, given by its index with the imports counted.
    pub fn function_range(&self, module: usize, function: u32) -> Option<Range<FileOffset>> {
        self.modules.get(module)?.body(function).map(offsets)
    }

    /// The body of the function that holds `offset`.
    pub fn function_range_at(&self, offset: FileOffset) -> Option<Range<FileOffset>> {
        let (_, body) = self.modules[self.module_at(offset)?].function_at(offset)?;
        Some(offsets(body))
    }

    /// How many functions the core module that holds `offset` imports.
    pub fn imported_functions(&self, offset: FileOffset) -> u32 {
        (self.module_at(offset)).map_or(0, |module| self.modules[module].imports.len() as u32)
    }

    /// Where the body of a function starts.
    pub fn function_start(&self, module: usize, function: u32) -> Option<FileOffset> {
        Some(self.function_range(module, function)?.start)
    }

    pub(crate) fn module_at(&self, offset: FileOffset) -> Option<usize> {
        let offset = offset.index();
        let position = (self.modules).partition_point(|module| module.range.end <= offset);
        let module = self.modules.get(position)?;
        module.range.contains(&offset).then_some(position)
    }

    /// The content of a core module's custom section.
    pub(crate) fn custom_section(&self, module: usize, name: &str) -> Option<&[u8]> {
        let range = self.modules[module].custom_sections.get(name)?;
        Some(&self.bytes[range.clone()])
    }
}

pub(crate) fn build_id(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}

fn offsets(range: &Range<usize>) -> Range<FileOffset> {
    FileOffset(range.start as u32)..FileOffset(range.end as u32)
}
