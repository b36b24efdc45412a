//! The index of one core module.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

use wasmparser::{
    BinaryReader, ConstExpr, ElementItems, ElementKind, ExternalKind, FunctionBody, Operator,
    Payload, TypeRef, ValType,
};

use crate::{Error, FileOffset};

/// Wasmtime takes a million of each kind.
const MAX_ENTRIES: usize = 4_000_000;
/// Imports can share one long name.
const MAX_NAME_BYTES: usize = 256 << 20;

/// A position in a core module's code section, which is how DWARF gives addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CodeOffset(pub u64);

/// What the indexes of one file hold so far. An entry is many times as large there as in the file.
#[derive(Default)]
pub(crate) struct Usage {
    entries: usize,
    name_bytes: usize,
}

impl Usage {
    fn add(&mut self, name_bytes: usize) -> Result<(), Error> {
        self.entries += 1;
        self.name_bytes += name_bytes;
        if self.entries > MAX_ENTRIES {
            return Err(Error::TooLarge(
                "4 million functions, imports, exports, globals and custom sections",
            ));
        }
        if self.name_bytes > MAX_NAME_BYTES {
            return Err(Error::TooLarge(
                "256 MiB of names of imports, exports and sections",
            ));
        }
        Ok(())
    }
}

/// An imported function.
pub(crate) struct Import {
    pub module: String,
    pub name: String,
    pub type_index: u32,
    /// Whether an active element segment puts it in a table.
    pub in_table: bool,
}

/// Where the parts of a core module lie. Ranges are offsets in the file.
#[derive(Default)]
pub(crate) struct CoreModule {
    pub range: Range<usize>,
    /// The code section's content, from whose start DWARF counts its addresses.
    pub code: Range<usize>,
    /// Each from its locals to its `end`.
    pub bodies: Vec<Range<usize>>,
    first_instructions: OnceLock<Vec<FileOffset>>,
    pub imports: Vec<Import>,
    pub export_names: HashMap<u32, String>,
    /// The names under which globals are imported or exported, and their indices.
    pub linked_globals: Vec<(String, u32)>,
    /// The type of each global, and its first value if that is a constant integer.
    pub globals: Vec<(ValType, Option<u64>)>,
    /// The data section's content.
    pub data: Range<usize>,
    pub custom_sections: HashMap<String, Range<usize>>,
    /// Whether it has a memory that other threads can change.
    pub has_shared_memory: bool,
    /// Whether code outside the module can put functions in one of its tables.
    pub shares_a_table: bool,
}

impl CoreModule {
    pub fn starting_at(offset: usize) -> Self {
        Self {
            range: offset..offset,
            code: offset..offset,
            ..Self::default()
        }
    }

    pub fn index(&mut self, payload: Payload<'_>, usage: &mut Usage) -> Result<(), Error> {
        match payload {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import.map_err(Error::malformed)?;
                    usage.add(import.module.len() + import.name.len())?;
                    self.index_import(import);
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export.map_err(Error::malformed)?;
                    usage.add(export.name.len())?;
                    self.shares_a_table |= export.kind == ExternalKind::Table;
                    if export.kind == ExternalKind::Func {
                        let entry = self.export_names.entry(export.index);
                        entry.or_insert_with(|| export.name.to_owned());
                    } else if export.kind == ExternalKind::Global {
                        (self.linked_globals).push((export.name.to_owned(), export.index));
                    }
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals {
                    let global = global.map_err(Error::malformed)?;
                    usage.add(0)?;
                    (self.globals).push((global.ty.content_type, constant(&global.init_expr)));
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories {
                    self.has_shared_memory |= memory.map_err(Error::malformed)?.shared;
                }
            }
            Payload::DataSection(segments) => self.data = segments.range(),
            Payload::ElementSection(segments) => {
                for segment in segments {
                    (segment.and_then(|it| self.index_elements(it))).map_err(Error::malformed)?;
                }
            }
            Payload::CodeSectionStart { range, .. } => self.code = range,
            Payload::CodeSectionEntry(body) => {
                usage.add(0)?;
                self.bodies.push(body.range());
            }
            Payload::CustomSection(section) => {
                usage.add(section.name().len())?;
                let start = section.data_offset();
                let entry = self.custom_sections.entry(section.name().to_owned());
                entry.or_insert(start..start + section.data().len());
            }
            _ => {}
        }
        Ok(())
    }

