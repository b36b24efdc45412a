//! One core module: what a pass needs to know of it, and how it is written out again.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use rayon::prelude::*;
use wasm_encoder::{
    BranchHint, BranchHints, ConstExpr, Encode, GlobalType, MemoryType, Section, SectionId, ValType,
};
use wasmparser::{BinaryReader, ExternalKind, FuncValidatorAllocations, Payload, TypeRef};

use crate::body::{Body, Function, NewBody};
use crate::{Error, Rewritten};

/// The order in which sections must come.
const ORDER: [SectionId; 13] = {
    use SectionId::*;
    [
        Type, Import, Function, Table, Memory, Tag, Global, Export, Start, Element, DataCount,
        Code, Data,
    ]
};

/// Custom sections are left out, but for the names: most others point at code that has moved.
pub(crate) struct Module<'a> {
    pub file: &'a [u8],
    pub range: Range<usize>,
    pub functions: Vec<Function<'a>>,
    pub imported_functions: u32,
    pub exported_functions: HashSet<u32>,
    pub memories: Vec<wasmparser::MemoryType>,
    pub globals: Vec<Global<'a>>,
    pub start: Option<u32>,
    header: Range<usize>,
    sections: BTreeMap<u8, Range<usize>>,
    names: Option<Range<usize>>,
    type_count: u32,
    function_count: u32,
    /// For each section, how many entries are appended to it and their bytes.
    additions: BTreeMap<u8, (u32, Vec<u8>)>,
    new_bodies: Vec<NewBody>,
    appended_bodies: Vec<NewBody>,
}

pub(crate) struct Global<'a> {
    pub ty: wasmparser::GlobalType,
    /// `None` if it is imported.
    pub initial: Option<wasmparser::ConstExpr<'a>>,
}

impl<'a> Module<'a> {
    pub fn new(file: &'a [u8], header: Range<usize>) -> Self {
        Self {
            file,
            range: header.clone(),
            functions: Vec::new(),
            imported_functions: 0,
            exported_functions: HashSet::new(),
            memories: Vec::new(),
            globals: Vec::new(),
            start: None,
            header,
            sections: BTreeMap::new(),
            names: None,
            type_count: 0,
            function_count: 0,
            additions: BTreeMap::new(),
            new_bodies: Vec::new(),
            appended_bodies: Vec::new(),
        }
    }

