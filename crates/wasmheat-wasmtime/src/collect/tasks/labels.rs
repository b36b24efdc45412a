//! The labels of each task of one store.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use foldhash::fast::RandomState;
use wasmheat_core::raw::{LabelCell, LabelSet};
use wasmheat_core::sync::lock;
use wasmtime::component::GuestTaskId;
use wasmtime::{AsContextMut, FuncType};

use crate::engine::store::{self, CallHook, PerStore, StoreView};

#[derive(Default)]
pub struct TaskLabels {
    /// Of the tasks that the host has started. Wasmtime gives an id again once its task is gone,
    /// which keeps this small.
    by_task: Mutex<HashMap<GuestTaskId, Option<LabelSet>, RandomState>>,
    pub running: Arc<LabelCell>,
}

impl TaskLabels {
    pub fn of(mut store: impl AsContextMut, known: &PerStore<Self>) -> Arc<Self> {
        let Ok(labels) = known.get_or_make(store.as_context().address(), || {
            let labels = Arc::new(Self::default());
            let ty = FuncType::new(store.as_context().engine(), [], []);
            store::keep(&mut store, ty, labels.clone());
            Ok::<_, Infallible>(labels)
        });
        labels
    }

    pub fn set(&self, task: GuestTaskId, labels: Option<LabelSet>) {
        lock(&self.by_task).insert(task, labels);
    }

    /// It keeps [`running`](Self::running) true, so it must come before the collectors' hooks.
    pub fn call_hook(self: Arc<Self>) -> CallHook {
        Box::new(move |store, transition| {
            if transition.is_switch {
                let started = store.task().map(|task| task.started_by_host);
                let labels = started.and_then(|task| *lock(&self.by_task).get(&task)?);
                self.running.set(labels);
            }
        })
    }
}
