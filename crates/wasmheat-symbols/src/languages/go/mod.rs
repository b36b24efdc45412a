//! Go, which keeps each goroutine's stack in linear memory and unwinds the wasm stack to switch.

mod capture;
mod check;
mod code;
mod lines;
mod tables;
mod unwind;

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use foldhash::fast::RandomState;
use wasmparser::ValType;

use self::code::Code;
use self::tables::{Function, Tables};
use self::unwind::Caller;
use super::{Captured, Language, Machine, Outcome, Piece, Step};
use crate::image::initial_memory;
use crate::text::NameList;
use crate::{Binary, FileOffset, Frame};

/// The globals with the stack pointer and the current goroutine.
const REGISTERS: [u32; 2] = [0, 2];

pub(crate) struct Go {
    binary: Binary,
    module: usize,
    tables: Tables,
    /// By a function's position among the bodies.
    code: Vec<OnceLock<Box<(Code, unwind::Kind)>>>,
    /// By return address.
    callers: Mutex<HashMap<u64, Caller, RandomState>>,
}

/// A function of the module, as both wasm and Go know it.
#[derive(Clone, Copy)]
struct Body<'a> {
    start: FileOffset,
    function: Function<'a>,
    code: &'a Code,
    kind: unwind::Kind,
}

/// Stripping leaves Go's registers, which are its only globals.
pub(super) fn is_go(binary: &Binary, module: usize) -> bool {
    use ValType::{I32, I64};
    let types = binary.modules[module].globals.iter().map(|(ty, _)| *ty);
    types.eq([I32, I64, I64, I64, I64, I64, I64, I32])
}

impl Go {
    /// `None` unless the module is Go's.
    pub fn find(binary: &Binary, module: usize) -> Option<Result<Self, String>> {
        if !is_go(binary, module) {
            return None;
        }
        let bodies = binary.modules[module].bodies.len();
        let Some(image) = initial_memory(binary, module) else {
            return Some(Err("there is not enough memory for them".to_owned()));
        };
        let Some(tables) = Tables::read(image, bodies) else {
            return Some(Err(
                "they are missing, damaged, or of an unknown version".to_owned()
            ));
        };
        if !check::tables_fit(&tables, binary, module) {
            return Some(Err(
                "they do not fit the code, as if a tool had changed that since, or \
                             they were of an unknown version"
                    .to_owned(),
            ));
        }
        Some(Ok(Self {
            binary: binary.clone(),
            module,
            tables,
            code: std::iter::repeat_with(OnceLock::new).take(bodies).collect(),
            callers: Mutex::default(),
        }))
    }

    /// Names and lines do not depend on this, but stacks do.
    pub fn has_known_goroutines(&self) -> bool {
        check::goroutines_fit(&self.tables, &self.binary, self.module)
    }

    /// By index, with the imports counted.
    pub fn function_names(&self) -> Vec<(u32, String)> {
        let imports = self.binary.modules[self.module].imports.len() as u32;
        let mut list = NameList::new();
        for position in 0..self.code.len() as u32 {
            let name = || Some(self.tables.function(position)?.name().into_owned());
            list.add(|| Some((imports + position, name()?)));
        }
        list.names
    }

    fn body(&self, position: u32) -> Option<Body<'_>> {
        let function = self.tables.function(position)?;
        let range = &self.binary.modules[self.module].bodies[position as usize];
        let (code, kind) = &**self.code[position as usize].get_or_init(|| {
            let code = Code::of(self.binary.bytes(), range, position, function);
            Box::new((code, unwind::Kind::of(&function.name())))
        });
        Some(Body {
            start: FileOffset(range.start as u32),
            function,
            code,
            kind: *kind,
        })
    }

    fn body_at(&self, offset: FileOffset) -> Option<Body<'_>> {
        let module = &self.binary.modules[self.module];
        self.body(module.function_at(offset)?.0 - module.imports.len() as u32)
    }
}

impl Language for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn is_interpreted(&self) -> bool {
        false
    }

    fn globals(&self) -> Option<(usize, [u32; 2])> {
        Some((self.module, REGISTERS))
    }

    fn owns(&self, memory: &[u8]) -> bool {
        self.tables.is_in(memory)
    }

    fn capture<'m>(&self, machine: Machine<'m>, _: usize, keep: &mut dyn FnMut(Piece<'m>) -> bool) {
        capture::stacks(machine, keep);
    }

    fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
        unwind::unwind(self, stack, steps)
    }

    fn describe(&self, _id: u32) -> Frame {
        unreachable!("each frame of Go is an instruction")
    }
}
