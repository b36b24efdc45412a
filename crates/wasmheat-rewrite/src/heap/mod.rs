//! Probes that tell a host of allocations, frees, `memory.grow` and the depth of the shadow stack.
//!
//! Only allocators change, so the rest of a guest runs at full speed. Each counts down the bytes
//! that it is asked for, and when they run out it hands the call to a *reporter*. That calls a
//! copy of the allocator without probes, and gives the outcome to a [`Hook`].
//!
//! Each instruction that makes an object of the GC proposal counts down in the same way.
//!
//! A copy of an allocator that was inlined has no function to put a probe in. `scan` helps to find such code, and
//! a [`Tripwire`] tells the host whether it ever runs.
//!
//! Probes import nothing. A hook is a function of the module that the host replaces once it is
//! compiled, and until then it returns nonsense. In a [`standalone`](crate::standalone) module,
//! the hooks lead to accounts that the guest keeps by itself.

mod allocator;
mod arenas;
mod function;
mod objects;
mod runtime;
mod scan;
mod tripwires;

use std::collections::{BTreeMap, BTreeSet};

use wasmparser::ExternalKind;

pub use self::allocator::{Allocator, Convention, Parameter};
use self::function::Probed;
pub(crate) use self::function::Probes;
pub use self::objects::Construction;
pub(crate) use self::runtime::Accounting;
use self::runtime::Runtime;
pub use self::scan::{
    Access, Call, Constants, Effect, Place, ScannedFunction, ScannedModule, scan,
};
pub use self::tripwires::Tripwire;
use self::tripwires::Tripwires;
use crate::edit::editor::ModuleEditor;
use crate::edit::edits::{Edits, Prologue};
use crate::edit::file::ValidFile;
use crate::{Error, Rewritten};

/// The block of an allocation whose address cannot be seen.
pub const UNKNOWN_BLOCK: u64 = u64::MAX;

/// A function that the host fills in. Its parameters and its result are 64-bit integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// `(countdown, block, size, old block) -> countdown`, after an allocator has run. A block of 0
    /// is none. The countdown starts at 0, and each call uses up its size and 1 more. The hook is
    /// called when that would leave nothing, or when the old block may be tracked.
    Allocated,
    /// `(block)`, before it is freed.
    Freed,
    /// `(block) -> 0` if it is certain that the host does not track the block.
    MayBeTracked,
    /// `(bytes, 1 if granted)`, after `memory.grow`.
    Grown,
    /// `(bytes) -> 1` once the host knows that the shadow stack has been this deep.
    Deepened,
    /// `(id of a tripwire) -> 1` to silence its group.
    Tripped,
    /// `(0)`, at the start of an exported function, if the plan asks for that.
    Entered,
    /// `(countdown, size) -> countdown`, before an object of the GC proposal is made.
    Constructed,
}

impl Hook {
    /// Every hook.
    pub const ALL: [Self; 8] = [
        Self::Allocated,
        Self::Freed,
        Self::MayBeTracked,
        Self::Grown,
        Self::Deepened,
        Self::Tripped,
        Self::Entered,
        Self::Constructed,
    ];
}

/// What to watch in one core module.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// By the function's index. One that does not fit its function's type gets no probes.
    pub allocators: BTreeMap<u32, Allocator>,
    /// The functions that take blocks from the arenas of quickjs-ng. Not for a standalone module.
    pub arena_users: BTreeSet<u32>,
    /// Code that the host wants to hear of.
    pub tripwires: Vec<Tripwire>,
    /// Whether exported functions call [`Hook::Entered`].
    pub reports_entries: bool,
    /// The global that holds the shadow stack's pointer.
    pub stack_pointer: Option<u32>,
    /// Whether each function checks the stack's depth. Otherwise only reporters do.
    pub watches_every_frame: bool,
}

/// What the probes of one core module consist of. Functions are given by index.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProbedModule {
    /// The function of each of [`Hook::ALL`]. Empty if the module has no heap of either kind.
    pub hooks: Vec<u32>,
    /// The allocators that got probes.
    pub allocators: Vec<ProbedAllocator>,
}

