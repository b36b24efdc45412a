//! The labels that an observation puts on what it records.

use std::sync::Arc;

use wasmheat_core::raw::{LabelCell, LabelSet, RawFrame};

#[derive(Clone, Default)]
pub struct Labelling {
    /// The observation's own.
    pub own: Option<LabelSet>,
    /// Those of the task that ran last, if the profiler follows tasks.
    pub of_task: Option<Arc<LabelCell>>,
}

impl Labelling {
    /// For the guest that is running. A signal handler may ask.
    #[inline]
    pub fn current(&self) -> Option<LabelSet> {
        self.of_task.as_ref().and_then(|it| it.get()).or(self.own)
    }

    /// A stack with no guest on it is between two tasks, and belongs to neither.
    pub fn of_stack(&self, frames: &[RawFrame]) -> Option<LabelSet> {
        match frames.iter().any(|frame| frame.guest().is_some()) {
            true => self.current(),
            false => self.own,
        }
    }
}
