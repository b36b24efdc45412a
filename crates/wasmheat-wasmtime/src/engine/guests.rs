//! Every guest of one profiler, and how long each is kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use wasmheat_core::code_map::CodeMap;
use wasmheat_core::guest::{Guest, GuestId, GuestMap};
use wasmheat_core::sync::lock;
use wasmheat_core::wasm::Wasm;
use wasmheat_symbols::without_language;

use super::compiled::Compiled;
use super::internals::self_check;
use super::runtime::LanguageRuntime;

#[derive(Default)]
pub struct Guests {
    /// Whether stacks are to be those of a guest's language.
    follows_languages: bool,
    table: RwLock<GuestTable>,
    retention: Mutex<Retention>,
}

/// A copy keeps its guests' code mapped, so no other code can take their addresses.
#[derive(Clone, Default)]
pub struct GuestTable {
    /// A guest that was removed stays here while a recording may need its names.
    by_id: GuestMap,
    /// Of the guests whose language is followed.
    runtimes: BTreeMap<GuestId, Arc<LanguageRuntime>>,
    /// Where each guest's machine code lies, in ascending order.
    by_address: Vec<(Range<usize>, GuestId)>,
    next_id: u32,
    /// Differs after every change.
    version: u64,
}

#[derive(Default)]
struct Retention {
    last_ticket: u64,
    open: BTreeSet<u64>,
    /// Removed guests, each with the ticket of the newest [`RetainGuard`] at its removal.
    removed: VecDeque<(u64, GuestId)>,
}

/// Keeps the guests that are removed while it lives.
pub struct RetainGuard {
    guests: Arc<Guests>,
    ticket: u64,
}

impl Guests {
    pub fn new(follows_languages: bool) -> Arc<Self> {
        Arc::new(Self {
            follows_languages,
            ..Self::default()
        })
    }

    /// Adds a guest. Adding the same compiled code again only replaces its symbols.
    pub fn add(&self, compiled: &Compiled, wasm: &Wasm, code: CodeMap) -> GuestId {
        let (name, mut notes) = (wasm.name(), self_check::notes_on_code(compiled, &code));
        let is_outline = wasm.binary().is_outline();
        notes.extend(is_outline.then(|| {
            format!(
                "{name} has no lines, and its imports no names, as only its compiled code is known; \
                 run it with the .wasm file that it was compiled from (--symbols FILE)"
            )
        }));
        // A language's memory is found from the native stack, where Pulley has no frames.
        let language = (self.follows_languages && !is_outline && !compiled.engine().is_pulley())
            .then(|| wasm.symbolizer().language());
        let runtime = language.flatten().and_then(|language| {
            log::debug!("{name} is a guest in {}", language.name());
            let note = |cause: &str| format!("{name} {}", without_language(cause));
            let runtime = LanguageRuntime::new(language, wasm.binary(), compiled, &code);
            runtime.map_err(|cause| notes.push(note(&cause))).ok()
        });
        let text = compiled.addresses();
        // An interpreter's frames are numbered by the `Wasm` that recorded them, so that one stays
        // with its id for as long as a recording needs it.
        if self.read().is_interpreted_at(text.start) {
            self.remove(compiled);
        }
        log::debug!("the code of {name} lies at {text:#x?}");
        self.insert(
            text,
            Guest {
                wasm: wasm.clone(),
                code,
                notes,
            },
            runtime,
        )
    }

    pub fn insert(
        &self,
        text: Range<usize>,
        guest: Guest,
        runtime: Option<LanguageRuntime>,
    ) -> GuestId {
        let table = &mut *self.write();
        let position = table.address_position(&text).unwrap_or_else(|position| {
            table
                .by_address
                .insert(position, (text, GuestId(table.next_id)));
            table.next_id += 1;
            position
        });
        let id = table.by_address[position].1;
        table.by_id.insert(id, Arc::new(guest));
        table.runtimes.remove(&id);
        table.runtimes.extend(runtime.map(|it| (id, Arc::new(it))));
        id
    }

