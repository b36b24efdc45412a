//! JavaScript on QuickJS, in Bellard's line of releases and in that of quickjs-ng.
//!
//! No variable leads to the runtime, so it is found among the locals of the interpreter's loop. Its
//! structs change with most releases. Without DWARF, their layout is inferred from the running guest.

mod capture;
mod infer;
mod layout;
mod lines;
mod locate;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use wasmheat_wasm::FileOffset;

use self::capture::Runtime;
use self::layout::Layout;
use self::lines::Lines;
use super::spelled::{Spelled, Speller};
use super::{
    Allocator, Captured, Cursor, Definition, Detected, Language, Machine, Outcome, Piece, Root,
    Step, Symbols,
};
use crate::frame::Frame;
use crate::warnings::without_language;

/// The name of an atom, which is in the data of every release.
pub const ATOM: &str = "<class_fields_init>";
/// What the functions of a `JSMallocFunctions` are called, in their order, if they have no names.
pub const MALLOC_FUNCTIONS: [&str; 4] = [
    "QuickJS's calloc",
    "QuickJS's malloc",
    "QuickJS's free",
    "QuickJS's realloc",
];

/// Values are tried as the runtime of an unknown layout in rounds of this many. One sample offers
/// a few hundred.
const TRIALS_PER_ROUND: u32 = 4096;
/// After so many rounds, only one in as many is made, as the layout may never be found.
const EAGER_ROUNDS: u32 = 64;

pub(super) const DEFINITION: Definition = Definition {
    landmark: ("javascript", "JS_CallInternal"),
    allocators: &[
        Allocator::of_objects(MALLOC_FUNCTIONS[0], "_, count, size"),
        Allocator::of_objects(MALLOC_FUNCTIONS[1], "_, size"),
        Allocator::of_objects(MALLOC_FUNCTIONS[2], "_, ptr"),
        Allocator::of_objects(MALLOC_FUNCTIONS[3], "_, ptr, size"),
    ],
    allocator_fragments: &["alloc", "free"],
    plumbing: &[],
    tables: None,
    dwarf_files: &layout::FILES,
    detect,
};

struct QuickJs {
    /// Where the interpreter's loop starts.
    evaluator: FileOffset,
    layout: Inferred<Layout>,
    /// Only code that has debug information shows these.
    lines: Inferred<Lines>,
    inferences: AtomicU32,
    spelled: Spelled,
}

/// A value that a signal handler may set, as it never waits.
struct Inferred<T> {
    is_claimed: AtomicBool,
    value: OnceLock<T>,
}

impl<T> Inferred<T> {
    fn new(known: Option<T>) -> Self {
        Self {
            is_claimed: known.is_some().into(),
            value: known.map_or_else(OnceLock::new, OnceLock::from),
        }
    }

    fn get_or_infer(&self, infer: impl FnOnce() -> Option<T>) -> Option<&T> {
        if self.value.get().is_none()
            && let Some(value) = infer()
            && !self.is_claimed.swap(true, Relaxed)
        {
            let _ = self.value.set(value);
        }
        self.value.get()
    }
}

fn detect(symbols: &mut dyn Symbols) -> Detected<dyn Language> {
    let binary = symbols.binary().clone();
    let Some((module, evaluator)) = locate::evaluator(&binary)? else {
        return Ok(None);
    };
    let types = symbols.dwarf(module).map(|it| it.types(&layout::FILES));
    let layout = types.as_ref().and_then(Layout::from_dwarf);
    let lines = types.as_ref().and_then(Lines::from_dwarf);
    log::debug!("the DWARF of QuickJS gives {layout:?} and {lines:?}");
    Ok(Some(Arc::new(QuickJs {
        evaluator,
        layout: Inferred::new(layout),
        lines: Inferred::new(lines),
        inferences: AtomicU32::new(0),
        spelled: Spelled::new(symbols, module, &["JS_RunGC", "JS_RunGCInternal"]),
    })))
}

impl QuickJs {
    fn runtime<'m>(&self, memory: &'m [u8], root: u32) -> Option<Runtime<'_, 'm>> {
        let layout = self.layout.get_or_infer(|| {
            let round = self.inferences.fetch_add(1, Relaxed) / TRIALS_PER_ROUND;
            (round < EAGER_ROUNDS || round.is_multiple_of(EAGER_ROUNDS)).then_some(())?;
            infer::layout(memory, root.into())
        })?;
        Runtime::behind(layout, memory, root.into())
    }
}

impl Language for QuickJs {
    fn name(&self) -> &'static str {
        "javascript"
    }

    fn is_interpreted(&self) -> bool {
        true
    }

    fn root(&self) -> Root {
        Root::Argument {
            function: self.evaluator,
        }
    }

    fn is_root(&self, memory: &[u8], value: u32) -> bool {
        self.runtime(memory, value).is_some()
    }

    fn cursor(&self, memory: &[u8], root: u32) -> Option<Cursor> {
        self.runtime(memory, root)?.cursor()
    }

    fn owns(&self, _: &[u8]) -> bool {
        true
    }

    fn capture<'m>(
        &self,
        machine: Machine<'m>,
        max_depth: usize,
        keep: &mut dyn FnMut(Piece<'m>) -> bool,
    ) {
        let [root, cursor] = machine.roots.map(|it| it as u32);
        Speller::run(keep, max_depth, |speller| {
            let runtime = self.runtime(machine.memory, root)?;
            let lines = self.lines.get_or_infer(|| infer::lines(&runtime));
            runtime.spell(lines, cursor.into(), speller)
        });
    }

    fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
        self.spelled.unwind(stack, steps)
    }

    fn describe(&self, id: u32) -> Frame {
        self.spelled.describe(id)
    }

    fn notes(&self, shows_in_use: bool) -> Vec<String> {
        const HELP: &str =
            "build it with DWARF, or give such a build as its symbols (--symbols FILE)";
        if self.layout.value.get().is_none() {
            let has_run = self.inferences.load(Relaxed) > 0;
            return Vec::from_iter(has_run.then(|| {
                without_language(&format!(
                    "the structs of its QuickJS could not be inferred; {HELP}"
                ))
            }));
        }
        let mut notes = Vec::new();
        if self.lines.value.get().is_none() {
            notes.push(format!(
                "shows JavaScript without files and lines; if its bytecode is not stripped, {HELP}"
            ));
        }
        if shows_in_use {
            notes.push(
                "counts garbage in a cycle of references as in use until QuickJS's collector has \
                 freed it"
                    .to_owned(),
            );
        }
        notes
    }
}
