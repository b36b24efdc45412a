//! Probes that count fuel, or time calls, for each call stack. They run inside the guest.
//!
//! [`abi`] describes what their host must provide, and [`Layout`] what their counters mean.

pub mod abi;
mod function;
mod layout;
mod planner;
mod runtime;

use std::ops::Range;

use wasm_encoder::{InstructionSink, MemoryType, ValType};
use wasmparser::Operator;

use self::function::{Probes, Role};
pub use self::layout::{Call, Charge, Count, Layout, Sum, Target};
use self::runtime::Memory;
use crate::module::Module;
use crate::{Error, Rewritten, binary};

/// The fuel that instructions burn.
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
    let mut modules = Vec::new();
    let rewritten = binary::rewrite(wasm, |mut module| {
        let probed = instrument_module(&mut module, measure, first_id, is_timed)?;
        first_id = probed.ids.end + 1;
        modules.push(probed);
        module.finish()
    })?;
    Ok((rewritten, modules))
}

fn instrument_module(
    module: &mut Module<'_>,
    measure: Measure<'_>,
    first_id: u32,
    is_timed: &(dyn Fn(usize) -> bool + Sync),
) -> Result<ProbedModule, Error> {
    let (minimum, maximum) = abi::MEMORY_PAGES;
    if (module.memories.iter())
        .any(|memory| (memory.initial, memory.maximum) == (minimum, Some(maximum)))
    {
        return Err(Error::Unsupported(
            "the memory limits that mark the probes' own memory",
        ));
    }
    let last_id = first_id
        .checked_add(module.functions.len() as u32)
        .filter(|id| *id < abi::CLOCK_REQUEST - 1);
    let ids = first_id..last_id.ok_or(Error::Unsupported("more functions than there are ids"))?;
    let memory = Memory(module.append_memory(MemoryType {
        minimum,
        maximum: Some(maximum),
        memory64: false,
        shared: false,
        page_size_log2: None,
    }));
    let find_edge = runtime::append_find_edge(module, memory);
    let (clock_function, switch) = match measure {
        Measure::Fuel(_) => (None, None),
        Measure::Time { threshold } => {
            let clock = runtime::append_clock(module);
            (
                Some(clock),
                Some(runtime::append_switch(module, memory, clock, threshold)),
            )
        }
    };
    let imported_functions = module.imported_functions;
    let probes = Probes {
        file: module.file,
        measure,
        imported_functions,
        memory,
        find_edge,
        switch,
    };

    let bodies: Vec<_> = module
        .functions
        .iter()
        .map(|(_, body)| body.range().start)
        .collect();
    let exported = std::mem::take(&mut module.exported_functions);
    module.rewrite_functions(|body| {
        let defined = body.index - imported_functions;
        let role = Role {
            id: first_id + defined,
            is_timed: switch.is_some() && is_timed(bodies[defined as usize]),
            is_exported: exported.contains(&body.index),
        };
        probes.instrument(body, role)
    })?;
    if let Measure::Fuel(_) = measure {
        count_instantiations(module, probes, ids.end);
    }
    Ok(ProbedModule {
        range: module.range.clone(),
        imported_functions,
        ids,
        clock_function,
    })
}

/// Setting up an instance burns fuel too. A new start function counts that, then calls the old.
fn count_instantiations(module: &mut Module<'_>, probes: Probes<'_>, id: u32) {
    let mut bytes = Vec::new();
    probes.find_node(&mut bytes, id, 0, 1);
    let code = &mut InstructionSink::new(&mut bytes);
    if let Some(start) = module.start {
        code.call(start);
    }
    code.end();
    let mut body = wasm_encoder::Function::new([(2, ValType::I32)]);
    body.raw(bytes);
    module.start = Some(module.append_function(&[], &[], body));
}
