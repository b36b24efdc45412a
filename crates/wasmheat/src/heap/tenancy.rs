//! What the heap's collectors know of one store, until it is dropped.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use wasmtime::{Engine, Func, FuncType, Store};

use super::Collector;
use crate::stores::StoreKey;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Tenancy {
    /// A guest tells each depth only once, perhaps before a recording.
    pub stack_bytes: AtomicU64,
    /// The collectors that hold blocks of this store, and the memories that those are in.
    memories: Mutex<Vec<(Weak<Collector>, usize)>>,
}

impl Tenancy {
    pub fn of<T>(store: &mut Store<T>, collector: &Collector) -> Arc<Self> {
        let key = StoreKey::of(store);
        let make = || {
            let tenancy = Arc::new(Self::default());
            // A store keeps its functions to the end, and its hooks are left to the embedder.
            let held = tenancy.clone();
            let ty = marker_type(store.engine(), collector);
            Func::new(store, ty, move |_, _, _| {
                let _held = &held;
                Ok(())
            });
            Ok::<_, Infallible>(tenancy)
        };
        let Ok(tenancy) = collector.programs.stores.get_or_make(key, make);
        tenancy
    }

    pub fn deepen(&self, bytes: u64) {
        self.stack_bytes.fetch_max(bytes, Relaxed);
    }

    /// Has the collector forget this memory when the store ends.
    pub fn note_memory(&self, collector: &Arc<Collector>, memory: usize) {
        let mut memories = lock(&self.memories);
        memories.retain(|(known, id)| {
            known.strong_count() > 0 && (known.as_ptr(), *id) != (Arc::as_ptr(collector), memory)
        });
        memories.push((Arc::downgrade(collector), memory));
    }
}

fn marker_type(engine: &Engine, collector: &Collector) -> FuncType {
    let guests = collector.guests.read();
    let mut kept = guests
        .iter()
        .filter_map(|guest| guest.heap.marker_type.as_ref());
    let kept = kept.find(|ty| Engine::same(ty.engine(), engine));
    kept.cloned()
        .unwrap_or_else(|| FuncType::new(engine, [], []))
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        for (collector, memory) in lock(&self.memories).drain(..) {
            if let Some(collector) = collector.upgrade()
                && let Some(ledger) = &mut *lock(&collector.ledger)
            {
                ledger.forget_memory(
                    (std::ptr::from_ref(self).addr(), memory),
                    &collector.tracked,
                );
            }
        }
    }
}
