//! What a running profiler gathers between two moments. Any number of windows may overlap.

use std::sync::Arc;
use std::time::Instant;

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::raw::Labels;
use wasmheat_core::resolve::Options;
use wasmheat_profile::Profile;

use super::profiler::Profiler;
use super::started::{Start, Unresolved};
use super::subscription::{Source, Subscription};

pub struct Window {
    profiler: Profiler,
    options: Options,
    start: Start,
    content: Content,
}

enum Content {
    Stacks(Subscription),
    /// The heap as it was when the window opened. `None` if the profiler was not started.
    Heap(Option<Box<Profile>>),
}

impl Window {
    /// Without `fixed_labels`, samples have only the labels that differ between them.
    pub fn open(profiler: &Profiler, event: Event, fixed_labels: bool) -> Result<Self, Error> {
        let mut options = Options {
            event,
            ..profiler.setup().options.clone()
        };
        if !fixed_labels {
            options.labels.clear();
        }
        let (source, start) = (profiler.source(event)?, Start::now(profiler.setup()));
        let content = match event {
            Event::Heap => Content::Heap(profiler.heap(&options).ok().map(Box::new)),
            _ => Content::Stacks(source.subscribe()?),
        };
        Ok(Self {
            profiler: profiler.clone(),
            options,
            start,
            content,
        })
    }

    /// The heap as it was when the window opened or last advanced, if it is one on the heap and
    /// the profiler was started.
    pub fn heap(&self) -> Option<&Profile> {
        match &self.content {
            Content::Heap(profile) => profile.as_deref(),
            Content::Stacks(_) => None,
        }
    }

    /// Ends this window and starts the next. The result names the stacks, which can take a while.
    pub fn advance(&mut self) -> Result<Box<dyn FnOnce() -> Profile + Send>, Error> {
        let start = std::mem::replace(&mut self.start, Start::now(self.profiler.setup()));
        let end = Instant::now();
        match &mut self.content {
            Content::Stacks(subscription) => {
                let unresolved = Unresolved {
                    raw: subscription.advance(),
                    start,
                    end,
                };
                let (setup, options) = (self.profiler.setup().clone(), self.options.clone());
                Ok(Box::new(move || unresolved.resolve(&setup, &options)))
            }
            Content::Heap(latest) => {
                let now = self.profiler.heap(&self.options)?;
                // After a start, or a guest with other sample types, all of it is new.
                let change = (latest.replace(Box::new(now.clone())))
                    .filter(|earlier| earlier.start_time == now.start_time)
                    .and_then(|earlier| now.since(&earlier).ok());
                let mut change = change.unwrap_or(now);
                (change.start_time, change.duration) = (Some(start.time), end - start.instant);
                Ok(Box::new(move || change))
            }
        }
    }
}

/// What those who open windows need to know.
impl Profiler {
    /// The events that a started recording takes in.
    pub(crate) fn own_events(&self) -> impl Iterator<Item = Event> {
        self.recording
            .sources
            .iter()
            .filter(|it| !it.is_standby)
            .map(|it| it.event)
    }

    /// The labels from [`Builder::label`](crate::Builder::label).
    pub(crate) fn fixed_labels(&self) -> &Labels {
        &self.setup().options.labels
    }

    /// Samples a second, which only a sampler makes use of.
    pub(crate) fn frequency(&self) -> u32 {
        self.setup().frequency
    }

    /// Has the standby samplers prepare for windows.
    pub(crate) fn expect_windows(&self) {
        self.recording
            .sources
            .iter()
            .for_each(|it| it.collector.expect_start());
    }

    /// How many distinct stacks of an event have been collected, if that is running.
    pub(crate) fn stack_count(&self, event: Event) -> Result<usize, Error> {
        let raw = self.source(event)?.snapshot().unwrap_or_default();
        let values = raw.stacks.iter().flat_map(|stacks| stacks.values());
        Ok(values.filter(|it| **it != [0, 0]).count() + raw.heap.map_or(0, |it| it.sample_count()))
    }

    fn heap(&self, options: &Options) -> Result<Profile, Error> {
        Ok(self.recording.read_heap()?.resolve(self.setup(), options))
    }

    /// The error says how the event is enabled.
    fn source(&self, event: Event) -> Result<&Arc<Source>, Error> {
        let source = self.recording.sources.iter().find(|it| it.event == event);
        source.ok_or_else(|| Error::Unavailable(why_unavailable(event)))
    }
}

fn why_unavailable(event: Event) -> String {
    let name = format!("{event:?}");
    let flag = name.to_lowercase();
    match event {
        Event::Heap => "the heap is not being recorded, as that needs probes in the guest; start \
            wasmheat with --event heap or --event cpu,heap (in the library, Builder::with_heap)"
            .to_owned(),
        Event::Fuel | Event::Calls => format!(
            "{flag} is not being counted, as that needs probes in the guest; start wasmheat with \
             --event {flag} (in the library, Event::{name})"
        ),
        _ => format!(
            "{flag} cannot be sampled beside this profiler's own event; start wasmheat with \
             --event {flag} (in the library, Event::{name})"
        ),
    }
}
