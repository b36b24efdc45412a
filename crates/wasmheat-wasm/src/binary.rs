//! A wasm file together with its index.

use std::ops::Range;
use std::sync::Arc;

use wasmparser::Parser;

use crate::error::Error;
use crate::index::{Index, Part};
use crate::module::CoreModule;
use crate::offset::FileOffset;

/// A module or component, indexed. Clones share the bytes and the index.
#[derive(Clone)]
pub struct Binary {
    bytes: Arc<Vec<u8>>,
    pub(crate) index: Arc<Index>,
    pub(crate) is_outline: bool,
}

impl Binary {
    /// See [`Index::parse`].
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Error> {
        Ok(Self {
            index: Arc::new(Index::parse(&bytes)?),
            bytes: Arc::new(bytes),
            is_outline: false,
        })
    }

    /// The file's content.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The file's content, for a reader that outlives this.
    pub fn shared_bytes(&self) -> Arc<Vec<u8>> {
        self.bytes.clone()
    }

    /// The core modules, in the order of the file.
    pub fn modules(&self) -> &[CoreModule] {
        &self.index.modules
    }

    /// The whole file, in order.
    pub fn parts(&self) -> &[Part] {
        &self.index.parts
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
        self.modules().len()
    }

    /// How many functions have a body, in all core modules together.
    pub fn function_count(&self) -> usize {
        self.modules()
            .iter()
            .map(|module| module.bodies.len())
            .sum()
    }

    /// The bytes of the core module that holds `offset`.
    pub fn module_range(&self, offset: FileOffset) -> Option<Range<FileOffset>> {
        Some(offsets(&self.module_at(offset)?.range))
    }

    /// The body of a function, given by its index with the imports counted.
    pub fn function_range(&self, module: usize, function: u32) -> Option<Range<FileOffset>> {
        self.modules().get(module)?.body(function).map(offsets)
    }

    /// The body of the function that holds `offset`.
    pub fn function_range_at(&self, offset: FileOffset) -> Option<Range<FileOffset>> {
        let (_, body) = self.module_at(offset)?.function_at(offset)?;
        Some(offsets(body))
    }

    /// Where the body of a function starts.
    pub fn function_start(&self, module: usize, function: u32) -> Option<FileOffset> {
        Some(self.function_range(module, function)?.start)
    }

    /// The core module that holds `offset`.
    pub fn module_at(&self, offset: FileOffset) -> Option<&CoreModule> {
        let (modules, offset) = (self.modules(), offset.index());
        let position = modules.partition_point(|module| module.range.end <= offset);
        modules
            .get(position)
            .filter(|module| module.range.contains(&offset))
    }

    /// The data of a core module's custom section.
    pub fn custom_section(&self, module: usize, name: &str) -> Option<&[u8]> {
        Some(&self.bytes[self.modules()[module].custom_section(name)?])
    }

    /// The data of the file's last section, if that is a custom one of this name.
    pub fn trailing_section(&self, name: &str) -> Option<&[u8]> {
        let section = match &self.index.parts[..] {
            [.., Part::Section(section), Part::ComponentEnd] => section,
            [Part::Module(_)] => self.modules()[0].sections.last()?,
            _ => return None,
        };
        (section.name.as_deref() == Some(name)).then(|| &self.bytes[section.data.clone()])
    }
}

pub(crate) fn build_id(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}

fn offsets(range: &Range<usize>) -> Range<FileOffset> {
    FileOffset(range.start as u32)..FileOffset(range.end as u32)
}
