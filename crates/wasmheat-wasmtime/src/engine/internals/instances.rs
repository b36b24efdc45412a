//! Where a store lists its instances, which is how a context is known to be live.
//!
//! A stack or a register can hold the context of an instance that is gone, and a new store often
//! has the address of an old one. But a store frees no instance before it is dropped itself, so
//! every context on its list is live. Wasmtime keeps that list private, so it is found once, by
//! watching a store whose instances are known. The answer holds for every store, as the types that
//! hold the list are not generic.

use std::ptr;

use wasmtime::{
    Engine, Memory, MemoryType, Ref, RefType, Store, Table, TableType, ensure, format_err,
};
use wasmtime_environ::{HostPtr, PtrSize, VMCONTEXT_MAGIC};

use super::context::{LinearMemory, first_memory};
use crate::platform::{CheckedMemory, WORD, WordCopier};

/// How many bytes are searched on each side of a store's address.
const STORE_BYTES: isize = 4096;
const MAX_ENTRY_WORDS: usize = 4;
/// The most that an instance may have before its context.
const MAX_HEADER_WORDS: usize = 64;
/// Wasmtime allows 10,000 unless its host says otherwise. Later ones are not looked at.
const MAX_INSTANCES: usize = 1 << 16;
const MAX_STACK_BYTES: usize = 1 << 30;

/// The address of a store's reference to its engine. It is the store's own for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StoreAddress(usize);

/// The way from a store to its instances. Offsets are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct InstanceList {
    /// From the store's address, to the pointer to the list and to its length.
    entries: isize,
    length: isize,
    /// From the store's address, to the part of it that compiled code uses.
    store_context: isize,
    entry_bytes: usize,
    /// In an entry, of the pointer to the instance.
    instance: usize,
    /// In an instance, of its context and of how many memories it defines.
    context: usize,
    memory_count: usize,
}

/// The instances of a store that is running. Nothing here allocates, locks or trusts an address.
pub struct LiveInstances<'a> {
    list: &'a InstanceList,
    store_context: usize,
    entries: usize,
    pub count: usize,
}

impl StoreAddress {
    /// `engine` must be the very reference that the store gives.
    pub fn of(engine: &Engine) -> Self {
        Self(ptr::from_ref(engine).addr())
    }

    pub(super) fn plus(self, offset: isize) -> usize {
        self.0.wrapping_add_signed(offset)
    }
}

