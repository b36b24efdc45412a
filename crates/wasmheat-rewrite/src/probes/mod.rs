//! Probes that count fuel, or time calls, for each call stack. They run inside the guest.
//!
//! [`abi`] describes what their host must provide, and [`Layout`] what their counters mean.

pub mod abi;
mod function;
mod layout;
mod planner;
mod runtime;
mod stencils;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use wasm_encoder::{BlockType, InstructionSink, ValType};
use wasmparser::{ExternalKind, Operator};

use self::function::{Probes, Role};
pub use self::layout::{Call, Charge, Count, Layout, Sum, Target};
use self::runtime::Memory;
use crate::edit::editor::ModuleEditor;
use crate::edit::file::ValidFile;
use crate::{Error, Rewritten};

/// The fuel that instructions burn.
///
/// The operators are those of the parser that Wasmtime uses, so that its table can be asked.
pub trait Costs: Sync {
    /// The fuel for running the instruction, and for each unit of its last operand if that is a
    /// length, as for `memory.grow` and the bulk instructions.
    fn of(&self, operator: &Operator<'_>) -> (u64, u64);
}

/// What the probes measure, besides the number of calls.
#[derive(Clone, Copy)]
pub enum Measure<'a> {
    /// How often each instruction ran.
    Fuel(&'a dyn Costs),
    /// The time between each entry or exit and the next.
    Time {
        /// With this, an interval is timed only if a random 32-bit number is below it.
        threshold: Option<u32>,
    },
}

impl Measure<'_> {
    /// The size of a slot.
    pub fn slot_bytes(&self) -> u32 {
        match self {
            Self::Fuel(_) => 8,
            Self::Time { .. } => 32,
        }
    }
}

/// How one core module's functions are known to its probes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProbedModule {
    /// Where the module lies in the original file.
    pub range: Range<usize>,
    /// How many functions it imports.
    pub imported_functions: u32,
    /// The ids of its functions that have a body. The id after them counts its instantiations.
    pub ids: Range<u32>,
    /// When timing, the index of the function that returns [`abi::CLOCK_PLACEHOLDER`].
    pub clock_function: Option<u32>,
}

/// Puts probes in every function of a module or component.
///
/// Ids count up from `first_id`, which must not be 0. When timing, a function reads the clock only
/// if `is_timed` for the offset of its body. Custom sections other than names are dropped.
pub fn instrument(
    wasm: &[u8],
    measure: Measure<'_>,
    mut first_id: u32,
    is_timed: &(dyn Fn(usize) -> bool + Sync),
) -> Result<(Rewritten, Vec<ProbedModule>), Error> {
    if first_id == 0 {
        return Err(Error::setting("the first id must not be 0"));
    }
    let mut modules = Vec::new();
    let rewritten = ValidFile::parse(wasm)?.rewrite(|module, out| {
        let mut editor = ModuleEditor::new(module);
        let probed = instrument_module(&mut editor, measure, first_id, is_timed)?;
        first_id = probed.ids.end + 1;
        modules.push(probed);
        editor.write_stripped(out)
    })?;
    Ok((rewritten, modules))
}

fn instrument_module(
    editor: &mut ModuleEditor<'_>,
    measure: Measure<'_>,
    first_id: u32,
    is_timed: &(dyn Fn(usize) -> bool + Sync),
) -> Result<ProbedModule, Error> {
    let module = editor.module;
    let (minimum, maximum) = abi::MEMORY_PAGES;
    if (module.memories.iter())
        .any(|memory| (memory.initial, memory.maximum) == (minimum, Some(maximum)))
    {
        return Err(Error::unsupported(
            "the memory limits that mark the probes' own memory",
        ));
    }
    let last_id = first_id
        .checked_add(module.functions.len() as u32)
        .filter(|id| *id < abi::CLOCK_REQUEST - 1)
        .ok_or_else(|| Error::TooLarge("it has more functions than there are ids".to_owned()))?;
    let memory = Memory(editor.add_memory(abi::MEMORY_PAGES));
    let find_edge = runtime::append_find_edge(editor, memory);
    let (clock_function, switch) = match measure {
        Measure::Fuel(_) => (None, None),
        Measure::Time { threshold } => {
            let clock = runtime::append_clock(editor);
            let switch = runtime::append_switch(editor, memory, clock, threshold);
            (Some(clock), Some(switch))
        }
    };
    let imported_functions = module.imported_functions;
    let probes = Probes {
        measure,
        imported_functions,
        memory,
        find_edge,
        switch,
    };

    let exports = module.exports.iter();
    let exports = exports.filter(|export| export.kind == ExternalKind::Func);
    let exported: HashSet<_> = exports.map(|export| export.index).collect();
    let results = result_types(editor)?;
    let bodies = module.map_bodies(|function, body| {
        let role = Role {
            id: first_id + (function.index() - imported_functions),
            is_timed: switch.is_some() && is_timed(function.range().start),
            is_exported: exported.contains(&function.index()),
            results: results[&function.type_index()],
        };
        probes.instrument(body, role).map(Some)
    })?;
    editor.set_bodies(bodies);
    if let Measure::Fuel(_) = measure {
        count_instantiations(editor, probes, last_id);
    }
    Ok(ProbedModule {
        range: module.range.clone(),
        imported_functions,
        ids: first_id..last_id,
        clock_function,
    })
}

/// For the type of each function, that of a block with the same results.
fn result_types(editor: &mut ModuleEditor<'_>) -> Result<HashMap<u32, BlockType>, Error> {
    let (module, mut types) = (editor.module, HashMap::new());
    for function in &module.functions {
        if types.contains_key(&function.type_index()) {
            continue;
        }
        let results = module.type_of(function).results().iter();
        let results: Result<Vec<ValType>, _> = results.map(|&ty| ty.try_into()).collect();
        let results = results.map_err(|cause| Error::Invalid(cause.to_string()))?;
        let ty = editor.block_type(&results);
        types.insert(function.type_index(), ty);
    }
    Ok(types)
}

/// Setting up an instance burns fuel too. A new start function counts that, then calls the old.
fn count_instantiations(editor: &mut ModuleEditor<'_>, probes: Probes<'_>, id: u32) {
    let mut bytes = Vec::new();
    probes.find_node(&mut bytes, id, 0, 1);
    let code = &mut InstructionSink::new(&mut bytes);
    if let Some(start) = editor.start {
        code.call(start);
    }
    code.end();
    let mut body = wasm_encoder::Function::new([(2, ValType::I32)]);
    body.raw(bytes);
    editor.start = Some(editor.add_function(&[], &[], body));
}
