//! State that belongs to one store, and ends with it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use foldhash::fast::RandomState;
use wasmtime::Store;

use crate::sync::lock;

/// The address of a store's data, which is the store's own for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StoreKey(usize);

impl StoreKey {
    pub fn of<T>(store: &Store<T>) -> Self {
        Self(std::ptr::from_ref(store.data()).addr())
    }
}

/// Where a store lies in the host's memory, roughly. No guest can know that.
#[derive(Clone, Copy)]
#[cfg_attr(not(signal_sampler), allow(dead_code))]
pub(crate) struct StorePlace {
    data: usize,
    reach: usize,
}

#[cfg_attr(not(signal_sampler), allow(dead_code))]
impl StorePlace {
    /// `data` is the store's. Wasmtime keeps its own part in the same allocation.
    pub fn around<T>(data: &T) -> Self {
        const OWN_PART_BYTES: usize = 8 << 10;
        Self {
            data: std::ptr::from_ref(data).addr(),
            reach: size_of::<T>() + align_of::<T>() + OWN_PART_BYTES,
        }
    }

    pub fn holds(self, address: usize) -> bool {
        address.abs_diff(self.data) <= self.reach
    }
}

/// Finds a store's value again. Something in the store must hold the value.
pub(crate) struct PerStore<V>(Mutex<HashMap<StoreKey, Weak<V>, RandomState>>);

impl<V> Default for PerStore<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V> PerStore<V> {
    pub fn get_or_make<E>(
        &self,
        key: StoreKey,
        make: impl FnOnce() -> Result<Arc<V>, E>,
    ) -> Result<Arc<V>, E> {
        let mut values = lock(&self.0);
        if let Some(known) = values.get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
        }
        let value = make()?;
        values.insert(key, Arc::downgrade(&value));
        Ok(value)
    }
}