impl InstanceList {
    /// `None` unless the store has entered a guest on the stack that `sp` points into. That also
    /// shows that it has not been dropped.
    pub fn of_running(
        &self,
        store: StoreAddress,
        sp: usize,
        memory: &mut CheckedMemory,
    ) -> Option<LiveInstances<'_>> {
        let store_context = store.plus(self.store_context);
        let entry = memory
            .word(store_context + usize::from(HostPtr.vm_store_context().last_wasm_entry_fp()))?;
        (entry.checked_sub(sp)? < MAX_STACK_BYTES).then_some(LiveInstances {
            list: self,
            store_context,
            entries: memory.word(store.plus(self.entries))?,
            count: memory.word(store.plus(self.length))?.min(MAX_INSTANCES),
        })
    }

    /// The frame pointer of the trampoline by which the store's guest has called the host.
    pub fn exit_frame(&self, store: StoreAddress, memory: &mut CheckedMemory) -> Option<usize> {
        let field = HostPtr.vm_store_context().last_wasm_exit_trampoline_fp();
        memory.word(store.plus(self.store_context) + usize::from(field))
    }

    /// Each table or memory that the host makes adds an instance, and needs no compiler. So this makes
    /// three. The list's length is the word that grows by one each time, and the list is the word
    /// near it that leads to them.
    pub(super) fn find(engine: &Engine) -> wasmtime::Result<Self> {
        let copier = WordCopier::new()?;
        let mut store = Store::new(engine, ());
        let address = StoreAddress::of(store.engine());
        let field = |offset: isize| copier.word(address.plus(offset));
        let fields = (-STORE_BYTES..STORE_BYTES).step_by(WORD);
        let mut lengths =
            Vec::from_iter(fields.filter_map(|at| Some((at, field(at).filter(|it| *it < 8)?))));
        let mut keep_those_that_grew = || {
            lengths.retain_mut(|(at, length)| {
                *length += 1;
                field(*at) == Some(*length)
            })
        };
        for _ in 0..2 {
            Table::new(
                &mut store,
                TableType::new(RefType::FUNCREF, 0, None),
                Ref::Func(None),
            )?;
            keep_those_that_grew();
        }
        let memory = Memory::new(&mut store, MemoryType::new(1, Some(1)))?;
        keep_those_that_grew();

        let known = (memory.data_ptr(&store).addr(), memory.data_size(&store));
        let mut found = Vec::new();
        for (length, count) in lengths {
            for entries in [-2, -1, 1, 2].map(|words| length + words * WORD as isize) {
                for entry_bytes in (1..=MAX_ENTRY_WORDS).map(|words| words * WORD) {
                    found.extend((0..entry_bytes).step_by(WORD).filter_map(|instance| {
                        let guess = Self {
                            entries,
                            length,
                            store_context: 0,
                            entry_bytes,
                            instance,
                            context: 0,
                            memory_count: 0,
                        };
                        guess.complete(address, count, known, &copier)
                    }));
                }
            }
        }
        ensure!(found.len() <= 1, "{} places fit", found.len());
        found.pop().ok_or_else(|| format_err!("no place fits"))
    }

    /// Fills in the rest of a guess, if the last of `count` entries then are the trial's two tables
    /// and its memory, whose base and length are `known`.
    fn complete(
        mut self,
        store: StoreAddress,
        count: usize,
        known: (usize, usize),
        copier: &WordCopier,
    ) -> Option<Self> {
        let read = |address: usize| copier.word(address);
        let entries = read(store.plus(self.entries))?;
        let [table, other_table, memory] = [3, 2, 1].map(|back| {
            read(entries.wrapping_add((count - back) * self.entry_bytes + self.instance))
        });
        let instances = [table?, other_table?, memory?];
        let words_at = |offset: usize| instances.map(|it| read(it.wrapping_add(offset)));
        let mut header = (0..MAX_HEADER_WORDS).map(|words| words * WORD);
        self.context = header.find(|at| {
            words_at(*at).map(|it| it.map(|it| it as u32)) == [Some(VMCONTEXT_MAGIC); 3]
        })?;
        self.memory_count = (0..self.context)
            .step_by(WORD)
            .rfind(|at| words_at(*at) == [0, 0, 1].map(Some))?;
        let context = instances[2] + self.context;
        let store_context = read(context + usize::from(HostPtr.vmctx_store_context()))?;
        self.store_context = store_context.wrapping_sub(store.0) as isize;
        let LinearMemory { id, base, length } = LinearMemory::of(context, read)?;
        let fits = self.store_context.abs() < STORE_BYTES
            && id == first_memory(context) + WORD
            && (base, length) == known;
        fits.then_some(self)
    }
}

impl LiveInstances<'_> {
    /// The context of the instance at this position.
    pub fn context(&self, position: usize, memory: &mut CheckedMemory) -> Option<usize> {
        let entry = self.entries.wrapping_add(position * self.list.entry_bytes);
        Some(
            memory
                .word(entry.wrapping_add(self.list.instance))?
                .wrapping_add(self.list.context),
        )
    }

    /// The first memory of one of these contexts, if it has one that is not shared.
    ///
    /// In an instance without a memory, the word that would point to it can be anything. So it is
    /// believed only if it leads to the first memory that a live instance defines.
    pub fn memory_of(&self, context: usize, memory: &mut CheckedMemory) -> Option<LinearMemory> {
        let definition = memory.word(first_memory(context))?;
        let owner = (0..self.count).find_map(|position| {
            let owner = self.context(position, memory)?;
            // A context has a pointer to each memory that it defines, and then their definitions.
            let pointer_bytes = definition
                .checked_sub(first_memory(owner))
                .filter(|it| (1..=100 * WORD).contains(it))?;
            let defined = memory.word(
                owner
                    .wrapping_sub(self.list.context)
                    .wrapping_add(self.list.memory_count),
            )?;
            (pointer_bytes == defined.wrapping_mul(WORD)).then_some(owner)
        })?;
        // A signal can come while the list is being moved, so an entry alone is not enough.
        let store_context = memory.word(owner + usize::from(HostPtr.vmctx_store_context()))?;
        let found = LinearMemory::of(owner, |address| memory.word(address))?;
        (store_context == self.store_context && found.id == definition).then_some(found)
    }
}
