//! Reading a recording that is still running, as `/debug/pprof` and pushing do.

use std::fmt::Debug;

use wasmheat_profile::Profile;

use crate::error::Error;
use crate::event::Event;
use crate::guest::GuestMap;
use crate::raw::Labels;

/// Names the stacks of a window, which can take a while.
pub type Naming = Box<dyn FnOnce() -> Profile + Send>;

/// Something that records. An error says how its event is enabled.
pub trait Live: Debug + Send + Sync {
    /// A window from now on. Without `fixed_labels`, samples have only the labels that differ
    /// between them.
    fn open(&self, event: Event, fixed_labels: bool) -> Result<Box<dyn Window>, Error>;

    /// The events that are recorded whether or not anyone asks.
    fn own_events(&self) -> Vec<Event>;

    /// The labels of every sample.
    fn fixed_labels(&self) -> &Labels;

    /// Samples a second, which only a sampler makes use of.
    fn frequency(&self) -> u32;

    /// How many distinct stacks of an event have been collected.
    fn stack_count(&self, event: Event) -> Result<usize, Error>;

    /// The guests that stacks may refer to.
    fn guest_map(&self) -> GuestMap;
}

/// What is gathered between two moments. Any number of windows may overlap.
pub trait Window: Send {
    /// The heap as it was when the window opened or last advanced, if it is one on a heap that is
    /// being recorded.
    fn heap(&self) -> Option<&Profile> {
        None
    }

    /// Ends this window and starts the next.
    fn advance(&mut self) -> Result<Naming, Error>;
}
