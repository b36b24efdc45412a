//! The signal sampler: a timer interrupts the guest's thread, and the handler walks its stack.
//!
//! Each thread that runs a guest has a [`ThreadSampler`], with its own timer and buffer. The handler
//! fills the buffer, and a worker thread empties it into the profile.

mod buffer;
mod handler;
mod observation;
mod pieces;
mod sample;
mod sleep;
mod thread_sampler;
mod waker;
mod weight;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Thread;
use std::time::Duration;

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::raw::{RawFrame, RawProfile};
use wasmheat_core::resolve::Recorded;
use wasmheat_core::sync::lock;

use self::buffer::Buffer;
use self::observation::SignalObservation;
use self::thread_sampler::ThreadSampler;
use super::settings::SamplerSettings;
use super::waits::{WaitId, WaitRecorder, Waits};
use super::{Collector, CollectorFactory, Extent, Labelling, Observation, Worker};
use crate::engine::guests::{GuestTable, Guests};
use crate::engine::store::AnyStore;
use crate::platform::linux::images::HostImages;
use crate::platform::linux::monotonic;

/// In nanoseconds.
const DRAIN_INTERVAL: u64 = 50_000_000;

thread_local! {
    /// This thread's sampler in each collector that has observed it.
    static SAMPLERS: RefCell<Vec<(Weak<SignalCollector>, Arc<ThreadSampler>)>> = const { RefCell::new(Vec::new()) };
}

pub struct SignalFactory {
    pub guests: Arc<Guests>,
    pub event: Event,
    pub max_depth: usize,
    pub sampler: SamplerSettings,
    /// Whether it stands by inside another signal sampler's observation of the same call. What runs
    /// inside any other observation is left out of the outer one's stacks.
    pub is_inner: bool,
}

struct SignalCollector {
    control: Arc<Control>,
    state: Mutex<State>,
}

/// What a collector shares with the samplers of its threads.
struct Control {
    settings: Arc<SignalFactory>,
    is_recording: AtomicBool,
    /// Whether anything exists that can start a standby sampler. Until then, it notes no waits.
    may_be_started: AtomicBool,
    images: Mutex<Option<Arc<HostImages>>>,
    worker: Mutex<Option<Thread>>,
    /// Why some thread could not be sampled.
    failure: OnceLock<String>,
}

#[derive(Default)]
struct State {
    raw: RawProfile,
    samplers: Vec<Arc<ThreadSampler>>,
    waits: Waits,
    drained: Buffer,
}

impl CollectorFactory for SignalFactory {
    fn collector(self: Arc<Self>, _: Extent) -> Arc<dyn Collector> {
        let control = Control {
            settings: self,
            is_recording: AtomicBool::new(false),
            may_be_started: AtomicBool::new(false),
            images: Mutex::default(),
            worker: Mutex::default(),
            failure: OnceLock::new(),
        };
        Arc::new(SignalCollector {
            control: Arc::new(control),
            state: Mutex::default(),
        })
    }
}

impl Control {
    fn notes_waits(&self) -> bool {
        self.settings.event == Event::Wall
            && (!self.settings.is_inner || self.may_be_started.load(SeqCst))
    }

    fn images(&self) -> Arc<HostImages> {
        let mut images = lock(&self.images);
        images
            .get_or_insert_with(|| Arc::new(HostImages::load()))
            .clone()
    }
}

impl SignalCollector {
    /// The calling thread's sampler.
    fn sampler(self: &Arc<Self>) -> Arc<ThreadSampler> {
        let create = || {
            let sampler = Arc::new(ThreadSampler::for_this_thread(&self.control));
            let mut state = lock(&self.state);
            if !self.control.is_recording.load(SeqCst) {
                state.samplers.retain(has_a_thread);
            }
            state.samplers.push(sampler.clone());
            sampler
        };
        let known = SAMPLERS.try_with(|samplers| {
            let mut samplers = samplers.borrow_mut();
            if let Some((_, sampler)) = samplers
                .iter()
                .find(|(of, _)| of.as_ptr() == Arc::as_ptr(self))
            {
                return sampler.clone();
            }
            samplers.retain(|(collector, _)| collector.strong_count() > 0);
            let sampler = create();
            samplers.push((Arc::downgrade(self), sampler.clone()));
            sampler
        });
        known.unwrap_or_else(|_| create())
    }