/// The functions that stand for one allocator.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ProbedAllocator {
    /// The allocator itself.
    pub function: u32,
    /// Its copy without probes.
    pub copy: Option<u32>,
    /// Its reporter.
    pub reporter: Option<u32>,
}

/// Puts probes in a module or component. `plans` has one for each core module, in the file's order.
///
/// Custom sections other than names and branch hints are dropped. The result needs tail calls.
pub fn instrument(wasm: &[u8], plans: &[Plan]) -> Result<(Rewritten, Vec<ProbedModule>), Error> {
    let mut modules = Vec::new();
    let rewritten = ValidFile::parse(wasm)?.rewrite(|module, out| {
        let (mut editor, nothing) = (ModuleEditor::new(module), Plan::default());
        let plan = plans.get(module.position).unwrap_or(&nothing);
        modules.push(instrument_module(&mut editor, plan)?);
        editor.write_stripped(out)
    })?;
    Ok((rewritten, modules))
}

fn instrument_module(editor: &mut ModuleEditor<'_>, plan: &Plan) -> Result<ProbedModule, Error> {
    let module = editor.module;
    if !module.has_heap() {
        module.map_bodies(|_, body| body.pass_all_instructions())?;
        return Ok(ProbedModule::default());
    }
    let probes = prepare(editor, plan, None);
    let bodies = module.map_bodies(|function, body| {
        let mut edits = Edits::new(body);
        probes.visit(function.index(), body, &mut edits, &[])?;
        Ok(probes.finish(function.index(), edits, &Prologue::default()))
    })?;
    Probes::set_bodies(editor, bodies);
    Ok(ProbedModule {
        hooks: probes.runtime.hooks.to_vec(),
        allocators: probes
            .allocators
            .values()
            .map(|each| each.functions)
            .collect(),
    })
}

/// Adds the functions that the probes call to a module that has a heap.
pub(crate) fn prepare<'a, 'm: 'a>(
    editor: &mut ModuleEditor<'m>,
    plan: &'a Plan,
    accounting: Option<&Accounting>,
) -> Probes<'a> {
    let module = editor.module;
    let runtime = Runtime::append(editor, plan.stack_pointer, accounting);
    let mut allocators = BTreeMap::new();
    for (&function, allocator) in &plan.allocators {
        let Some(defined) = module.function(function) else {
            continue;
        };
        let (type_index, ty) = (defined.type_index(), module.type_of(defined));
        if !allocator.fits(ty, module) {
            continue;
        }
        let is_plain = allocator.convention != Convention::MemoryStack;
        let copy = is_plain.then(|| editor.declare_function(type_index));
        let reporter = copy.filter(|_| allocator.allocates()).map(|copy| {
            let reporter = editor.declare_function(type_index);
            editor.set_body(reporter, runtime.reporter(allocator, ty, copy).into());
            reporter
        });
        let functions = ProbedAllocator {
            function,
            copy,
            reporter,
        };
        let probed = Probed {
            allocator,
            ty,
            functions,
        };
        allocators.insert(function, probed);
    }

    // That hook reads the instance's memory.
    let reports_entries = plan.reports_entries && runtime.memory.is_some();
    let exports = (module.exports.iter())
        .filter(|export| reports_entries && export.kind == ExternalKind::Func);
    let has_arenas = !plan.arena_users.is_empty();
    Probes {
        arenas: has_arenas.then(|| (arenas::append_take(editor, &runtime), &plan.arena_users)),
        count_object: module
            .has_gc_types()
            .then(|| runtime.append_count_object(editor)),
        entries: exports.map(|export| export.index).collect(),
        tripwires: Tripwires::append(editor, &plan.tripwires, runtime.hook(Hook::Tripped)),
        file: module.file,
        runtime,
        allocators,
        watches_every_frame: plan.watches_every_frame,
    }
}
