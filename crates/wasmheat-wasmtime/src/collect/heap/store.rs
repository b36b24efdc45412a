//! What the heap's collectors know of one store, until it is dropped.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use wasmheat_core::sync::lock;

use super::{HeapCollector, HeapFactory};
use crate::engine::store::AnyStore;

#[derive(Default)]
pub(super) struct StoreState {
    /// A guest tells each depth only once, perhaps before a recording.
    pub stack_bytes: AtomicU64,
    /// The collectors that hold blocks of this store, and the memories that those are in.
    memories: Mutex<Vec<(Weak<HeapCollector>, usize)>>,
}

impl StoreState {
    pub fn of(store: &mut dyn AnyStore, factory: &HeapFactory) -> Arc<Self> {
        let Ok(state) = factory.stores.get_or_make(store.address(), || {
            let state = Arc::new(Self::default());
            store.keep(factory.empty_type(store.engine()), state.clone());
            Ok::<_, Infallible>(state)
        });
        state
    }

    pub fn deepen(&self, bytes: u64) {
        self.stack_bytes.fetch_max(bytes, Relaxed);
    }

    /// Has the collector forget this memory when the store ends.
    pub fn note_memory(&self, collector: &Arc<HeapCollector>, memory: usize) {
        let mut memories = lock(&self.memories);
        memories.retain(|(known, id)| {
            known.strong_count() > 0 && (known.as_ptr(), *id) != (Arc::as_ptr(collector), memory)
        });
        memories.push((Arc::downgrade(collector), memory));
    }
}

impl Drop for StoreState {
    fn drop(&mut self) {
        for (collector, memory) in lock(&self.memories).drain(..) {
            if let Some(collector) = collector.upgrade()
                && let Some(state) = &mut *lock(&collector.state)
            {
                state.forget_memory(
                    (std::ptr::from_ref(self).addr(), memory),
                    &collector.tracked,
                );
            }
        }
    }
}
