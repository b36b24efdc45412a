//! Changing a core module: replacing some bodies, and appending entries to its sections.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use wasm_encoder::{
    BlockType, ConstExpr, Encode, EntityType, ExportKind, GlobalType, MemoryType, RefType,
    SectionId, TableType, ValType,
};
use wasmparser::BinaryReader;

use super::bytes::unsigned_size;
use super::indexed::{self, BRANCH_HINTS, Hints, NAMES};
use super::limits;
use super::module::Module;
use super::offsets::Stretch;
use super::output::Output;
use crate::Error;

const HEADER_BYTES: usize = 8;
/// The order in which sections must come.
const ORDER: [SectionId; 13] = {
    use SectionId::*;
    [
        Type, Import, Function, Table, Memory, Tag, Global, Export, Start, Element, DataCount,
        Code, Data,
    ]
};

/// A function's locals and instructions.
#[derive(Clone, Default)]
pub(crate) struct NewBody {
    pub bytes: Vec<u8>,
    /// With the parameters. It may be 0 for a body that is known to have few.
    pub locals: usize,
    pub stretches: Vec<Stretch>,
    pub hints: Hints,
}

pub(crate) struct ModuleEditor<'a> {
    pub module: &'a Module<'a>,
    pub start: Option<u32>,
    /// For each section, how many entries are appended to it and their bytes.
    additions: BTreeMap<u8, (u32, Vec<u8>)>,
    added_types: HashMap<(Vec<ValType>, Vec<ValType>), u32>,
    /// For each function with a body, the new ones too. `None` keeps the original.
    bodies: Vec<Option<NewBody>>,
    /// New branch hints for functions that keep their bodies.
    hints: HashMap<u32, Hints>,
}

impl From<wasm_encoder::Function> for NewBody {
    fn from(function: wasm_encoder::Function) -> Self {
        Self {
            bytes: function.into_raw_body(),
            ..Self::default()
        }
    }
}

impl<'a> ModuleEditor<'a> {
    pub fn new(module: &'a Module<'a>) -> Self {
        Self {
            module,
            start: module.start,
            additions: BTreeMap::new(),
            added_types: HashMap::new(),
            bodies: module.functions.iter().map(|_| None).collect(),
            hints: HashMap::new(),
        }
    }

    pub fn add_type(&mut self, parameters: &[ValType], results: &[ValType]) -> u32 {
        const FUNCTION_TYPE: u8 = 0x60;
        let key = (parameters.to_vec(), results.to_vec());
        if let Some(&index) = self.added_types.get(&key) {
            return index;
        }
        let index = self.module.types.len() as u32
            + self.append(SectionId::Type, |bytes| {
                bytes.push(FUNCTION_TYPE);
                parameters.encode(bytes);
                results.encode(bytes);
            });
        self.added_types.insert(key, index);
        index
    }

    /// The type of a block with no parameters.
    pub fn block_type(&mut self, results: &[ValType]) -> BlockType {
        match *results {
            [] => BlockType::Empty,
            [only] => BlockType::Result(only),
            _ => BlockType::FunctionType(self.add_type(&[], results)),
        }
    }

    /// The indices of the functions with a body are then wrong, until they are renumbered.
    pub fn add_function_import(&mut self, (module, name): (&str, &str), ty: u32) {
        self.append(SectionId::Import, |bytes| {
            module.encode(bytes);
            name.encode(bytes);
            EntityType::Function(ty).encode(bytes);
        });
    }

    pub fn add_function(
        &mut self,
        parameters: &[ValType],
        results: &[ValType],
        body: wasm_encoder::Function,
    ) -> u32 {
        let ty = self.add_type(parameters, results);
        let function = self.declare_function(ty);
        self.set_body(function, body.into());
        function
    }

    /// Adds a function, which then needs [`Self::set_body`].
    pub fn declare_function(&mut self, ty: u32) -> u32 {
        self.bodies.push(Some(NewBody::default()));
        self.module.function_count() + self.append(SectionId::Function, |bytes| ty.encode(bytes))
    }

    pub fn set_body(&mut self, function: u32, body: NewBody) {
        self.bodies[(function - self.module.imported_functions) as usize] = Some(body);
    }

    /// They hold unless the function gets a new body.
    pub fn set_hints(&mut self, function: u32, hints: Hints) {
        self.hints.insert(function, hints);
    }

    /// Takes one for each of the original's functions with a body. `None` keeps that.
    pub fn set_bodies(&mut self, bodies: impl IntoIterator<Item = Option<NewBody>>) {
        (self.bodies.iter_mut().zip(bodies)).for_each(|(place, body)| *place = body);
    }

