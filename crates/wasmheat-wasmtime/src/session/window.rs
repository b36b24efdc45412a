//! What a running profiler gathers between two moments. Any number of windows may overlap.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::guest::GuestMap;
use wasmheat_core::live::{Live, Naming, Window};
use wasmheat_core::raw::Labels;
use wasmheat_core::resolve::Options;
use wasmheat_profile::Profile;

use super::profiler::Profiler;
use super::started::{Start, Unresolved};
use super::subscription::{Source, Subscription};

struct ProfilerWindow {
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

impl Window for ProfilerWindow {
    fn heap(&self) -> Option<&Profile> {
        match &self.content {
            Content::Heap(profile) => profile.as_deref(),
            Content::Stacks(_) => None,
        }
    }

    fn advance(&mut self) -> Result<Naming, Error> {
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

/// A profiler as those who open windows see it. `Profiler` itself is public, and this is not.
pub struct LiveProfiler(pub Profiler);

impl Live for LiveProfiler {
    fn open(&self, event: Event, fixed_labels: bool) -> Result<Box<dyn Window>, Error> {
        if event == Event::Coverage {
            let reason = "coverage is not served or pushed; it is in the recording's own profile";
            return Err(Error::Unavailable(reason.to_owned()));
        }
        let profiler = &self.0;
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
        Ok(Box::new(ProfilerWindow {
            profiler: profiler.clone(),
            options,
            start,
            content,
        }))
    }

    fn own_events(&self) -> Vec<Event> {
        let own = self.0.recording.sources.iter().filter(|it| !it.is_standby);
        own.map(|it| it.event).collect()
    }

    fn fixed_labels(&self) -> &Labels {
        &self.0.setup().options.labels
    }

    fn frequency(&self) -> u32 {
        self.0.setup().frequency
    }

    fn stack_count(&self, event: Event) -> Result<usize, Error> {
        let raw = self.0.source(event)?.snapshot().unwrap_or_default();
        let stacks = raw.stacks.map_or(0, |it| it.stack_count());
        Ok(stacks + raw.heap.map_or(0, |it| it.sample_count()))
    }

    fn guest_map(&self) -> GuestMap {
        self.0.guests().copy()
    }
}

impl fmt::Debug for LiveProfiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Profiler {
    /// Has the standby samplers prepare for windows.
    pub(crate) fn expect_windows(&self) {
        (self.recording.sources.iter()).for_each(|it| it.collector.expect_start());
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
