//! The index of one core module.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

use wasmparser::{
    BinaryReader, ConstExpr, ElementItems, ElementKind, ExternalKind, FunctionBody, GlobalType,
    MemoryType, Operator, Payload, TableType, TypeRef,
};

use crate::error::Error;
use crate::limits::Usage;
use crate::offset::{CodeOffset, FileOffset};

/// What a core module declares, and where its parts lie. Ranges are offsets in the file.
#[derive(Default)]
pub struct CoreModule {
    /// Its position among the core modules of the file.
    pub position: usize,
    /// How many bodies the modules before it have.
    pub first_body: u32,
    /// The whole module.
    pub range: Range<usize>,
    /// In the order of the file.
    pub sections: Vec<Section>,
    /// The code section's content, from whose start DWARF counts its addresses.
    pub code: Range<usize>,
    /// The data section's content.
    pub data: Range<usize>,
    /// Each from its locals to its `end`.
    pub bodies: Vec<Range<usize>>,
    /// The functions that it imports.
    pub imports: Vec<Import>,
    /// Whether it imports anything else.
    pub has_other_imports: bool,
    /// How many of its tables are imported.
    pub imported_tables: u32,
    /// With the imported ones.
    pub tables: Vec<TableType>,
    /// With the imported ones.
    pub memories: Vec<MemoryType>,
    /// With the imported ones.
    pub globals: Vec<Global>,
    /// Whether it defines or imports an exception's tag.
    pub has_tags: bool,
    /// Its exports of every kind.
    pub exports: Vec<Export>,
    /// Its start function.
    pub start: Option<u32>,
    pub(crate) exports_a_table: bool,
    /// By function, the position of its first export.
    function_exports: HashMap<u32, usize>,
    /// By name, the position of the first such section.
    custom_sections: HashMap<String, usize>,
    first_instructions: OnceLock<Vec<FileOffset>>,
}

/// A section of a module or component.
pub struct Section {
    /// Its kind, which is 0 for a custom section.
    pub id: u8,
    /// `None` unless it is a custom section.
    pub name: Option<String>,
    /// All that follows its size.
    pub content: Range<usize>,
    /// The same, without the name of a custom section.
    pub data: Range<usize>,
}

/// An imported function.
pub struct Import {
    /// The name of the module that it is imported from.
    pub module: String,
    /// Its own name.
    pub name: String,
    pub(crate) type_index: u32,
    /// Whether an active element segment puts it in a table.
    pub(crate) in_table: bool,
}

/// A global, defined or imported.
pub struct Global {
    /// Its type.
    pub ty: GlobalType,
    /// Its first value, if that is a constant integer.
    pub initial: Option<u64>,
    /// `None` if the module defines it.
    pub import_name: Option<String>,
}

/// Something that a module exports.
pub struct Export {
    /// The name that it is exported as.
    pub name: String,
    /// What it is.
    pub kind: ExternalKind,
    /// Its index among those of its kind.
    pub index: u32,
}

impl Section {
    /// `None` if the payload does not start a section.
    pub(crate) fn of(payload: &Payload<'_>, usage: &mut Usage) -> Result<Option<Self>, Error> {
        let Some((id, content)) = payload.as_section() else {
            return Ok(None);
        };
        let (name, data_start) = match payload {
            Payload::CustomSection(custom) => (Some(custom.name()), custom.data_offset()),
            _ => (None, content.start),
        };
        usage.add_entry(name.map_or(0, str::len))?;
        Ok(Some(Self {
            id,
            name: name.map(str::to_owned),
            data: data_start..content.end,
            content,
        }))
    }
}

