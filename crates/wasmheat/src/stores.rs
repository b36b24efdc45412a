//! State that belongs to one store, and ends with it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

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

/// Finds a store's value again. Something in the store must hold the value.
pub(crate) struct PerStore<V>(Mutex<HashMap<StoreKey, Weak<V>>>);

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
