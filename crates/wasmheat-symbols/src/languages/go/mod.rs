//! Go, which keeps each goroutine's stack in linear memory and unwinds the wasm stack to switch.

mod capture;
mod check;
mod code;
mod lines;
mod moved;
mod scaffolding;
mod tables;
mod unwind;

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::fast::RandomState;
use wasmheat_wasm::{Binary, CoreModule, FileOffset};
use wasmparser::ValType;

use self::code::{Code, Spot};
use self::moved::{Moved, Records};
use self::tables::{Function, Tables};
use self::unwind::Caller;
use super::{
    Allocator, AllocatorKind, Captured, Definition, Detected, Language, Machine, Outcome, Piece,
    Root, Sections, Step, SymbolTables, Symbols,
};
use crate::frame::Frame;
use crate::image::initial_memory;

/// The globals with the stack pointer and the current goroutine.
const REGISTERS: [u32; 2] = [0, 2];

struct Go {
    binary: Binary,
    module: usize,
    tables: Tables,
    /// There if the module has been optimized.
    records: Option<Records>,
    /// By a function's position among the bodies.
    code: Vec<OnceLock<Box<Known>>>,
    /// By return address.
    callers: Mutex<HashMap<u64, Caller, RandomState>>,
}

/// What is worked out once for a function.
struct Known {
    spots: Spots,
    kind: unwind::Kind,
    frame_bytes: u32,
}

enum Spots {
    AsCompiled(Code),
    Moved(Moved),
}

/// A function of the module, as both wasm and Go know it.
#[derive(Clone, Copy)]
struct Body<'a> {
    position: u32,
    start: FileOffset,
    function: Function<'a>,
    spots: &'a Spots,
    kind: unwind::Kind,
    frame_bytes: u32,
}

pub(super) const DEFINITION: Definition = Definition {
    landmark: ("go", "runtime.mcall"),
    // The other functions of this prefix are only called by these.
    allocators: &[
        allocator("runtime.mallocgc"),
        allocator("runtime.mallocgcTinySize*"),
        allocator("runtime.mallocgcSmallNoScanSC*"),
        allocator("runtime.mallocgcSmallScanNoHeaderSC*"),
        // TinyGo shares the names of Go's runtime, and passes arguments as C does.
        Allocator {
            parameters: Some("size, _, _ | size, _ | size"),
            ..allocator("runtime.alloc")
        },
    ],
    allocator_fragments: &["alloc"],
    plumbing: &["runtime.*", "internal/runtime/*", "reflect.unsafe_New*"],
    tables: Some(("Go tables", open_tables)),
    dwarf_files: &[],
    detect,
};

const fn allocator(name: &'static str) -> Allocator {
    Allocator {
        name,
        parameters: None,
        kind: AllocatorKind::Collected,
    }
}

/// Stripping leaves Go's registers, which are its only globals.
fn is_go(module: &CoreModule) -> bool {
    use ValType::{I32, I64};
    let types = module.globals.iter().map(|global| global.ty.content_type);
    types.eq([I32, I64, I64, I64, I64, I64, I64, I32])
}

fn open_tables(
    binary: &Binary,
    module: usize,
    sections: Sections<'_>,
) -> Detected<dyn SymbolTables> {
    if !is_go(&binary.modules()[module]) {
        return Ok(None);
    }
    let bodies = binary.modules()[module].bodies.len();
    let image = initial_memory(binary, module).ok_or("there is not enough memory for them")?;
    let tables =
        Tables::read(image, bodies).ok_or("they are missing, damaged, or of an unknown version")?;
    let records = sections(moved::SECTION).and_then(|it| Records::read(it, binary, module));
    if !check::tables_fit(&tables, binary, module) {
        return Err(
            "they do not fit the code, as if a tool had changed that since, or they were \
                    of an unknown version"
                .to_owned(),
        );
    }
    if records.is_none() && !check::is_as_compiled(&tables, binary, module) {
        return Err(
            "a tool has changed the code since; if that was `wasmheat pgo`, give what it wrote as \
             the symbols (--symbols FILE)"
                .to_owned(),
        );
    }
    Ok(Some(Arc::new(Go {
        binary: binary.clone(),
        module,
        tables,
        records,
        code: std::iter::repeat_with(OnceLock::new).take(bodies).collect(),
        callers: Mutex::default(),
    })))
}

fn detect(symbols: &mut dyn Symbols) -> Detected<dyn Language> {
    let Some(module) = symbols.binary().modules().iter().position(is_go) else {
        return Ok(None);
    };
    let tables = symbols
        .tables(module)
        .map(|it| it as Arc<dyn Any + Send + Sync>);
    let go =
        (tables.and_then(|it| it.downcast::<Go>().ok())).ok_or("its Go tables cannot be used")?;
    // Names and lines do not depend on this layout, but stacks do.
    if !check::goroutines_fit(&go.tables, &go.binary, module) {
        return Err("its version of Go lays goroutines out in an unknown way".to_owned());
    }
    Ok(Some(go))
}

impl Go {
    fn body(&self, position: u32) -> Option<Body<'_>> {
        let function = self.tables.function(position)?;
        let range = &self.binary.modules()[self.module].bodies[position as usize];
        let known = self.code[position as usize].get_or_init(|| {
            let moved = (self.records.as_ref()).and_then(|it| it.of(position, range.start as u32));
            let as_compiled = || Code::of(self.binary.bytes(), range, position, function);
            Box::new(Known {
                spots: moved.map_or_else(|| Spots::AsCompiled(as_compiled()), Spots::Moved),
                kind: unwind::Kind::of(&function.name()),
                frame_bytes: function.extent().0,
            })
        });
        Some(Body {
            position,
            start: FileOffset(range.start as u32),
            function,
            spots: &known.spots,
            kind: known.kind,
            frame_bytes: known.frame_bytes,
        })
    }

    fn body_at(&self, offset: FileOffset) -> Option<Body<'_>> {
        let module = &self.binary.modules()[self.module];
        self.body(module.function_at(offset)?.0 - module.imports.len() as u32)
    }
}

impl Body<'_> {
    /// The instruction's spot, then that of each call at which the optimizer has inlined it.
    fn spots(&self, offset: FileOffset) -> Vec<Spot> {
        let mut spots = match self.spots {
            Spots::AsCompiled(code) => vec![code.spot(self.position, offset)],
            Spots::Moved(moved) => moved.spots(offset).collect(),
        };
        spots.extend(spots.is_empty().then(|| Spot::entry(self.position)));
        spots
    }

    /// The call that returns to `place`.
    fn call_before(&self, place: u32) -> Option<FileOffset> {
        match self.spots {
            Spots::AsCompiled(code) => code.call_before(place),
            Spots::Moved(moved) => moved.call_before(place),
        }
    }
}

impl Language for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn is_interpreted(&self) -> bool {
        false
    }

    fn root(&self) -> Root {
        Root::Globals {
            module: self.module,
            indices: REGISTERS,
        }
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