    /// Adds a mutable `i32` or `i64`.
    pub fn add_global(&mut self, val_type: ValType, initial: u64) -> u32 {
        let initial = match val_type {
            ValType::I32 => ConstExpr::i32_const(initial as i32),
            _ => ConstExpr::i64_const(initial as i64),
        };
        let ty = GlobalType {
            val_type,
            mutable: true,
            shared: false,
        };
        self.module.globals.len() as u32
            + self.append(SectionId::Global, |bytes| {
                ty.encode(bytes);
                initial.encode(bytes);
            })
    }

    /// Adds a plain 32-bit memory with these least and most pages.
    pub fn add_memory(&mut self, (minimum, maximum): (u64, u64)) -> u32 {
        let memory = MemoryType {
            minimum,
            maximum: Some(maximum),
            memory64: false,
            shared: false,
            page_size_log2: None,
        };
        self.module.memories.len() as u32
            + self.append(SectionId::Memory, |bytes| memory.encode(bytes))
    }

    /// Adds bytes that a memory holds at `address` from the start.
    pub fn add_data(&mut self, memory: u32, address: u32, data: &[u8]) {
        // Engines without multi-memory take only the form that has no index.
        const FORMS: [u8; 2] = [0, 2];
        self.append(SectionId::Data, |bytes| {
            bytes.push(FORMS[usize::from(memory > 0)]);
            if memory > 0 {
                memory.encode(bytes);
            }
            ConstExpr::i32_const(address as i32).encode(bytes);
            data.encode(bytes);
        });
    }

    /// Adds a table that holds just these functions.
    pub fn add_table(&mut self, functions: &[u32]) -> u32 {
        const ACTIVE_WITH_A_TABLE: u8 = 2;
        const FUNCTIONS: u8 = 0;
        let ty = TableType {
            element_type: RefType::FUNCREF,
            table64: false,
            minimum: functions.len() as u64,
            maximum: Some(functions.len() as u64),
            shared: false,
        };
        let table = self.module.tables.len() as u32
            + self.append(SectionId::Table, |bytes| ty.encode(bytes));
        self.append(SectionId::Element, |bytes| {
            bytes.push(ACTIVE_WITH_A_TABLE);
            table.encode(bytes);
            ConstExpr::i32_const(0).encode(bytes);
            bytes.push(FUNCTIONS);
            functions.encode(bytes);
        });
        table
    }

    pub fn add_export(&mut self, name: &str, kind: ExportKind, index: u32) {
        self.append(SectionId::Export, |bytes| {
            name.encode(bytes);
            kind.encode(bytes);
            index.encode(bytes);
        });
    }

    /// Returns how many entries had been appended before.
    fn append(&mut self, section: SectionId, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let (count, bytes) = self.additions.entry(section.into()).or_default();
        write(bytes);
        *count += 1;
        *count - 1
    }

    fn added(&self, section: SectionId) -> u32 {
        let added = self.additions.get(&section.into());
        added.map_or(0, |&(count, _)| count)
    }

    /// The indices of the functions that have a new body, in order.
    pub fn changed_functions(&self) -> Vec<u32> {
        let functions = (self.module.imported_functions..).zip(&self.bodies);
        (functions.filter_map(|(index, body)| body.as_ref().map(|_| index))).collect()
    }

    /// The bytes of the code section's content.
    pub fn code_size(&self) -> usize {
        if self.keeps_code() {
            return self.module.code.len();
        }
        let sizes = self.bodies.iter().enumerate().map(|(at, body)| match body {
            Some(body) => body.bytes.len(),
            None => self.module.functions[at].range().len(),
        });
        unsigned_size(self.bodies.len())
            + sizes.map(|size| unsigned_size(size) + size).sum::<usize>()
    }

    /// If only hints are added, even the padding of the bodies' sizes stays, so that nothing moves.
    fn keeps_code(&self) -> bool {
        self.bodies.iter().all(Option::is_none)
    }

    /// Writes it with no custom sections but names and branch hints.
    pub fn write_stripped(self, out: &mut Output<'a>) -> Result<(), Error> {
        self.write(out, |name, data| (name == NAMES).then_some(data.into()))
    }