impl CoreModule {
    /// An empty module that starts at `offset`.
    pub(crate) fn after(previous: Option<&Self>, offset: usize) -> Self {
        Self {
            position: previous.map_or(0, |module| module.position + 1),
            first_body: previous.map_or(0, Self::end_of_bodies),
            range: offset..offset,
            code: offset..offset,
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, payload: Payload<'_>, usage: &mut Usage) -> Result<(), Error> {
        if let Some(section) = Section::of(&payload, usage)? {
            if let Some(name) = section.name.clone() {
                self.custom_sections
                    .entry(name)
                    .or_insert(self.sections.len());
            }
            self.sections.push(section);
        }
        match payload {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import?;
                    usage.add_entry(import.module.len() + import.name.len())?;
                    self.add_import(import);
                }
            }
            Payload::TableSection(tables) => {
                for table in tables {
                    usage.add_entry(0)?;
                    self.tables.push(table?.ty);
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories {
                    usage.add_entry(0)?;
                    self.memories.push(memory?);
                }
            }
            Payload::TagSection(tags) => self.has_tags |= tags.count() > 0,
            Payload::GlobalSection(globals) => {
                for global in globals {
                    let wasmparser::Global { ty, init_expr } = global?;
                    usage.add_entry(0)?;
                    self.globals.push(Global {
                        ty,
                        initial: constant(&init_expr),
                        import_name: None,
                    });
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let wasmparser::Export { name, kind, index } = export?;
                    usage.add_entry(name.len())?;
                    self.exports_a_table |= kind == ExternalKind::Table;
                    if kind == ExternalKind::Func {
                        self.function_exports
                            .entry(index)
                            .or_insert(self.exports.len());
                    }
                    self.exports.push(Export {
                        name: name.to_owned(),
                        kind,
                        index,
                    });
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(func),
            Payload::ElementSection(segments) => {
                for segment in segments {
                    self.add_elements(segment?)?;
                }
            }
            Payload::CodeSectionStart { range, .. } => self.code = range,
            Payload::CodeSectionEntry(body) => {
                usage.add_entry(0)?;
                self.bodies.push(body.range());
            }
            Payload::DataSection(segments) => self.data = segments.range(),
            _ => {}
        }
        Ok(())
    }

    fn add_import(&mut self, import: wasmparser::Import<'_>) {
        let name = import.name.to_owned();
        match import.ty {
            TypeRef::Func(type_index) | TypeRef::FuncExact(type_index) => {
                let module = import.module.to_owned();
                return self.imports.push(Import {
                    module,
                    name,
                    type_index,
                    in_table: false,
                });
            }
            TypeRef::Table(table) => {
                self.imported_tables += 1;
                self.tables.push(table);
            }
            TypeRef::Memory(memory) => self.memories.push(memory),
            TypeRef::Global(ty) => self.globals.push(Global {
                ty,
                initial: None,
                import_name: Some(name),
            }),
            TypeRef::Tag(_) => self.has_tags = true,
        }
        self.has_other_imports = true;
    }

    fn add_elements(&mut self, segment: wasmparser::Element<'_>) -> wasmparser::Result<()> {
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

    /// How many bodies it and the modules before it have.
    pub fn end_of_bodies(&self) -> u32 {
        self.first_body + self.bodies.len() as u32
    }

    /// The data of the first custom section of this name.
    pub fn custom_section(&self, name: &str) -> Option<Range<usize>> {
        Some(self.sections[*self.custom_sections.get(name)?].data.clone())
    }

    /// The first name under which a function is exported.
    pub fn export_name(&self, function: u32) -> Option<&str> {
        Some(&self.exports[*self.function_exports.get(&function)?].name)
    }

    /// Each function that is exported, with the first of its names, in no order.
    pub fn exported_functions(&self) -> impl Iterator<Item = (u32, &str)> {
        (self.function_exports.iter()).map(|(index, at)| (*index, self.exports[*at].name.as_str()))
    }

    /// The names under which globals are imported or exported, with their indices.
    pub fn linked_globals(&self) -> impl Iterator<Item = (u32, &str)> {
        let imported = (0..).zip(&self.globals);
        let imported = imported.filter_map(|(index, it)| Some((index, it.import_name.as_deref()?)));
        let exported = self
            .exports
            .iter()
            .filter(|it| it.kind == ExternalKind::Global);
        imported.chain(exported.map(|it| (it.index, it.name.as_str())))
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
pub fn constant(expression: &ConstExpr<'_>) -> Option<u64> {
    let mut operators = expression.get_operators_reader();
    match (operators.read().ok()?, operators.read().ok()?) {
        (Operator::I32Const { value }, Operator::End) => Some((value as u32).into()),
        (Operator::I64Const { value }, Operator::End) => Some(value as u64),
        _ => None,
    }
}

/// Opens the function body that lies at `body` in `file`.
pub fn read_body<'a>(file: &'a [u8], body: &Range<usize>) -> FunctionBody<'a> {
    FunctionBody::new(BinaryReader::new(&file[body.clone()], body.start))
}
