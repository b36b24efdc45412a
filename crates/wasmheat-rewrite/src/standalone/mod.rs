//! Modules whose probes need no help from their host, and so count on any engine.
//!
//! The probes are those of [`probes`] and [`heap`]. Each instance keeps its counts in a memory or in
//! globals of its own, and gives them to the host as a *dump*, which [`abi`] describes. A function's
//! id is its position among the bodies, plus 1.

pub mod abi;
mod companion;
mod reach;
mod runtime;
mod wasi;

use std::collections::BTreeSet;

use wasm_encoder::{ExportKind, InstructionSink, ValType};
use wasmparser::{FuncValidatorAllocations, Parser};

use self::runtime::{Exports, Runtime};
pub use self::wasi::DumpTo;
use crate::Error;
use crate::edit::editor::ModuleEditor;
use crate::edit::edits::{Edits, Prologue};
use crate::edit::file::{ValidFile, check_output};
use crate::edit::indexed::Inner;
use crate::edit::module::Module;
use crate::edit::output::Output;
use crate::edit::{customs, features};
use crate::heap::{self, Accounting, Convention, Hook, Plan};
use crate::probes::abi::{HEAP, ROOT_SLOT};
use crate::probes::{self, Leaves, Limits, Locals, Measure, Memory, Node, Probes, Role, Site};

/// What a module is to count, and how.
pub struct Options<'a> {
    /// Not the time, which a guest cannot read. The heap has [`Measure::Stacks`].
    pub measure: Measure<'a>,
    /// For the heap.
    pub plan: Option<&'a Plan>,
    /// Whether a memory may be added. If not, counters go in globals, and the heap's in a companion.
    pub adds_memory: bool,
    /// Those of the tree.
    pub limits: Limits,
    /// The first bytes of each image.
    pub manifest: &'a [u8],
    /// Where a WASI command writes its dump as it ends.
    pub dump_to: Option<&'a DumpTo>,
}

/// Puts probes in a core module. Custom sections stay, unless they describe its code.
pub fn instrument(wasm: &[u8], options: &Options<'_>) -> Result<Vec<u8>, Error> {
    if Parser::is_component(wasm) {
        return Err(Error::setting(
            "it is a component, which hides the exports of its modules; profile it with `wasmheat \
             run`, or instrument the core module that it is made from",
        ));
    }
    let file = ValidFile::parse_with(wasm, features::of_browsers())?;
    let module = &file.modules[0];
    check(module, options)?;
    let mut editor = ModuleEditor::new(module);
    let (exports, companion) = add_probes(&mut editor, options)?;
    editor.add_export(abi::DUMP_EXPORT, ExportKind::Func, exports["dump"]);
    let dump_to = options
        .dump_to
        .map(|it| wasi::append(&mut editor, it, exports["dump"]));
    let renumbering = dump_to.transpose()?;

    let mut out = Output::default();
    customs::write_module(editor, &mut out, &[Inner::Labels], &mut BTreeSet::new())?;
    if let Some(companion) = companion {
        out.push_custom(abi::COMPANION, companion);
    }
    let mut bytes = out.finish().bytes;
    if let Some(renumbering) = renumbering {
        bytes = renumbering.apply(&bytes)?;
    }
    check_output(&bytes, features::of_browsers())?;
    Ok(bytes)
}

fn check(module: &Module<'_>, options: &Options<'_>) -> Result<(), Error> {
    let refuse = |reason| Err(Error::setting(reason));
    if module.exports.iter().any(|it| it.name == abi::DUMP_EXPORT) {
        return refuse("it is instrumented already");
    }
    if options.manifest.len() > (abi::MANIFEST_END - abi::IMAGE) as usize {
        return refuse("the descriptions of its allocators are too long");
    }
    let Some(plan) = options.plan else {
        return Ok(());
    };
    if !module.has_heap() {
        return refuse("it has no linear memory, structs or arrays, and so no heap");
    }
    if module.memories.iter().any(|memory| memory.shared) {
        return refuse(
            "it uses threads, and one thread's heap probes cannot see what another frees; build it \
             without shared memory",
        );
    }
    if plan
        .allocators
        .values()
        .any(|it| it.convention == Convention::MemoryStack)
    {
        return refuse(
            "it is Go, whose heap needs the stacks of its goroutines; profile it with `wasmheat run`, \
             or with Go's runtime/pprof",
        );
    }
    if !options.adds_memory && options.dump_to.is_some() {
        return refuse(
            "without multi-memory, heap probes need wasmheat's JavaScript module, and cannot write their own dump",
        );
    }
    Ok(())
}

