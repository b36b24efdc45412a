//! Probes that count fuel or time calls for each call stack, or count what has run for coverage.
//! They run inside the guest.
//!
//! [`abi`] describes what their host must provide, and [`Layout`] what their counters mean.

pub mod abi;
mod costs;
mod function;
mod layout;
mod leaves;
mod planner;
mod runtime;
mod stencils;
pub(crate) mod tree;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use wasm_encoder::{BlockType, ValType};
use wasmheat_wasm::Binary;

pub use self::costs::{Costs, DefaultCosts, ENTRY_FUEL};
pub(crate) use self::function::{Locals, Node, Probes, Role};
pub use self::layout::{Branch, Call, Charge, Count, Counts, Layout, Sum, Target};
pub use self::leaves::Leaves;
pub(crate) use self::runtime::{Memory, Site};
pub use self::tree::Limits;
use crate::edit::editor::ModuleEditor;
use crate::edit::edits::Prologue;
use crate::edit::file::ValidFile;
use crate::edit::link::link;
use crate::{Error, Rewritten};

/// What the probes measure, besides the number of calls.
#[derive(Clone, Copy)]
pub enum Measure<'a> {
    /// How often each instruction ran.
    Fuel(&'a dyn Costs),
    /// The same whatever the stack, with one set of counters for each function.
    FuelByLine(&'a dyn Costs),
    /// The time between each entry or exit and the next.
    Time {
        /// With this, an interval is timed only if a random 32-bit number is below it.
        threshold: Option<u32>,
        /// Whether the time that it takes to grow the tree is left out. That reads the clock too.
        pauses: bool,
    },
    /// How often each instruction ran and each branch went each way, whatever the stack.
    ///
    /// There is no tree. A function has one set of counters, and takes an id for each of them. The
    /// counter with the id `n` lies at the address `8 * n`.
    Coverage,
    /// Only the tree, for the probes of the heap to find their stack in.
    Stacks,
}

impl Measure<'_> {
    /// Whether a function has a node for each stack.
    pub fn has_tree(self) -> bool {
        !matches!(self, Self::FuelByLine(_) | Self::Coverage)
    }

    fn slot_bytes(self) -> u32 {
        match self {
            Self::Fuel(_) | Self::Stacks => 8,
            Self::FuelByLine(_) | Self::Coverage => 0,
            Self::Time { .. } => 32,
        }
    }

    /// How many ids [`instrument`] takes for a file.
    pub fn id_count(self, binary: &Binary) -> Result<u64, Error> {
        let mut count = binary.module_count() as u64;
        for module in binary.modules() {
            for body in &module.bodies {
                let imports = module.imports.len() as u32;
                count += u64::from(self.ids_of(binary.bytes(), body.clone(), imports)?);
            }
        }
        Ok(count)
    }

    /// How many ids one function takes.
    fn ids_of(self, file: &[u8], body: Range<usize>, imports: u32) -> Result<u32, Error> {
        Ok(match self.has_tree() {
            true => 1,
            false => Layout::read(file, body, imports, self)?.bytes / 8,
        })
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
    /// The ids of its functions that have a body. For fuel, the id after them counts its
    /// instantiations.
    pub ids: Range<u32>,
    /// Those of them that have no nodes of their own.
    pub leaves: Leaves,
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
    limits: Limits,
    mut first_id: u32,
    is_timed: &(dyn Fn(usize) -> bool + Sync),
) -> Result<(Rewritten, Vec<ProbedModule>), Error> {
    if first_id == 0 {
        return Err(Error::setting("the first id must not be 0"));
    }
    let mut modules = Vec::new();
    let rewritten = ValidFile::parse(wasm)?.rewrite(|module, out| {
        let mut editor = ModuleEditor::new(module);
        let probed = instrument_module(&mut editor, measure, limits, first_id, is_timed)?;
        first_id = probed.ids.end + 1;
        modules.push(probed);
        editor.write_stripped(out)
    })?;
    Ok((rewritten, modules))
}

fn instrument_module(
    editor: &mut ModuleEditor<'_>,
    measure: Measure<'_>,
    limits: Limits,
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
    let imported_functions = module.imported_functions;
    let end_of_ids = if measure.has_tree() {
        u32::MAX
    } else {
        abi::COUNTER_IDS.end
    };
    let (mut ids, mut last_id) = (Vec::new(), first_id);
    for function in &module.functions {
        ids.push(last_id);
        let count = measure.ids_of(module.file, function.range(), imported_functions)?;
        last_id = last_id.saturating_add(count);
    }
    if last_id >= end_of_ids {
        return Err(Error::TooLarge(
            "its probes need more ids than there are".to_owned(),
        ));
    }
    let memory = Memory(editor.add_memory(abi::MEMORY_PAGES));
    let (clock_function, switch) = match measure {
        Measure::Time { threshold, .. } => {
            let clock = runtime::append_clock(editor);
            let switch = runtime::append_switch(editor, memory, clock, threshold);
            (Some(clock), Some(switch))
        }
        _ => (None, None),
    };
    let pause = switch.filter(|_| matches!(measure, Measure::Time { pauses: true, .. }));
    let find_edge = (measure.has_tree()).then(|| append_tree(editor, limits, memory, pause));
    let node_of = |id| {
        find_edge.map_or_else(
            || Node::At(8 * id),
            |find_edge| Node::InTree { id, find_edge },
        )
    };
    let leaves = Leaves::of(module.file, module, measure);
    let probes = Probes {
        measure,
        imported_functions,
        leaves: &leaves,
        memory,
        site: Site::Shared(memory),
        switch,
        has_probes: &|_| true,
    };

    let exported = HashSet::<_>::from_iter(module.exported_functions().map(|(index, _)| index));
    let results = result_types(editor)?;
    let bodies = module.map_bodies(|function, body| {
        let role = Role {
            node: match leaves.slot_bytes(function.index()) {
                Some(_) => Node::InSlot,
                None => node_of(ids[(function.index() - imported_functions) as usize]),
            },
            is_timed: switch.is_some() && is_timed(function.range().start),
            is_allocator: false,
            restores_site: find_edge.is_some() && exported.contains(&function.index()),
            results: results[&function.type_index()],
        };
        probes.instrument(body, role).map(Some)
    })?;
    editor.set_bodies(bodies);
    if let Measure::Fuel(_) = measure {
        count_instantiations(editor, probes, node_of(last_id));
    }
    Ok(ProbedModule {
        range: module.range.clone(),
        imported_functions,
        ids: first_id..last_id,
        leaves,
        clock_function,
    })
}

/// Returns the function that finds an edge.
fn append_tree(
    editor: &mut ModuleEditor<'_>,
    limits: Limits,
    memory: Memory,
    switch: Option<u32>,
) -> u32 {
    let declaration = match switch {
        Some(_) => r#"(import "" "" (func $switch (param i32) (result i32)))"#,
        None => tree::NO_SWITCH,
    };
    let text = format!(
        r#"(import "" "" (memory 0)) {declaration} {}"#,
        tree::text(limits, 0, false)
    );
    let imports = Vec::from_iter([memory.0].into_iter().chain(switch));
    link(editor, &text, &imports)["find_edge"]
}

/// For the type of each function, that of a block with the same results.
pub(crate) fn result_types(
    editor: &mut ModuleEditor<'_>,
) -> Result<HashMap<u32, BlockType>, Error> {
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
fn count_instantiations(editor: &mut ModuleEditor<'_>, probes: Probes<'_>, node: Node) {
    let mut prologue = Prologue::default();
    probes.find_node(&mut prologue, node, abi::record::HEADER_BYTES, [0, 1]);
    let code = &mut prologue.code();
    if let Some(start) = editor.start {
        code.call(start);
    }
    code.end();
    let mut body = wasm_encoder::Function::new([(2, ValType::I32)]);
    body.raw(prologue.bytes);
    editor.start = Some(editor.add_function(&[], &[], body));
}
