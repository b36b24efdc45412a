//! Trying what wasmheat assumes of Wasmtime, before anything relies on it.
//!
//! | Part | Tried on | If it fails |
//! |---|---|---|
//! | A store's list of instances | A store of our own | Guests show wasm stacks, and a note says why |
//! | The globals in a context | A small instance | The same, for a language that needs them |
//! | Prologues, and the names of helpers | Each guest's own code | A note says what may be missing |
//! | Trampolines, with contexts and frame pointers | A small guest | Heap profiles are refused |
//! | The mark of the probes' memory | A small module | Exact profiles are refused |
//! | Pulley's registers | A small guest | The signal sampler refuses Pulley |
//!
//! A trial reads through the system, which fails where a wrong address would fault. What has passed
//! is kept if it holds for the whole process. What has failed is tried again, as the cause may have
//! been a passing lack of memory or files.

use std::sync::OnceLock;

use wasmheat_core::code_map::{CodeMap, FunctionKind, INLINING_NOTE};
use wasmheat_core::unwind::prologues;
use wasmtime::{Engine, Inlining};

use super::image;
use super::instances::InstanceList;
use crate::engine::compiled::Compiled;

/// An error is the part of a sentence that gives a cause.
type Checked<T> = Result<T, String>;

pub fn instance_list(engine: &Engine) -> Checked<InstanceList> {
    static FOUND: OnceLock<InstanceList> = OnceLock::new();
    once(&FOUND, || {
        check("a store's list of instances", InstanceList::find(engine))
    })
}

/// Without a compiler nothing is tried. The offsets still are those that Wasmtime's own crate gives,
/// and such a build has only samplers, which check each address before they read it.
pub fn globals() -> Checked<()> {
    #[cfg(feature = "cranelift")]
    {
        static PASSED: OnceLock<()> = OnceLock::new();
        once(&PASSED, || {
            check("an instance's globals", super::context::trial())
        })?;
    }
    Ok(())
}

/// What a profile of this code must say of the parts that have failed on it.
pub fn notes_on_code(compiled: &Compiled, code: &CodeMap) -> Vec<String> {
    let mut notes = Vec::new();
    if cfg!(signal_sampler) && !compiled.engine().is_pulley() {
        // The code of a probe may be ours.
        let by_wasmtime = (code.functions.iter()).filter(|it| it.kind != FunctionKind::Probe);
        let starts = by_wasmtime.map(|function| function.text.start);
        notes.extend(prologues::note_on_unknown(code.text(), starts));
    }
    if code
        .builtins
        .iter()
        .any(|(_, name)| name == image::GC_ALLOCATION)
    {
        notes.push(format!(
            "with this engine's collector, [engine] {} both allocates and collects; the copying \
             collector tells the two apart (-C collector=copying)",
            image::GC_ALLOCATION
        ));
    }
    // Probes keep the stacks of a rewritten module, whatever is inlined.
    let inlining = compiled.engine().get_compiler_inlining();
    if code.rewriting.is_none() && !matches!(inlining, Inlining::No | Inlining::Intrinsics) {
        notes.push(format!("the engine inlines functions, {INLINING_NOTE}"));
    }
    // Code without named helpers may just need none.
    if code.builtins.is_empty()
        && !code.functions.is_empty()
        && image::has_symbols(compiled)
        && let Err(cause) = builtin_names(compiled.engine())
    {
        notes.push(format!(
            "the engine's helpers all show as [engine], as {cause}"
        ));
    }
    notes
}

fn builtin_names(engine: &Engine) -> Checked<()> {
    #[cfg(feature = "cranelift")]
    {
        static PASSED: OnceLock<()> = OnceLock::new();
        let trial = || {
            let compiled = Compiled::from_text(
                engine,
                "(module (memory 0) (func (drop (memory.grow (i32.const 0)))))",
            )?;
            wasmtime::ensure!(
                !image::builtins(&compiled, 0).is_empty() || !image::has_symbols(&compiled),
                "none has a known name"
            );
            Ok(())
        };
        once(&PASSED, || check("the names of helpers", trial()))?;
    }
    Ok(())
}

#[cfg(feature = "heap")]
pub fn trampolines(engine: &Engine) -> Checked<()> {
    check(
        "a trampoline into the host",
        super::trampolines::trial::run(engine),
    )
}

/// Returns a module that has only a marked memory.
#[cfg(feature = "exact")]
pub fn probe_memory(engine: &Engine) -> Checked<wasmtime::Module> {
    check(
        "the mark of the probes' memory",
        super::probe_memory::trial(engine),
    )
}

#[cfg(feature = "pulley")]
pub fn pulley_registers() -> Checked<super::pulley::Layout> {
    static FOUND: OnceLock<super::pulley::Layout> = OnceLock::new();
    once(&FOUND, || {
        check(
            "the registers of Pulley's interpreter",
            super::pulley::Layout::find(),
        )
    })
}

fn check<T>(part: &str, trial: wasmtime::Result<T>) -> Checked<T> {
    log::debug!(
        "the self-check of {part} has {}",
        if trial.is_ok() { "passed" } else { "failed" }
    );
    trial.map_err(|cause| format!("the check of {part} fails on this Wasmtime: {cause:#}"))
}

fn once<T: Copy>(passed: &OnceLock<T>, check: impl FnOnce() -> Checked<T>) -> Checked<T> {
    match passed.get() {
        Some(known) => Ok(*known),
        None => check().map(|found| *passed.get_or_init(|| found)),
    }
}

#[cfg(all(
    test,
    signal_sampler,
    feature = "exact",
    feature = "heap",
    feature = "pulley"
))]
mod tests {
    use wasmheat_core::code_map::{CompiledFunction, FunctionKind, TextOffset};

    use super::*;

    #[test]
    fn every_part_passes_on_this_wasmtime() {
        let engine = Engine::default();
        instance_list(&engine).unwrap();
        globals().unwrap();
        builtin_names(&engine).unwrap();
        trampolines(&engine).unwrap();
        probe_memory(&engine).unwrap();
        pulley_registers().unwrap();
    }

    #[test]
    fn an_unknown_prologue_gets_a_note() {
        let compiled = Compiled::from_text(&Engine::default(), "(module (func nop))").unwrap();
        let notes_from = |start| {
            let mut code = image::text_only(&compiled);
            let text = TextOffset(start)..TextOffset(8);
            code.functions.push(CompiledFunction {
                text,
                body: None,
                kind: FunctionKind::Ordinary,
            });
            notes_on_code(&compiled, &code)
        };
        assert_eq!(notes_from(0), [""; 0]);
        assert!(matches!(&notes_from(4)[..], [note] if note.contains("unknown way")));
    }
}
