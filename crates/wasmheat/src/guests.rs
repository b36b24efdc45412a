//! Every guest of one profiler, and how long each is kept.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::compiled::Compiled;
use crate::guest::Guest;
use crate::sync::lock;

/// The position of a [`Guest`] in the order of registration. None is given twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct GuestId(pub u32);

#[derive(Default)]
pub(crate) struct Guests {
    table: RwLock<GuestTable>,
    holds: Mutex<Holds>,
}

/// A copy keeps its guests' code mapped, so no other code can take their addresses.
#[derive(Clone, Default)]
pub(crate) struct GuestTable {
    /// Ascending. A guest that was removed stays here while a recording may need its names.
    by_id: Vec<(GuestId, Arc<Guest>)>,
    /// Where each guest's machine code lies, in ascending order.
    by_address: Vec<(Range<usize>, GuestId)>,
    next_id: u32,
    /// Differs after every change.
    version: u64,
}

#[derive(Default)]
struct Holds {
    last_ticket: u64,
    open: BTreeSet<u64>,
    /// Each with the last ticket that was given before its removal.
    removed: VecDeque<(u64, GuestId)>,
}

/// Keeps the guests that are removed while it lives.
pub(crate) struct Hold {
    guests: Arc<Guests>,
    ticket: u64,
}

impl Guests {
    /// Adds a guest. Adding the same compiled code again only replaces its symbols.
    pub fn add(&self, guest: Guest) -> GuestId {
        let text = addresses(&guest.compiled);
        let mut table = self.write();
        let found = table.address_position(&text);
        if let Ok(position) = found {
            let id = table.by_address[position].1;
            table.by_id.retain(|(known, _)| *known != id);
            let position = table.by_id.partition_point(|(known, _)| *known < id);
            table.by_id.insert(position, (id, Arc::new(guest)));
            return id;
        }
        let id = GuestId(table.next_id);
        table.next_id += 1;
        table.by_id.push((id, Arc::new(guest)));
        if let Err(position) = found {
            table.by_address.insert(position, (text, id));
        }
        id
    }

    /// Returns whether it was known. It is let go once the holds that exist now have ended.
    pub fn remove(&self, compiled: &Compiled) -> bool {
        let mut table = self.write();
        let Ok(position) = table.address_position(&addresses(compiled)) else {
            return false;
        };
        let (_, id) = table.by_address.remove(position);
        drop(table);
        self.change_holds(|holds| holds.removed.push_back((holds.last_ticket, id)));
        true
    }

    pub fn hold(self: &Arc<Self>) -> Hold {
        let mut holds = lock(&self.holds);
        holds.last_ticket += 1;
        let ticket = holds.last_ticket;
        holds.open.insert(ticket);
        Hold {
            guests: self.clone(),
            ticket,
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, GuestTable> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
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
    #[cfg(signal_sampler)]
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, GuestTable>> {
        self.table.try_read().ok()
    }

    fn write(&self) -> RwLockWriteGuard<'_, GuestTable> {
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        table.version += 1;
        table
    }

    /// Then lets go of the guests that no hold keeps.
    fn change_holds(&self, change: impl FnOnce(&mut Holds)) {
        let mut holds = lock(&self.holds);
        change(&mut holds);
        let oldest = holds.open.first().copied().unwrap_or(u64::MAX);
        let count = holds.removed.partition_point(|(last, _)| *last < oldest);
        let unheld = BTreeSet::from_iter(holds.removed.drain(..count).map(|(_, id)| id));
        drop(holds);
        if !unheld.is_empty() {
            let mut table = self.write();
            let gone = Vec::from_iter(table.by_id.extract_if(.., |(id, _)| unheld.contains(id)));
            // Unmapping their code must not hold up the samplers.
            drop(table);
            drop(gone);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        (self.guests).change_holds(|holds| _ = holds.open.remove(&self.ticket));
    }
}

impl GuestTable {
    /// `None` if it has been removed and let go.
    #[inline]
    pub fn find(&self, id: GuestId) -> Option<&Arc<Guest>> {
        let position = self.by_id.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(&self.by_id[position].1)
    }

    /// For an id that this very table has given or found.
    #[inline]
    pub fn get(&self, id: GuestId) -> &Arc<Guest> {
        self.find(id).expect("the id is of this table")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Guest> {
        self.by_id.iter().map(|(_, guest)| guest.as_ref())
    }

    /// The guest whose machine code holds `address`, and the addresses of all that code.
    pub fn at(&self, address: usize) -> Option<(GuestId, Range<usize>)> {
        let position = (self.by_address).partition_point(|(text, _)| text.end <= address);
        let (text, id) = self.by_address.get(position)?;
        text.contains(&address).then(|| (*id, text.clone()))
    }

    fn address_position(&self, text: &Range<usize>) -> Result<usize, usize> {
        (self.by_address).binary_search_by_key(&text.start, |(known, _)| known.start)
    }
}

/// A guest without code gets an empty range within its image, which tells it from all others.
fn addresses(compiled: &Compiled) -> Range<usize> {
    let text = match compiled.text() {
        [] => compiled.image()[..0].as_ptr_range(),
        text => text.as_ptr_range(),
    };
    text.start.addr()..text.end.addr()
}