/// Returns the runtime's functions, and the companion if there is one.
fn add_probes(
    editor: &mut ModuleEditor<'_>,
    options: &Options<'_>,
) -> Result<(Exports, Option<Vec<u8>>), Error> {
    let (module, measure) = (editor.module, options.measure);
    let imported = module.imported_functions;
    module.map_bodies(|_, body| body.pass_all_instructions())?;
    let leaves = Leaves::of(module.file, module, measure);
    let layouts = module.map_bodies(|function, _| {
        Ok(leaves.layout(module.file, module, function.index() - imported, measure))
    })?;
    let layouts = layouts.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut words = 0_u32;
    let first_words = Vec::from_iter(layouts.iter().map(|layout| {
        let next = words.saturating_add(layout.bytes / 8);
        std::mem::replace(&mut words, next)
    }));

    let (mut memory, mut first_global, mut companion) = (Memory(0), None, None);
    let exports;
    if options.adds_memory || measure.has_tree() {
        let is_companion = !options.adds_memory;
        let runtime = Runtime::new(
            editor,
            measure,
            layouts.iter(),
            options.limits,
            options.manifest,
            is_companion,
        )?;
        if is_companion {
            let bytes;
            (bytes, exports) = companion::append(editor, &runtime);
            companion = Some(bytes);
        } else {
            (memory, exports) = runtime.append(editor);
        }
    } else {
        crate::edit::limits::GLOBALS.check_output("a module", words as usize)?;
        let first;
        (first, exports) = runtime::append_globals(editor, options.manifest, words);
        first_global = Some(first);
    }
    let node_of = |position: usize| {
        let id = position as u32 + 1;
        match first_global {
            Some(first) => Node::InGlobals(first + first_words[position]),
            None if !measure.has_tree() => Node::At(HEAP.start + 8 * first_words[position]),
            None if leaves.slot_bytes(imported + position as u32).is_some() => Node::InSlot,
            None if companion.is_some() => Node::InCompanion {
                id,
                enter: exports["enter"],
                raise: exports["raise"],
            },
            None => Node::InTree {
                id,
                find_edge: exports["find_edge"],
            },
        }
    };

    let site = editor.add_global(ValType::I32, ROOT_SLOT.into());
    let heap = options
        .plan
        .map(|plan| heap::prepare(editor, plan, Some(&accounting(site, &exports))));
    let has_probes = match &heap {
        Some(heap) => reach::on_stacks(&layouts, imported, |position| {
            heap.allocates(imported + position as u32)
                || heap.has_tripwire(&module.bodies[position])
        }),
        None => vec![true; layouts.len()],
    };
    let probes = Probes {
        measure,
        imported_functions: imported,
        leaves: &leaves,
        memory,
        site: Site::Global(site),
        switch: None,
        has_probes: &|function| has_probes[(function - imported) as usize],
    };
    let called_by_host = reach::called_by_host(module).map_err(Error::invalid)?;
    let results = probes::result_types(editor)?;
    let bodies = module.map_bodies(|function, body| {
        let (index, position) = (function.index(), (function.index() - imported) as usize);
        let role = Role {
            node: node_of(position),
            is_timed: false,
            is_allocator: heap.as_ref().is_some_and(|heap| heap.allocates(index)),
            restores_site: measure.has_tree() && called_by_host.contains(&index),
            results: results[&function.type_index()],
        };
        let Some(heap) = &heap else {
            return Ok((Some(probes.instrument(body, role)?), None));
        };
        let mut edits = Edits::new(body);
        let locals = has_probes[position].then(|| Locals::add(&mut edits));
        let mut own_site = Vec::new();
        if let Some(locals) = locals {
            probes
                .site
                .set_to_local(&mut InstructionSink::new(&mut own_site), locals.node);
        }
        // The heap's probes go first, as a tripwire must not come between a call and its site.
        heap.visit(index, body, &mut edits, &own_site)?;
        let prologue = match locals {
            Some(locals) => {
                let body = &mut function.open(FuncValidatorAllocations::default())?;
                probes.visit(body, &mut edits, role, locals)?
            }
            None => Prologue::default(),
        };
        Ok(heap.finish(index, edits, &prologue))
    })?;
    heap::Probes::set_bodies(editor, bodies);
    Ok((exports, companion))
}

fn accounting(site: u32, exports: &Exports) -> Accounting {
    let functions = Hook::ALL.map(|hook| match hook {
        Hook::Allocated => Some(exports["allocated"]),
        Hook::Freed => Some(exports["freed"]),
        Hook::Grown => Some(exports["grown"]),
        Hook::Deepened => Some(exports["deepened"]),
        Hook::Tripped => Some(exports["tripped"]),
        Hook::Constructed => Some(exports["constructed"]),
        Hook::MayBeTracked | Hook::Entered => None,
    });
    Accounting { site, functions }
}
