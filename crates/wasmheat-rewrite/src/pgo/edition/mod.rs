//! A new edition of a core module: some bodies replaced, and entries appended to its sections.
//!
//! Unlike a module with probes, it is shipped, so it keeps each custom section that stays true.

mod indexed;
mod renumber;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use wasm_encoder::{
    ConstExpr, CustomSection, Encode, EntityType, ExportKind, GlobalType, MemoryType, Section,
    SectionId, ValType,
};
use wasmparser::BinaryReader;

pub(super) use self::renumber::renumber;
use super::Error;
use super::outline::Outline;
use crate::module::Module;

const BRANCH_HINTS: &str = "metadata.code.branch_hint";

/// The sections that may be appended to, and those between them, in the order of a file.
const ORDER: [SectionId; 13] = {
    use SectionId::*;
    [
        Type, Import, Function, Table, Memory, Tag, Global, Export, Start, Element, DataCount,
        Code, Data,
    ]
};

/// A function's locals and instructions.
#[derive(Default)]
pub(super) struct Code {
    pub bytes: Vec<u8>,
    /// The offset of a branch in `bytes`, and whether it is likely to be taken.
    pub hints: Vec<(u32, bool)>,
}

pub(super) struct Edition<'a> {
    module: &'a Module<'a>,
    outline: &'a Outline<'a>,
    /// For each section, how many entries are appended to it and their bytes.
    additions: BTreeMap<u8, (u32, Vec<u8>)>,
    added_types: HashMap<(Vec<ValType>, Vec<ValType>), u32>,
    /// By function index.
    bodies: BTreeMap<u32, Code>,
    /// Whether the new bodies number their locals and labels as the old ones did.
    keeps_locals: bool,
}

impl<'a> Edition<'a> {
    pub fn new(module: &'a Module<'a>, outline: &'a Outline<'a>, keeps_locals: bool) -> Self {
        Self {
            module,
            outline,
            additions: BTreeMap::new(),
            added_types: HashMap::new(),
            bodies: BTreeMap::new(),
            keeps_locals,
        }
    }

    pub fn add_type(&mut self, parameters: &[ValType], results: &[ValType]) -> u32 {
        const FUNCTION_TYPE: u8 = 0x60;
        let key = (parameters.to_vec(), results.to_vec());
        if let Some(&index) = self.added_types.get(&key) {
            return index;
        }
        let index = self.outline.types
            + self.append(SectionId::Type, |bytes| {
                bytes.push(FUNCTION_TYPE);
                parameters.encode(bytes);
                results.encode(bytes);
            });
        self.added_types.insert(key, index);
        index
    }

    /// The indices of the functions with a body are then wrong, until they are renumbered.
    pub fn add_function_import(&mut self, module: &str, name: &str, ty: u32) {
        self.append(SectionId::Import, |bytes| {
            module.encode(bytes);
            name.encode(bytes);
            EntityType::Function(ty).encode(bytes);
        });
    }

    /// Declares a function, which then needs [`Self::set_body`].
    pub fn add_function(&mut self, parameters: &[ValType], results: &[ValType]) -> u32 {
        let ty = self.add_type(parameters, results);
        let original = self.module.imported_functions + self.module.functions.len() as u32;
        original + self.append(SectionId::Function, |bytes| ty.encode(bytes))
    }

    pub fn set_body(&mut self, function: u32, code: Code) {
        self.bodies.insert(function, code);
    }

    /// Adds a mutable integer that starts at zero.
    pub fn add_counter(&mut self, val_type: ValType) -> u32 {
        let zero = match val_type {
            ValType::I32 => ConstExpr::i32_const(0),
            _ => ConstExpr::i64_const(0),
        };
        let ty = GlobalType {
            val_type,
            mutable: true,
            shared: false,
        };
        self.outline.globals
            + self.append(SectionId::Global, |bytes| {
                ty.encode(bytes);
                zero.encode(bytes);
            })
    }

    pub fn add_memory(&mut self, memory: MemoryType) -> u32 {
        self.module.memories.len() as u32
            + self.append(SectionId::Memory, |bytes| memory.encode(bytes))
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

    /// The content of the code section.
    pub fn code(&self) -> Vec<u8> {
        let originals = self.module.functions.iter();
        let mut bodies: BTreeMap<_, _> =
            (originals.map(|(function, body)| (function.index, body.as_bytes()))).collect();
        bodies.extend((self.bodies.iter()).map(|(&index, code)| (index, code.bytes.as_slice())));
        let mut content = Vec::new();
        bodies.len().encode(&mut content);
        bodies.values().for_each(|body| body.encode(&mut content));
        content
    }

    /// The module. The names of the custom sections that had to go are added to `dropped`.
    pub fn finish(mut self, dropped: &mut BTreeSet<String>) -> Result<Vec<u8>, Error> {
        let mut out = self.outline.header.to_vec();
        let mut order = ORDER.into_iter().map(u8::from);
        for section in &self.outline.sections {
            if let Some((name, data)) = section.custom {
                match self.carry_over(name, data) {
                    Some(data) => write_custom(&mut out, name, &data),
                    None if name == BRANCH_HINTS => {}
                    None => drop(dropped.insert(name.to_owned())),
                }
                continue;
            }
            for missing in order.by_ref().take_while(|&id| id != section.id) {
                if self.additions.contains_key(&missing) {
                    self.write_section(&mut out, missing, &[0])?;
                }
            }
            if section.id == u8::from(SectionId::Code) {
                let old = self.outline.custom_section(BRANCH_HINTS);
                if let Some(hints) = indexed::replace_hints(old, &self.bodies) {
                    write_custom(&mut out, BRANCH_HINTS, &hints);
                }
                self.write_section(&mut out, section.id, &self.code())?;
            } else {
                self.write_section(&mut out, section.id, section.content)?;
            }
        }
        Ok(out)
    }

    fn write_section(&mut self, out: &mut Vec<u8>, id: u8, content: &[u8]) -> Result<(), Error> {
        out.push(id);
        let Some((added, addition)) = self.additions.remove(&id) else {
            content.encode(out);
            return Ok(());
        };
        let (mut reader, mut longer) = (BinaryReader::new(content, 0), Vec::new());
        (reader.read_var_u32()? + added).encode(&mut longer);
        longer.extend_from_slice(&content[reader.current_position()..]);
        longer.extend_from_slice(&addition);
        longer.encode(out);
        Ok(())
    }

    fn carry_over(&self, name: &str, data: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        if name != "name" {
            return (!points_at_code(name)).then_some(Cow::Borrowed(data));
        }
        let has_new_locals = |function| !self.keeps_locals && self.bodies.contains_key(&function);
        // Engines pass over a name section that is broken, and so it stays as it is.
        let names = indexed::revise_names(data, &|index| index, &has_new_locals);
        Some(names.map_or(Cow::Borrowed(data), Cow::Owned))
    }
}

/// Whether a custom section holds offsets of instructions, or leads to a file that does.
fn points_at_code(name: &str) -> bool {
    let prefixes = [".debug_", "reloc.", "metadata.code."];
    let names = [
        "sourceMappingURL",
        "external_debug_info",
        "build_id",
        "linking",
    ];
    prefixes.iter().any(|prefix| name.starts_with(prefix)) || names.contains(&name)
}

pub(super) fn write_custom(out: &mut Vec<u8>, name: &str, data: &[u8]) {
    let (name, data) = (name.into(), data.into());
    CustomSection { name, data }.append_to(out);
}