    fn index_import(&mut self, import: wasmparser::Import<'_>) {
        match import.ty {
            TypeRef::Func(type_index) | TypeRef::FuncExact(type_index) => {
                self.imports.push(Import {
                    module: import.module.to_owned(),
                    name: import.name.to_owned(),
                    type_index,
                    in_table: false,
                });
            }
            TypeRef::Table(_) => self.shares_a_table = true,
            TypeRef::Memory(memory) => self.has_shared_memory |= memory.shared,
            TypeRef::Global(ty) => {
                (self.linked_globals).push((import.name.to_owned(), self.globals.len() as u32));
                self.globals.push((ty.content_type, None));
            }
            _ => {}
        }
    }

    fn index_elements(&mut self, segment: wasmparser::Element<'_>) -> wasmparser::Result<()> {
        if !matches!(segment.kind, ElementKind::Active { .. }) {
            return Ok(());
        }
        let mut note = |function: u32| {
            if let Some(import) = self.imports.get_mut(function as usize) {
                import.in_table = true;
            }
        };
        match segment.items {
            ElementItems::Functions(functions) => {
                for function in functions {
                    note(function?);
                }
            }
            ElementItems::Expressions(_, expressions) => {
                for expression in expressions {
                    let first = expression?.get_operators_reader().read()?;
                    if let Operator::RefFunc { function_index } = first {
                        note(function_index);
                    }
                }
            }
        }
        Ok(())
    }

    /// The body of a function, given by its index with the imports counted.
    pub fn body(&self, function: u32) -> Option<&Range<usize>> {
        let defined = (function as usize).checked_sub(self.imports.len())?;
        self.bodies.get(defined)
    }

    /// The function whose body holds `offset`, and that body.
    pub fn function_at(&self, offset: FileOffset) -> Option<(u32, &Range<usize>)> {
        let offset = offset.index();
        let defined = self.bodies.partition_point(|body| body.end <= offset);
        let body = self.bodies.get(defined)?;
        let function = (self.imports.len() + defined) as u32;
        body.contains(&offset).then_some((function, body))
    }

    /// Where DWARF may say that a function starts: from its size to its first instruction.
    pub fn entry_range(&self, file: &[u8], body: &Range<usize>) -> RangeInclusive<CodeOffset> {
        const MAX_SIZE_BYTES: usize = 5;
        let in_code = |offset: usize| CodeOffset(offset.saturating_sub(self.code.start) as u64);
        let before = self
            .bodies
            .partition_point(|other| other.end < body.end)
            .checked_sub(1);
        let size = before.map_or(body.start - MAX_SIZE_BYTES, |before| {
            self.bodies[before].end
        });
        in_code(size)..=in_code(self.first_instruction(file, body).index())
    }

    /// Where the declarations of locals end in one of its bodies. They can be long, so each body's
    /// are read once.
    pub fn first_instruction(&self, file: &[u8], body: &Range<usize>) -> FileOffset {
        let find = |body: &Range<usize>| {
            let operators = read_body(file, body).get_binary_reader_for_operators();
            FileOffset(operators.map_or(body.start, |reader| reader.original_position()) as u32)
        };
        let all = (self.first_instructions).get_or_init(|| self.bodies.iter().map(find).collect());
        all[self.bodies.partition_point(|other| other.end < body.end)]
    }
}

/// The value of an expression that is one integer.
pub(crate) fn constant(expression: &ConstExpr<'_>) -> Option<u64> {
    let mut operators = expression.get_operators_reader();
    match (operators.read().ok()?, operators.read().ok()?) {
        (Operator::I32Const { value }, Operator::End) => Some((value as u32).into()),
        (Operator::I64Const { value }, Operator::End) => Some(value as u64),
        _ => None,
    }
}

/// Opens the function body that lies at `body` in `file`.
pub(crate) fn read_body<'a>(file: &'a [u8], body: &Range<usize>) -> FunctionBody<'a> {
    FunctionBody::new(BinaryReader::new(&file[body.clone()], body.start))
}
