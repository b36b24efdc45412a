//! The strategy that counts inside the guest.
//!
//! The words of the indirect calls come first, then one for each counted instruction. A call has
//! slots of a table index and its count, the busiest first, then a count of the calls that are in
//! no slot. A slot's count is exact from the moment that its callee got the slot.

use std::collections::HashMap;

use wasm_encoder::{BlockType, ExportKind, InstructionSink, ValType};

use super::manifest::Manifest;
use super::places::places;
use super::{Instrumentation, Storage, Subject};
use crate::Error;
use crate::edit::editor::ModuleEditor;
use crate::edit::edits::Edits;
use crate::edit::limits;
use crate::edit::words::{Store, add_function};
use crate::pgo::graph::Bulk;

pub(super) const SLOTS: u32 = 8;
pub(super) const UNSLOTTED: u32 = 2 * SLOTS;
/// The calls that found no slot since the last slot changed hands.
const PRESSURE: u32 = UNSLOTTED + 1;
pub(super) const SITE_WORDS: u32 = PRESSURE + 1;

/// No instruction that starts with this byte ends with it, so a place after it is within one.
const BULK_PREFIX: u8 = 0xfc;
const WORDS_PER_PAGE: u64 = 1 << 13;
/// The first module's counter memory has this maximum, which is no round number, and so on down.
const FIRST_MAXIMUM_PAGES: u64 = 0xFB0D;

pub(super) fn add(
    subject: &Subject<'_>,
    editor: &mut ModuleEditor<'_>,
    manifest: &mut Manifest,
    storage: Option<Storage>,
) -> Result<(), Error> {
    let module = subject.module;
    manifest.first_function = module.first_body;
    manifest.sites = subject.sites().collect();
    manifest.functions = module.map_bodies(|_, body| places(body, module.has_tags))?;
    let store = add_store(subject, editor, manifest, storage)?;
    let reader = store.add_reader(editor, manifest.words() as u32);
    editor.add_export(Instrumentation::READER, ExportKind::Func, reader);

    let (mut sites, mut shared, mut next_word) = (HashMap::new(), None, 0);
    for &site in &manifest.sites {
        let mut add_tally = |parameters: usize, store| {
            let types = &[ValType::I32; 2][..parameters];
            add_function(editor, types, &[], &|code| {
                tally(code, store, parameters as u32)
            })
        };
        // Globals cannot be indexed, so there each call needs a function of its own.
        let tally = match store {
            Store::Globals(first) => add_tally(1, Store::Globals(first + next_word)),
            Store::Memory(memory) | Store::Window { memory, .. } => {
                *shared.get_or_insert_with(|| add_tally(2, Store::Window { memory, local: 1 }))
            }
        };
        sites.insert(site, (next_word, tally));
        next_word += SITE_WORDS;
    }
    let at_site = |code: &mut InstructionSink<'_>, site: u32, callee: u32| {
        let (word, tally) = sites[&site];
        is_in_slot(code, store, word, callee);
        store.increment(code.if_(BlockType::Empty), word + 1);
        code.else_().local_get(callee);
        if shared.is_some() {
            code.i32_const((word * 8) as i32);
        }
        code.call(tally).end();
    };

    let mut first_words = Vec::new();
    for places in &manifest.functions {
        first_words.push(next_word);
        next_word += places.len() as u32;
    }
    editor.set_bodies(module.map_bodies(|function, body| {
        let defined = (function.index() - module.imported_functions) as usize;
        let places = manifest.functions[defined].iter();
        let mut places = places.zip(first_words[defined]..).peekable();
        let (start, bytes) = (body.range.start, body.bytes);
        let mut length = None;
        let at_offset = |offset: usize, edits: &mut Edits<'_>| {
            let mut word_at = |offset| places.next_if(|(at, _)| start + **at as usize == offset);
            if let Some((_, word)) = word_at(offset) {
                edits.insert(offset, |code| store.increment(code, word));
            }
            if bytes[offset - start] == BULK_PREFIX
                && let Some((_, word)) = word_at(Bulk::short_counter(offset))
            {
                let length = *length.get_or_insert_with(|| edits.add_local(ValType::I32));
                edits.insert(offset, |code| {
                    code.local_tee(length)
                        .local_get(length)
                        .i32_const(1)
                        .i32_sub();
                    code.i32_const(Bulk::SHORT_BYTES).i32_lt_u();
                    store.increment(code.if_(BlockType::Empty), word);
                    code.end();
                });
            }
        };
        subject.probe(body, at_offset, at_site).map(Some)
    })?);
    Ok(())
}