    /// `carry_over` gives the new data of each custom section that stays. Branch hints always do.
    pub fn write(
        mut self,
        out: &mut Output<'a>,
        mut carry_over: impl FnMut(&'a str, &'a [u8]) -> Option<Cow<'a, [u8]>>,
    ) -> Result<(), Error> {
        self.check_limits()?;
        let (file, sections) = (self.module.file, &self.module.sections);
        out.push(&file[self.module.range.start..][..HEADER_BYTES]);
        let mut order = ORDER.into_iter().map(u8::from);
        // New sections go before the custom ones at the end, where names belong.
        let trailer =
            (sections.iter().rposition(|it| it.name.is_none())).map_or(0, |last| last + 1);
        for position in 0..=sections.len() {
            if position == trailer {
                order.try_for_each(|id| self.write_section(out, id, None))?;
            }
            let Some(section) = sections.get(position) else {
                break;
            };
            let (id, data) = (section.id, &file[section.data.clone()]);
            match section.name.as_deref() {
                None => {
                    for missing in order.by_ref().take_while(|&next| next != id) {
                        self.write_section(out, missing, None)?;
                    }
                    self.write_section(out, id, Some(data))?;
                }
                Some(BRANCH_HINTS) => {}
                Some(name) => {
                    if let Some(data) = carry_over(name, data) {
                        out.push_custom(name, data);
                    }
                }
            }
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<(), Error> {
        use SectionId::*;
        let module = self.module;
        for (limit, section, original) in [
            (limits::TYPES, Type, module.types.len()),
            (
                limits::FUNCTIONS,
                Function,
                module.function_count() as usize,
            ),
            (limits::GLOBALS, Global, module.globals.len()),
            (limits::MEMORIES, Memory, module.memories.len()),
        ] {
            limit.check_output("a module", original + self.added(section) as usize)?;
        }
        for (index, body) in (module.imported_functions..).zip(&self.bodies) {
            if let Some(body) = body {
                limits::LOCALS.check_output(format_args!("function {index}"), body.locals)?;
                let bytes = body.bytes.len();
                limits::BODY_BYTES.check_output(format_args!("function {index}"), bytes)?;
            }
        }
        Ok(())
    }

    fn write_section(
        &mut self,
        out: &mut Output<'a>,
        id: u8,
        original: Option<&'a [u8]>,
    ) -> Result<(), Error> {
        let is = |section: SectionId| id == u8::from(section);
        match (self.additions.remove(&id), original) {
            _ if is(SectionId::Code) && !self.bodies.is_empty() => self.write_code(out),
            _ if let Some(start) = self.start.filter(|_| is(SectionId::Start)) => {
                let section = out.open(id);
                out.push_encoded(start);
                out.close(section);
            }
            (_, Some(original)) if is(SectionId::DataCount) => {
                let count = BinaryReader::new(original, 0).read_var_u32();
                let added = self.added(SectionId::Data);
                let section = out.open(id);
                out.push_encoded(count.map_err(Error::invalid)? + added);
                out.close(section);
            }
            (Some((added, addition)), _) => {
                let original = original.unwrap_or(&[0]);
                let mut reader = BinaryReader::new(original, 0);
                let section = out.open(id);
                out.push_encoded(reader.read_var_u32().map_err(Error::invalid)? + added);
                out.push(&original[reader.current_position()..]);
                out.push(addition);
                out.close(section);
            }
            (None, Some(original)) => out.push_section(id, original),
            (None, None) => {}
        }
        Ok(())
    }

    fn write_code(&mut self, out: &mut Output<'a>) {
        let module = self.module;
        let old_hints = (module.custom_section(BRANCH_HINTS)).map(|data| &module.file[data]);
        let new_hints = (module.imported_functions..)
            .zip(&self.bodies)
            .map(|(index, body)| {
                let of_body = body.as_ref().map(|body| &body.hints);
                (index, of_body.or(self.hints.get(&index)))
            });
        let hints = indexed::revise_hints(old_hints, new_hints);
        if let Some(hints) = hints {
            out.push_custom(BRANCH_HINTS, hints);
        }

        if self.keeps_code() && !self.hints.is_empty() {
            return out.push_section(SectionId::Code, &module.file[module.code.clone()]);
        }
        let section = out.open(SectionId::Code);
        out.push_encoded(self.bodies.len());
        for (position, body) in self.bodies.drain(..).enumerate() {
            let (bytes, stretches) = match body {
                Some(body) => (Cow::Owned(body.bytes), body.stretches),
                None => {
                    let range = module.functions[position].range();
                    let (new, old, length) = (0, range.start as u32, range.len() as u32);
                    (
                        module.file[range].into(),
                        vec![Stretch { new, old, length }],
                    )
                }
            };
            out.push_body(bytes, stretches);
        }
        out.close(section);
    }
}
