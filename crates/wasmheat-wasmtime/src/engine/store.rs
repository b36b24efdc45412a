//! A store, whatever data its host keeps in it, and state that ends with a store.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use foldhash::fast::RandomState;
use wasmheat_core::sync::lock;
#[cfg(feature = "component-model-async")]
use wasmtime::component::GuestTaskId;
use wasmtime::{
    AsContext, AsContextMut, Engine, Func, FuncType, Store, StoreContext, StoreContextMut,
    UpdateDeadline, WasmBacktrace,
};

#[cfg(feature = "store-hooks")]
use super::calls::{OpenCalls, Transition};
use super::internals::instances::StoreAddress;

/// What can be read of a store, in its callbacks too.
pub trait StoreView {
    fn engine(&self) -> &Engine;

    /// `None` unless the engine meters fuel.
    fn fuel_left(&self) -> Option<u64>;

    fn backtrace(&self) -> WasmBacktrace;

    fn address(&self) -> StoreAddress {
        StoreAddress::of(self.engine())
    }
}

/// A store in its call hook.
pub trait HookedStore: StoreView {
    /// `None` outside the tasks of components.
    #[cfg(feature = "component-model-async")]
    fn task(&mut self) -> Option<Task>;
}

#[cfg(feature = "component-model-async")]
pub struct Task {
    pub running: GuestTaskId,
    /// The same, unless it was started by another component.
    pub started_by_host: GuestTaskId,
}

pub type EpochCallback = Box<dyn FnMut(&dyn StoreView) -> UpdateDeadline + Send + Sync>;
#[cfg(feature = "store-hooks")]
pub type CallHook = Box<dyn FnMut(&mut dyn HookedStore, &Transition) + Send + Sync>;

/// What a collector may do to a store. A store has one of each hook, so setting one replaces it.
pub trait AnyStore: StoreView {
    fn set_deadline(&mut self, ticks: u64);

    fn set_epoch_callback(&mut self, callback: EpochCallback);

    /// They run in order. If there are none, the store keeps the hook that it has.
    #[cfg(feature = "store-hooks")]
    fn set_call_hooks(&mut self, hooks: Vec<CallHook>);

    /// See [`keep`].
    fn keep(&mut self, ty: FuncType, value: Arc<dyn Any + Send + Sync>);
}

macro_rules! impl_store_view {
    ($store:ty) => {
        impl<T> StoreView for $store {
            fn engine(&self) -> &Engine {
                self.engine()
            }

            fn fuel_left(&self) -> Option<u64> {
                self.get_fuel().ok()
            }

            fn backtrace(&self) -> WasmBacktrace {
                WasmBacktrace::force_capture(self)
            }
        }
    };
}
impl_store_view!(Store<T>);
impl_store_view!(StoreContext<'_, T>);
impl_store_view!(StoreContextMut<'_, T>);

impl<T> HookedStore for StoreContextMut<'_, T> {
    #[cfg(feature = "component-model-async")]
    fn task(&mut self) -> Option<Task> {
        if !self.engine().get_concurrency_support() {
            return None;
        }
        let mut outwards = self.async_call_stack().ok()?;
        let running = outwards.next()?;
        Some(Task {
            running,
            started_by_host: outwards.last().unwrap_or(running),
        })
    }
}

impl<T> AnyStore for Store<T> {
    fn set_deadline(&mut self, ticks: u64) {
        self.set_epoch_deadline(ticks);
    }

    fn set_epoch_callback(&mut self, mut callback: EpochCallback) {
        self.epoch_deadline_callback(move |store| Ok(callback(&store.as_context())));
    }

    #[cfg(feature = "store-hooks")]
    fn set_call_hooks(&mut self, mut hooks: Vec<CallHook>) {
        if hooks.is_empty() {
            return;
        }
        let mut calls = OpenCalls::new(self.engine().get_concurrency_support());
        self.call_hook(move |mut store, kind| {
            let address = std::ptr::from_ref(&store).addr();
            let is_under_guest = || !store.backtrace().frames().is_empty();
            let transition = calls.follow(kind, address, is_under_guest);
            (hooks.iter_mut()).for_each(|hook| hook(&mut store, &transition));
            Ok(())
        });
    }

    fn keep(&mut self, ty: FuncType, value: Arc<dyn Any + Send + Sync>) {
        keep(self, ty, value);
    }
}

/// Has the store keep `value` until it is dropped, in a function of this type. That leaves its hooks
/// to the host.
pub fn keep(store: impl AsContextMut, ty: FuncType, value: Arc<dyn Any + Send + Sync>) {
    Func::new(store, ty, move |_, _, _| {
        let _kept = &value;
        Ok(())
    });
}

/// Finds a store's value again. Something in the store must hold the value.
pub struct PerStore<V>(Mutex<HashMap<StoreAddress, Weak<V>, RandomState>>);

impl<V> Default for PerStore<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V> PerStore<V> {
    pub fn get_or_make<E>(
        &self,
        key: StoreAddress,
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