    /// Gives a known guest a language that would not be detected in it.
    #[cfg(test)]
    pub fn set_language(
        &self,
        compiled: &Compiled,
        language: Arc<dyn wasmheat_symbols::languages::Language>,
    ) {
        let table = &mut *self.write();
        let (id, _) = table.at(compiled.addresses().start).unwrap();
        let Guest { wasm, code, .. } = &*table.by_id[&id];
        let runtime = LanguageRuntime::new(language, wasm.binary(), compiled, code).unwrap();
        table.runtimes.insert(id, Arc::new(runtime));
    }

    /// Returns whether it was known. It is let go once the guards that exist now are dropped.
    pub fn remove(&self, compiled: &Compiled) -> bool {
        let mut table = self.write();
        let Ok(position) = table.address_position(&compiled.addresses()) else {
            return false;
        };
        let (_, id) = table.by_address.remove(position);
        drop(table);
        self.change_retention(|retention| retention.removed.push_back((retention.last_ticket, id)));
        true
    }

    pub fn retain(self: &Arc<Self>) -> RetainGuard {
        let mut retention = lock(&self.retention);
        retention.last_ticket += 1;
        let ticket = retention.last_ticket;
        retention.open.insert(ticket);
        RetainGuard {
            guests: self.clone(),
            ticket,
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, GuestTable> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// A copy, so that looking up names never holds up the samplers or the adding of a guest.
    pub fn copy(&self) -> GuestMap {
        self.read().by_id.clone()
    }

    /// Brings a copy of the table up to date. Returns whether it has changed.
    pub fn update(&self, copy: &mut GuestTable) -> bool {
        let table = self.read();
        let is_stale = copy.version != table.version;
        if is_stale {
            copy.clone_from(&table);
        }
        is_stale
    }

    /// Never waits, so a signal handler may call it.
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, GuestTable>> {
        self.table.try_read().ok()
    }

    fn write(&self) -> RwLockWriteGuard<'_, GuestTable> {
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        table.version += 1;
        table
    }

    /// Makes a change, and then lets go of the guests that no guard keeps.
    fn change_retention(&self, change: impl FnOnce(&mut Retention)) {
        let mut retention = lock(&self.retention);
        change(&mut retention);
        let oldest = retention.open.first().copied().unwrap_or(u64::MAX);
        let count = retention
            .removed
            .partition_point(|(last, _)| *last < oldest);
        let released = BTreeSet::from_iter(retention.removed.drain(..count).map(|(_, id)| id));
        drop(retention);
        if !released.is_empty() {
            let mut table = self.write();
            let gone = Vec::from_iter(
                released
                    .iter()
                    .map(|id| (table.by_id.remove(id), table.runtimes.remove(id))),
            );
            // Unmapping their code must not hold up the samplers.
            drop(table);
            drop(gone);
        }
    }
}

impl Drop for RetainGuard {
    fn drop(&mut self) {
        (self.guests).change_retention(|retention| _ = retention.open.remove(&self.ticket));
    }
}

impl GuestTable {
    /// The guests that have not been let go.
    pub fn guests(&self) -> &GuestMap {
        &self.by_id
    }

    /// For an id that this very table has given or found.
    #[inline]
    pub fn code(&self, id: GuestId) -> &CodeMap {
        &self.by_id[&id].code
    }

    #[inline]
    pub fn runtime(&self, id: GuestId) -> Option<&LanguageRuntime> {
        self.runtimes.get(&id).map(Arc::as_ref)
    }

    /// The guest whose machine code holds `address`, and the addresses of all that code.
    pub fn at(&self, address: usize) -> Option<(GuestId, Range<usize>)> {
        let position = (self.by_address).partition_point(|(text, _)| text.end <= address);
        let (text, id) = self.by_address.get(position)?;
        text.contains(&address).then(|| (*id, text.clone()))
    }

    fn is_interpreted_at(&self, address: usize) -> bool {
        let runtime = self.at(address).and_then(|(id, _)| self.runtime(id));
        runtime.is_some_and(|runtime| runtime.language.is_interpreted())
    }

    fn address_position(&self, text: &Range<usize>) -> Result<usize, usize> {
        (self.by_address).binary_search_by_key(&text.start, |(known, _)| known.start)
    }
}