    pub fn add_section(&mut self, payload: &Payload<'a>) -> Result<(), Error> {
        match payload {
            Payload::TypeSection(groups) => {
                for group in groups.clone() {
                    self.type_count += group?.types().len() as u32;
                }
            }
            Payload::ImportSection(imports) => {
                for import in imports.clone().into_imports() {
                    match import?.ty {
                        TypeRef::Func(_) | TypeRef::FuncExact(_) => self.imported_functions += 1,
                        TypeRef::Memory(memory) => self.memories.push(memory),
                        TypeRef::Global(ty) => self.globals.push(Global { ty, initial: None }),
                        _ => {}
                    }
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories.clone() {
                    self.memories.push(memory?);
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals.clone() {
                    let wasmparser::Global { ty, init_expr } = global?;
                    let initial = Some(init_expr);
                    self.globals.push(Global { ty, initial });
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports.clone() {
                    let export = export?;
                    self.exported_functions
                        .extend((export.kind == ExternalKind::Func).then_some(export.index));
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(*func),
            Payload::CustomSection(section) if section.name() == "name" => {
                self.names = Some(section.range())
            }
            _ => {}
        }
        self.sections.extend(payload.as_section());
        Ok(())
    }

    pub fn ending_at(mut self, end: usize) -> Self {
        self.range.end = end;
        self.function_count = self.imported_functions + self.functions.len() as u32;
        self
    }

    pub fn append_memory(&mut self, memory: MemoryType) -> u32 {
        let earlier = self.append(SectionId::Memory, |bytes| memory.encode(bytes));
        self.memories.len() as u32 + earlier
    }

    /// Appends a mutable 64-bit global. Returns its index.
    pub fn append_global(&mut self, initial: u64) -> u32 {
        let ty = GlobalType {
            val_type: ValType::I64,
            mutable: true,
            shared: false,
        };
        let earlier = self.append(SectionId::Global, |bytes| {
            ty.encode(bytes);
            ConstExpr::i64_const(initial as i64).encode(bytes);
        });
        self.globals.len() as u32 + earlier
    }

    /// Appends a function. Returns its index.
    pub fn append_function(
        &mut self,
        parameters: &[ValType],
        results: &[ValType],
        body: wasm_encoder::Function,
    ) -> u32 {
        const FUNCTION_TYPE: u8 = 0x60;
        let ty = self.type_count
            + self.append(SectionId::Type, |bytes| {
                bytes.push(FUNCTION_TYPE);
                parameters.encode(bytes);
                results.encode(bytes);
            });
        let function = self.declare_function(ty);
        self.define_function(function, body.into());
        function
    }

    /// Appends a function whose body comes later. Returns its index.
    pub fn declare_function(&mut self, ty: u32) -> u32 {
        self.appended_bodies.push(NewBody::default());
        self.function_count + self.append(SectionId::Function, |bytes| ty.encode(bytes))
    }

    pub fn define_function(&mut self, function: u32, body: NewBody) {
        self.appended_bodies[(function - self.function_count) as usize] = body;
    }

    /// Returns how many entries had been appended before.
    fn append(&mut self, section: SectionId, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let (count, bytes) = self.additions.entry(section.into()).or_default();
        write(bytes);
        *count += 1;
        *count - 1
    }

    /// Rewrites every function, in parallel. `edit` gives the validator back for its allocations.
    pub fn rewrite_functions(
        &mut self,
        edit: impl Fn(Body<'a>) -> Result<(NewBody, FuncValidatorAllocations), Error> + Sync,
    ) -> Result<(), Error> {
        let functions = std::mem::take(&mut self.functions).into_par_iter();
        let bodies = functions.map_init(
            FuncValidatorAllocations::default,
            |allocations, function| {
                let body;
                (body, *allocations) = edit(Body::open(function, std::mem::take(allocations))?)?;
                Ok(body)
            },
        );
        // Gathered first, so that it is always the first of several errors that is reported.
        self.new_bodies = bodies
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<_, Error>>()?;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Rewritten, Error> {
        self.new_bodies.append(&mut self.appended_bodies);
        let mut out = Rewritten::default();
        out.bytes.extend_from_slice(&self.file[self.header.clone()]);
        for id in ORDER {
            let original = self
                .sections
                .get(&id.into())
                .map(|range| &self.file[range.clone()]);
            let nothing = (0, Vec::new());
            let (added, addition) = self.additions.get(&id.into()).unwrap_or(&nothing);
            let mut content = Rewritten::default();
            match (id, original) {
                (SectionId::Start, _) if self.start.is_some() => self
                    .start
                    .iter()
                    .for_each(|start| start.encode(&mut content.bytes)),
                (SectionId::Code, _) => {
                    self.write_branch_hints(&mut out);
                    content.bytes.reserve(
                        self.new_bodies
                            .iter()
                            .map(|body| body.code.bytes.len() + 5)
                            .sum::<usize>()
                            + 5,
                    );
                    self.new_bodies.len().encode(&mut content.bytes);
                    self.new_bodies
                        .iter()
                        .for_each(|body| content.append_sized(&body.code));
                }
                (_, None) if *added == 0 => continue,
                (_, Some(original)) if *added == 0 => {
                    out.append_raw_section(id, original);
                    continue;
                }
                (_, original) => {
                    let original = original.unwrap_or(&[0]);
                    let mut reader = BinaryReader::new(original, 0);
                    (reader.read_var_u32()? + added).encode(&mut content.bytes);
                    content
                        .bytes
                        .extend_from_slice(&original[reader.current_position()..]);
                }
            }
            content.bytes.extend_from_slice(addition);
            out.append_section(id, &content);
        }
        if let Some(names) = self.names {
            out.append_raw_section(SectionId::Custom, &self.file[names]);
        }
        Ok(out)
    }

    fn write_branch_hints(&self, out: &mut Rewritten) {
        let mut hints = BranchHints::new();
        for (function, body) in (self.imported_functions..).zip(&self.new_bodies) {
            if body.unlikely.is_empty() {
                continue;
            }
            let unlikely = |offset: &u32| BranchHint {
                branch_func_offset: *offset,
                branch_hint_value: 0,
            };
            hints.function_hints(function, body.unlikely.iter().map(unlikely));
        }
        if !hints.is_empty() {
            hints.append_to(&mut out.bytes);
        }
    }
}
