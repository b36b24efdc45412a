//! A recording as all its readers share it: naming its stacks, and windows on it while it runs.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::guest::GuestMap;
use wasmheat_core::live::{Live, Naming, Window};
use wasmheat_core::raw::{Labels, Marker, RawFrame, RawProfile};
use wasmheat_core::resolve::{Options, Recorded, resolve};
use wasmheat_core::sync::lock;
use wasmheat_profile::Profile;

use crate::collector::Collector;
use crate::originals::note_on_unused;
use crate::perf::kernel_time_advice;
use crate::settings::{Settings, name_of};

/// Clones are of one recording.
#[derive(Clone)]
pub struct Recording(pub Arc<Shared>);

pub struct Shared {
    pub settings: Settings,
    pub has_kernel_time: bool,
    pub collector: Mutex<Collector>,
}

struct RecordingWindow {
    recording: Recording,
    options: Options,
    /// What had been collected when it opened.
    baseline: RawProfile,
    start: (SystemTime, Instant),
}

impl Recording {
    /// Gives names to stacks that have come from this recording. That holds up no sample.
    pub fn resolve(&self, mut recorded: Recorded, options: &Options) -> Profile {
        let guests = self.guest_map();
        let collector = lock(&self.0.collector);
        recorded.host_functions = collector.walker.host.functions.iter().cloned().collect();
        let (label_sets, sampled) = (
            collector.label_sets.clone(),
            collector.walker.sampled.clone(),
        );
        let mut notes = self.notes(&collector, recorded.stacks.as_ref());
        drop(collector);
        let given = self.0.settings.modules.iter();
        notes.extend(given.filter_map(|wasm| note_on_unused(wasm, &sampled)));
        let mut profile = resolve(&recorded, &guests, &label_sets, options);
        profile.notes.extend(notes);
        profile
    }

    fn notes(&self, collector: &Collector, stacks: Option<&RawProfile>) -> Vec<String> {
        let has =
            |marker| stacks.is_some_and(|it| it.nodes().any(|it| it.1 == RawFrame::Marker(marker)));
        let stack_bytes = self.0.settings.stack_bytes;
        let notes = [
            (
                !collector.has_seen_wasm,
                "no code of Wasmtime's was found in the process or its children; record a host that \
                 has Wasmtime 3 or later and compiles with Cranelift or Winch, as Pulley and other engines are not seen, \
                 and start a program on Node with `wasmheat record --host node -- COMMAND`"
                    .to_owned(),
            ),
            (
                !self.0.has_kernel_time,
                format!(
                    "time in the kernel is left out: system calls, page faults and the rest of \
                     growing a memory; {}",
                    kernel_time_advice()
                ),
            ),
            (
                has(Marker::Truncated),
                format!(
                    "a stack shows as [truncated] if it is deeper than both the {stack_bytes} bytes that \
                     a sample copies and the kernel's limit of frames; if that row matters, raise --stack-bytes, or run `sudo sysctl kernel.perf_event_max_stack=1024`"
                ),
            ),
            (
                has(Marker::Lost),
                "samples came faster than they could be taken in; lower --frequency or --stack-bytes"
                    .to_owned(),
            ),
            (
                collector.has_lost_changes,
                "some reports of new code and threads were lost, so a module that was loaded only \
                 briefly may count as outside the guest"
                    .to_owned(),
            ),
            (
                collector.has_lost_waits,
                "threads left the CPU too often to follow, so some waiting is missing; lower \
                 --stack-bytes"
                    .to_owned(),
            ),
        ];
        (notes
            .into_iter()
            .filter_map(|(holds, note)| holds.then_some(note)))
        .collect()
    }

    fn check(&self, event: Event) -> Result<(), Error> {
        let name = name_of(event);
        match event {
            _ if event == self.0.settings.event => Ok(()),
            Event::Cpu | Event::Wall => Err(Error::Unavailable(format!(
                "{name} is not being sampled; start `wasmheat record` with --event {name}"
            ))),
            _ => Err(Error::Unavailable(format!(
                "{name} needs probes in the guest, which `wasmheat record` cannot put there; use \
                 `wasmheat run` or `wasmheat serve`"
            ))),
        }
    }

    fn stacks(&self) -> RawProfile {
        lock(&self.0.collector).raw.clone()
    }
}

impl Live for Recording {
    fn open(&self, event: Event, fixed_labels: bool) -> Result<Box<dyn Window>, Error> {
        self.check(event)?;
        let mut options = self.0.settings.options();
        if !fixed_labels {
            options.labels.clear();
        }
        Ok(Box::new(RecordingWindow {
            recording: self.clone(),
            options,
            baseline: self.stacks(),
            start: (SystemTime::now(), Instant::now()),
        }))
    }

    fn own_events(&self) -> Vec<Event> {
        vec![self.0.settings.event]
    }

    fn fixed_labels(&self) -> &Labels {
        &self.0.settings.labels
    }

    fn frequency(&self) -> u32 {
        self.0.settings.frequency
    }

    fn stack_count(&self, event: Event) -> Result<usize, Error> {
        self.check(event)?;
        Ok(lock(&self.0.collector).raw.stack_count())
    }

    fn guest_map(&self) -> GuestMap {
        let sampled = lock(&self.0.collector).walker.sampled.clone();
        let given = &self.0.settings.modules;
        (sampled
            .iter()
            .filter_map(|it| Some((it.id, it.guest(given)?))))
        .collect()
    }
}

impl Window for RecordingWindow {
    fn advance(&mut self) -> Result<Naming, Error> {
        let all = self.recording.stacks();
        let own = all.since(&self.baseline, None);
        self.baseline = all;
        let start = std::mem::replace(&mut self.start, (SystemTime::now(), Instant::now()));
        let (recording, options, duration) = (
            self.recording.clone(),
            self.options.clone(),
            start.1.elapsed(),
        );
        Ok(Box::new(move || {
            let mut profile = recording.resolve(own.into(), &options);
            (profile.start_time, profile.duration) = (Some(start.0), duration);
            profile
        }))
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recording").field(&self.0.settings).finish()
    }
}
