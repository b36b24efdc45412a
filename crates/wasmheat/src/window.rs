//! What a running profiler gathers between two moments. Any number of windows may overlap.

use std::sync::Arc;

use crate::recording::Since;
use crate::resolve::Recorded;
use crate::sampling::Share;
use crate::settings::Settings;
use crate::{Error, Event, Profile, Profiler, Sampler};

pub(crate) struct Window {
    profiler: Profiler,
    settings: Arc<Settings>,
    since: Since,
    source: Source,
}

enum Source {
    Stacks(Share),
    /// The heap as it was when the window opened. `None` if the profiler was not started.
    Heap(Option<Box<Profile>>),
}

impl Window {
    /// Without `fixed_labels`, samples have only the labels that differ between them.
    pub fn open(profiler: &Profiler, event: Event, fixed_labels: bool) -> Result<Self, Error> {
        let sampling = profiler.recording.sampling(event);
        let mut settings = sampling
            .map_or(&profiler.shared.settings, |it| &it.settings)
            .clone();
        if !fixed_labels {
            Arc::make_mut(&mut settings).labels.clear();
        }
        let since = Since::now(&profiler.shared);
        let source = match sampling {
            Some(sampling) => Source::Stacks(sampling.share()?),
            None if event == Event::Heap => match heap(profiler, &settings) {
                Err(Error::NotStarted) => Source::Heap(None),
                profile => Source::Heap(Some(Box::new(profile?))),
            },
            None => return Err(unavailable(event, &settings)),
        };
        Ok(Self {
            profiler: profiler.clone(),
            settings,
            since,
            source,
        })
    }

    /// The heap as it was when the window opened or last advanced, if it is one on the heap and
    /// the profiler was started.
    pub fn heap(&self) -> Option<&Profile> {
        match &self.source {
            Source::Heap(profile) => profile.as_deref(),
            Source::Stacks(_) => None,
        }
    }

    /// Ends this window and starts the next. The result names the stacks, which can take a while.
    pub fn advance(&mut self) -> Result<Box<dyn FnOnce() -> Profile + Send>, Error> {
        let since = std::mem::replace(&mut self.since, Since::now(&self.profiler.shared));
        let span = since.span();
        match &mut self.source {
            Source::Stacks(share) => {
                let raw = Recorded {
                    stacks: Some(share.advance()),
                    heap: None,
                };
                let (shared, settings) = (self.profiler.shared.clone(), self.settings.clone());
                Ok(Box::new(move || {
                    let _held = since;
                    shared.resolve(&raw, &settings, span)
                }))
            }
            Source::Heap(latest) => {
                let now = heap(&self.profiler, &self.settings)?;
                // After a start, or a guest with other sample types, all of it is new.
                let change = (latest.replace(Box::new(now.clone())))
                    .filter(|earlier| earlier.start_time == now.start_time)
                    .and_then(|earlier| now.since(&earlier).ok());
                let mut change = change.unwrap_or(now);
                (change.start_time, change.duration) = (Some(span.start), span.duration);
                Ok(Box::new(move || change))
            }
        }
    }
}

fn heap(profiler: &Profiler, settings: &Settings) -> Result<Profile, Error> {
    let raw = profiler.recording.raw_heap();
    let (raw, span) = raw.ok_or_else(|| unavailable(Event::Heap, settings))??;
    let raw = Recorded {
        stacks: None,
        heap: Some(raw),
    };
    Ok(profiler.shared.resolve(&raw, settings, span))
}

/// Says how the event is enabled.
pub(crate) fn unavailable(event: Event, settings: &Settings) -> Error {
    let name = format!("{event:?}");
    let flag = name.to_lowercase();
    Error::Unavailable(match event {
        Event::Heap => "the heap is not being recorded, as that needs probes in the guest; start \
            wasmheat with --event heap or --event cpu,heap (in the library, Builder::with_heap)"
            .to_owned(),
        Event::Fuel | Event::Calls => format!(
            "{flag} is not being counted, as that needs probes in the guest; start wasmheat with \
             --event {flag} (in the library, Event::{name})"
        ),
        _ if settings.is_exact() || settings.sampler() == Sampler::Epoch => format!(
            "{flag} cannot be sampled beside this profiler's own event; start wasmheat with \
             --event {flag} (in the library, Event::{name})"
        ),
        _ => format!("{flag} cannot be sampled on this system"),
    })
}
