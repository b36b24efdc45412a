//! The signal sampler: a timer interrupts the guest's thread, and the handler walks its stack.
//!
//! Each thread that runs a guest has a [`Lane`], with its own timer and buffer. The handler fills
//! the buffer, and a worker thread empties it into the profile.

mod arch;
mod buffer;
mod excerpt;
mod handler;
mod kernel;
mod lane;
mod machine;
mod outer;
mod sample;
mod scope;
mod sleep;
#[cfg(all(test, target_arch = "x86_64"))]
mod stepping;
mod timer;
mod unwind;
mod visit;
mod waker;
mod weight;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Thread;
use std::time::Duration;

use foldhash::fast::RandomState;

use self::buffer::Buffer;
use self::lane::Lane;
pub(crate) use self::outer::{outer_frames, restack};
pub(crate) use self::scope::Role;
use self::unwind::HostImages;
#[cfg(feature = "http")]
pub(crate) use self::visit::Visit;
use self::visit::Wait;
use crate::guests::{GuestTable, Guests};
use crate::raw::RawProfile;
use crate::sampling::Collect;
use crate::settings::Settings;
use crate::sync::lock;
use crate::worker::Worker;
use crate::{Error, clock};

/// In nanoseconds.
const DRAIN_INTERVAL: u64 = 50_000_000;

thread_local! {
    /// This thread's lane in each collector that it has visited.
    static LANES: RefCell<Vec<(Weak<Collector>, Arc<Lane>)>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Collector {
    settings: Arc<Settings>,
    guests: Arc<Guests>,
    is_recording: AtomicBool,
    /// Whether anything exists that can start a companion. Until then, its waits are not noted.
    pub may_be_asked: AtomicBool,
    images: Mutex<Option<Arc<HostImages>>>,
    worker: Mutex<Option<Thread>>,
    /// Why some thread could not be sampled.
    failure: OnceLock<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    raw: RawProfile,
    lanes: Vec<Arc<Lane>>,
    /// The async visits that are suspended, in a wall profile.
    waits: HashMap<u64, Wait, RandomState>,
    next_wait: u64,
    drained: Buffer,
}

impl Collector {
    pub fn new(settings: &Arc<Settings>, guests: &Arc<Guests>) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            guests: guests.clone(),
            is_recording: AtomicBool::new(false),
            may_be_asked: AtomicBool::new(false),
            images: Mutex::default(),
            worker: Mutex::default(),
            failure: OnceLock::new(),
            state: Mutex::default(),
        })
    }

    /// The calling thread's lane.
    fn lane(self: &Arc<Self>) -> Arc<Lane> {
        let create = || {
            let lane = Arc::new(Lane::for_this_thread(&self.settings, &self.guests));
            let mut state = lock(&self.state);
            if !self.is_recording.load(SeqCst) {
                state.lanes.retain(has_a_thread);
            }
            state.lanes.push(lane.clone());
            lane
        };
        let known = LANES.try_with(|lanes| {
            let mut lanes = lanes.borrow_mut();
            if let Some((_, lane)) = lanes
                .iter()
                .find(|(at, _)| at.as_ptr() == Arc::as_ptr(self))
            {
                return lane.clone();
            }
            lanes.retain(|(collector, _)| collector.strong_count() > 0);
            let lane = create();
            lanes.push((Arc::downgrade(self), lane.clone()));
            lane
        });
        known.unwrap_or_else(|_| create())
    }

    fn images(&self) -> Arc<HostImages> {
        let mut images = lock(&self.images);
        images
            .get_or_insert_with(|| Arc::new(HostImages::load()))
            .clone()
    }

    /// A library that the host loads later has unwind tables of its own.
    fn refresh_images(&self) {
        if self.images().are_current() {
            return;
        }
        let images = Arc::new(HostImages::load());
        *lock(&self.images) = Some(images.clone());
        for lane in &lock(&self.state).lanes {
            lane.use_images(&images);
        }
    }

    fn gather(&self, state: &mut State) {
        let now = clock::monotonic();
        for wait in state.waits.values_mut() {
            wait.book(&mut state.raw, now, self.settings.period());
        }
        state.drain(self);
        state.raw.notes = self.failure.get().into_iter().cloned().collect();
    }
}

impl State {
    fn drain(&mut self, collector: &Collector) {
        // A copy, as a language may take long, and a waiting writer would stall the handler.
        let mut guests = GuestTable::default();
        self.lanes.retain(|lane| {
            let is_needed = has_a_thread(lane);
            lane.move_samples(&mut self.drained);
            collector.guests.update(&mut guests);
            (self.drained).drain_into(
                &mut self.raw,
                lane.thread_id,
                &guests,
                collector.settings.max_depth,
            );
            is_needed
        });
    }
}

/// A thread holds its lanes until it ends.
fn has_a_thread(lane: &Arc<Lane>) -> bool {
    Arc::strong_count(lane) > 1
}

impl Collect for Collector {
    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error> {
        handler::install()?;
        self.refresh_images();
        let collector = self.clone();
        let mut next_drain = clock::monotonic() + DRAIN_INTERVAL;
        let worker = Worker::spawn("wasmheat-signal", move || {
            if clock::monotonic() >= next_drain {
                lock(&collector.state).drain(&collector);
                collector.refresh_images();
                next_drain = clock::monotonic() + DRAIN_INTERVAL;
            }
            let state = lock(&collector.state);
            let next_ticks = state.lanes.iter().filter_map(|lane| lane.watch_sleep());
            let next = next_ticks.fold(next_drain, u64::min);
            Duration::from_nanos(next.saturating_sub(clock::monotonic()))
        })?;
        *lock(&self.worker) = Some(worker.thread().clone());

        let mut state = lock(&self.state);
        state.raw = RawProfile::new(self.settings.timeline);
        for wait in state.waits.values_mut() {
            wait.since = clock::monotonic();
        }
        self.is_recording.store(true, SeqCst);
        let mut visited = state.lanes.iter().filter(|lane| lane.is_visited());
        let armed = visited.try_for_each(|lane| lane.arm(&self));
        drop(state);
        if armed.is_err() {
            self.stop();
        }
        armed.map(|()| Some(worker))
    }

    fn snapshot(&self) -> RawProfile {
        let mut state = lock(&self.state);
        self.gather(&mut state);
        state.raw.clone()
    }

    fn stop(&self) -> RawProfile {
        let mut state = lock(&self.state);
        self.is_recording.store(false, SeqCst);
        self.gather(&mut state);
        for lane in &state.lanes {
            lane.disarm();
        }
        std::mem::take(&mut state.raw)
    }
}
