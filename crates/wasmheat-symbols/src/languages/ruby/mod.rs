//! CRuby 3.4, as ruby.wasm builds it.
//!
//! Most of its published builds are stripped. So the layout of its structs is taken as known, and
//! each frame is checked against the tags that Ruby gives its objects.

mod capture;
mod objects;
mod variables;

use std::sync::Arc;

use memchr::memmem;

use self::capture::Thread;
use self::variables::Variables;
use super::spelled::{Spelled, Speller};
use super::{
    Allocator, Captured, Definition, Detected, Language, Machine, Outcome, Piece, Root, Step,
    Symbols, module_with_data,
};
use crate::frame::Frame;
use crate::warnings::without_language;

/// The start of the names of some variables of the environment, which every CRuby reads.
const SETTING: &str = "RUBY_GC_HEAP_";
const DESCRIPTION: &str = "ruby 3.4.";

pub(super) const DEFINITION: Definition = Definition {
    landmark: ("ruby", "vm_exec_core"),
    allocators: &[
        Allocator::of_objects("rb_wb_protected_newobj_of", "_, _, _, size"),
        Allocator::of_objects("rb_wb_unprotected_newobj_of", "_, _, size"),
        Allocator::of_objects("newobj_of", "_, _, _, _, _, _, _, size"),
        Allocator::of_objects("rb_gc_obj_free", "_, ptr"),
    ],
    allocator_fragments: &["new", "free"],
    plumbing: &[],
    tables: None,
    dwarf_files: &[],
    detect,
};

struct Ruby {
    variables: Variables,
    spelled: Spelled,
}

fn detect(symbols: &mut dyn Symbols) -> Detected<dyn Language> {
    let binary = symbols.binary().clone();
    let Some(module) = module_with_data(&binary, SETTING) else {
        return Ok(None);
    };
    let core = &binary.modules()[module];
    if memmem::find(&binary.bytes()[core.data.clone()], DESCRIPTION.as_bytes()).is_none() {
        return Err("it holds Ruby, of which only version 3.4 is known".to_owned());
    }
    if core.globals.iter().any(|it| it.import_name.is_some()) || core.bodies.is_empty() {
        return Err("its Ruby is a shared library; build it with static linking".to_owned());
    }
    let collectors = ["gc_start", "gc_continue", "gc_rest"];
    Ok(Some(Arc::new(Ruby {
        variables: Variables::of(&binary, core),
        spelled: Spelled::new(symbols, module, &collectors),
    })))
}

impl Language for Ruby {
    fn name(&self) -> &'static str {
        "ruby"
    }

    fn is_interpreted(&self) -> bool {
        true
    }

    fn root(&self) -> Root {
        Root::Memory
    }

    fn owns(&self, memory: &[u8]) -> bool {
        self.variables.fit_in(memory)
    }

    fn capture<'m>(
        &self,
        Machine { memory, .. }: Machine<'m>,
        max_depth: usize,
        keep: &mut dyn FnMut(Piece<'m>) -> bool,
    ) {
        Speller::run(keep, max_depth, |speller| {
            // Until Ruby has started, there is no stack.
            let Some((context, symbols)) = self.variables.read(memory) else {
                return Some(());
            };
            Thread::new(memory, context, symbols).spell(speller)
        });
    }

    fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
        self.spelled.unwind(stack, steps)
    }

    fn describe(&self, id: u32) -> Frame {
        self.spelled.describe(id)
    }

    fn notes(&self, shows_in_use: bool) -> Vec<String> {
        if self.variables.are_missed() {
            let cause = "no running Ruby was found in it, as ruby.wasm's builds of 3.4 have one";
            return vec![without_language(cause)];
        }
        let note = shows_in_use.then_some(
            "counts Ruby's garbage as in use until the collector has swept it; to see only \
             what is kept alive, end the script with GC.start",
        );
        Vec::from_iter(note.map(str::to_owned))
    }
}