fn add_store(
    subject: &Subject<'_>,
    editor: &mut ModuleEditor<'_>,
    manifest: &mut Manifest,
    storage: Option<Storage>,
) -> Result<Store, Error> {
    let (words, first_global) = (manifest.words(), subject.module.globals.len() as u32);
    match (
        storage,
        u64::from(first_global) + words <= limits::GLOBALS.most as u64,
    ) {
        (Some(Storage::Globals), false) => {
            return Err(Error::setting(
                "it needs more counters than a module may have globals; keep them in a memory",
            ));
        }
        (Some(Storage::Globals) | None, true) => {
            for _ in 0..words {
                editor.add_global(ValType::I64, 0);
            }
            return Ok(Store::Globals(first_global));
        }
        _ => {}
    }
    let minimum = words.div_ceil(WORDS_PER_PAGE);
    let maximum = FIRST_MAXIMUM_PAGES.saturating_sub(subject.module.position as u64);
    let marks = FIRST_MAXIMUM_PAGES.saturating_sub(subject.survey.binary.modules.len() as u64 - 1)
        ..=FIRST_MAXIMUM_PAGES;
    let is_alike =
        |memory: &wasmparser::MemoryType| memory.maximum.is_some_and(|it| marks.contains(&it));
    if minimum > maximum || subject.module.memories.iter().any(is_alike) {
        let what = "the memory limits that mark the counters' own memory";
        return Err(Error::unsupported(what));
    }
    manifest.pages = Some((minimum, maximum));
    Ok(Store::Memory(editor.add_memory((minimum, maximum))))
}

fn is_in_slot(code: &mut InstructionSink<'_>, store: Store, word: u32, callee: u32) {
    store.get(code, word);
    code.i32_wrap_i64().local_get(callee).i32_eq();
}

/// Counts a call whose callee, local 0, is not in the first slot.
fn tally(code: &mut InstructionSink<'_>, store: Store, scratch: u32) {
    let constant = |code: &mut InstructionSink<'_>, word, value| {
        store.set(code, word, |code| _ = code.i64_const(value));
    };
    let take_slot = |code: &mut InstructionSink<'_>, key| {
        store.set(code, key, |code| _ = code.local_get(0).i64_extend_i32_u());
        constant(code, key + 1, 1);
    };
    for key in (0..SLOTS).map(|slot| 2 * slot) {
        store.get(code, key + 1);
        take_slot(code.i64_eqz().if_(BlockType::Empty), key);
        code.return_().end();
        if key == 0 {
            continue;
        }
        is_in_slot(code, store, key, 0);
        store.increment(code.if_(BlockType::Empty), key + 1);
        // Moving up only on a clear lead keeps two even callees from swapping for ever.
        store.get(code, key + 1);
        store.get(code, key - 1);
        code.i64_const(1).i64_shl().i64_le_u().br_if(1);
        for word in [key, key + 1] {
            store.get(code, word);
            code.local_set(scratch);
            store.set(code, word, |code| store.get(code, word - 2));
            store.set(code, word - 2, |code| _ = code.local_get(scratch));
        }
        code.return_().end();
    }
    // The last slot changes hands when more calls have missed than it has counted, so that the
    // callees of a program's start cannot keep out those of its main work.
    let last = UNSLOTTED - 2;
    store.increment(code, PRESSURE);
    store.get(code, PRESSURE);
    store.get(code, last + 1);
    store.increment(code.i64_le_u().if_(BlockType::Empty), UNSLOTTED);
    store.set(code.else_(), UNSLOTTED, |code| {
        store.get(code, UNSLOTTED);
        store.get(code, last + 1);
        code.i64_add();
    });
    take_slot(code, last);
    constant(code, PRESSURE, 0);
    code.end();
}