    /// A library that the host loads later has unwind tables of its own.
    fn refresh_images(&self) {
        if self.control.images().are_current() {
            return;
        }
        log::debug!("the host has loaded a library, so its unwind tables are read anew");
        let images = Arc::new(HostImages::load());
        *lock(&self.control.images) = Some(images.clone());
        for sampler in &lock(&self.state).samplers {
            sampler.use_images(&images);
        }
    }

    /// Moves the samples of every thread into the profile.
    fn drain(&self, state: &mut State) {
        let settings = &self.control.settings;
        // A copy, as a language may take long, and a waiting writer would stall the handler.
        let mut guests = GuestTable::default();
        state.samplers.retain(|sampler| {
            let is_needed = has_a_thread(sampler);
            sampler.move_samples(&mut state.drained);
            settings.guests.update(&mut guests);
            (state.drained).drain_into(
                &mut state.raw,
                sampler.thread_id,
                &guests,
                settings.max_depth,
            );
            is_needed
        });
    }

    /// Brings the profile up to now.
    fn gather(&self, state: &mut State) {
        let period = self.control.settings.sampler.period();
        state.waits.book(&mut state.raw, monotonic(), period);
        self.drain(state);
        state.raw.notes = self.control.failure.get().into_iter().cloned().collect();
    }
}

/// A thread holds its samplers until it ends.
fn has_a_thread(sampler: &Arc<ThreadSampler>) -> bool {
    Arc::strong_count(sampler) > 1
}

impl WaitRecorder for SignalCollector {
    fn is_recording(&self) -> bool {
        self.control.is_recording.load(SeqCst)
    }

    fn begin_wait(&self, stacks: Vec<Vec<RawFrame>>) -> WaitId {
        lock(&self.state).waits.begin(stacks, monotonic())
    }

    fn end_wait(&self, wait: WaitId) {
        let State { raw, waits, .. } = &mut *lock(&self.state);
        let period = self.control.settings.sampler.period();
        waits.end(
            wait,
            self.is_recording().then_some(raw),
            monotonic(),
            period,
        );
    }
}

impl Collector for SignalCollector {
    fn observe(
        self: Arc<Self>,
        store: &mut dyn AnyStore,
        labels: Labelling,
    ) -> Result<Box<dyn Observation>, Error> {
        Ok(Box::new(SignalObservation::new(self, store, labels)?))
    }

    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error> {
        handler::install()?;
        self.refresh_images();
        let collector = self.clone();
        let mut next_drain = monotonic() + DRAIN_INTERVAL;
        let worker = Worker::spawn("wasmheat-signal", move || {
            if monotonic() >= next_drain {
                collector.drain(&mut lock(&collector.state));
                collector.refresh_images();
                next_drain = monotonic() + DRAIN_INTERVAL;
            }
            let state = lock(&collector.state);
            let next_ticks = state.samplers.iter().filter_map(|it| it.watch_sleep());
            let next = next_ticks.fold(next_drain, u64::min);
            Duration::from_nanos(next.saturating_sub(monotonic()))
        })?;
        *lock(&self.control.worker) = Some(worker.thread().clone());

        let mut state = lock(&self.state);
        state.raw = RawProfile::new(self.control.settings.sampler.timeline);
        state.waits.restart(monotonic());
        self.control.is_recording.store(true, SeqCst);
        let mut in_scope = state.samplers.iter().filter(|it| it.is_in_scope());
        let armed = in_scope.try_for_each(|sampler| match sampler.arm() {
            // A thread can leave its scope and exit meanwhile, and the kernel then refuses it a timer.
            Err(_) if !sampler.is_in_scope() => Ok(()),
            armed => armed,
        });
        drop(state);
        if armed.is_err() {
            self.stop();
        }
        armed.map(|()| Some(worker))
    }

    fn snapshot(&self) -> Recorded {
        let mut state = lock(&self.state);
        self.gather(&mut state);
        state.raw.clone().into()
    }

    fn stop(&self) -> Recorded {
        let mut state = lock(&self.state);
        self.control.is_recording.store(false, SeqCst);
        self.gather(&mut state);
        state.samplers.iter().for_each(|sampler| sampler.disarm());
        std::mem::take(&mut state.raw).into()
    }

    fn expect_start(&self) {
        self.control.may_be_started.store(true, SeqCst);
    }
}
