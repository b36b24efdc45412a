//! Without the feature `component-model-async`, no tasks are followed.

use std::sync::Arc;

use super::Labelling;
use super::waits::WaitRecorder;
use crate::engine::guests::Guests;

pub enum TaskWaits {}

impl TaskWaits {
    pub fn new(
        _: Arc<dyn WaitRecorder>,
        _: &wasmtime::Engine,
        _: &Arc<Guests>,
        _: usize,
        _: &Labelling,
    ) -> Option<Self> {
        None
    }

    pub fn resume(&self) {}

    pub fn suspend(&self) -> bool {
        match *self {}
    }
}
