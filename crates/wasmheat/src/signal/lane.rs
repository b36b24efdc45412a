//! The timer and the samples of one thread in one collector.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{Thread, ThreadId};

use super::buffer::Buffer;
use super::sample::Camera;
use super::scope::{Anchors, Scope};
use super::sleep::Sleep;
use super::timer::Timer;
use super::unwind::{HostImages, Memory, Walker, thread_stack};
use super::weight::{CpuScale, Usage};
use super::{Collector, arch, handler, kernel, restack};
use crate::guests::Guests;
use crate::raw::{Marker, RawFrame};
use crate::schedule::Schedule;
use crate::settings::Settings;
use crate::sync::lock;
use crate::{Error, Event, clock};

/// How much later the handler tries again when another thread has what it needs.
const RETRY_NANOSECONDS: u64 = 100_000;
/// Ticks this close behind a sample join it, as do those within the time that it took.
const MIN_GAP_NANOSECONDS: u64 = 20_000;
/// A sample that took longer was preempted.
const MAX_GAP_NANOSECONDS: u64 = 1_000_000;
/// CPU time that samples keep missing is shown as such, and not blamed on what runs much later.
const MAX_OWED_PERIODS: u64 = 16;

thread_local! {
    /// No lane takes a sample before this, so the guest gets half of its thread whatever they cost.
    static QUIET_UNTIL: Cell<u64> = const { Cell::new(0) };
}

pub(super) struct Lane {
    settings: Arc<Settings>,
    guests: Arc<Guests>,
    thread: libc::pid_t,
    pub thread_id: ThreadId,
    stack: Range<usize>,
    /// How many of this lane's scopes the thread is in.
    visits: AtomicUsize,
    /// When the timer fires. Once that has passed outside a scope, the timer has stopped.
    due: AtomicU64,
    timer_id: AtomicI32,
    /// Spares the worker the lock of every lane whose thread is running.
    may_be_asleep: AtomicBool,
    /// The handler only ever tries this lock, and never waits for it.
    sampling: Mutex<Option<Box<Sampling>>>,
    /// For stacks that are taken outside the handler, which may interrupt that.
    spare_walker: Mutex<Option<Box<Walker>>>,
}

struct Sampling {
    timer: Timer,
    schedule: Schedule,
    scale: CpuScale,
    /// While there is one, the timer is stopped and the worker takes the ticks.
    sleep: Option<Sleep>,
    worker: Option<Thread>,
    camera: Camera,
    buffer: Buffer,
}

impl Lane {
    pub fn for_this_thread(settings: &Arc<Settings>, guests: &Arc<Guests>) -> Self {
        Self {
            settings: settings.clone(),
            guests: guests.clone(),
            thread: handler::prepare_thread(),
            thread_id: std::thread::current().id(),
            stack: thread_stack(),
            visits: AtomicUsize::new(0),
            due: AtomicU64::new(0),
            timer_id: AtomicI32::new(-1),
            may_be_asleep: AtomicBool::new(false),
            sampling: Mutex::default(),
            spare_walker: Mutex::default(),
        }
    }

    /// What this lane's signals carry.
    pub fn tag(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Counts as a visit until the result is dropped.
    pub fn enter(&self) -> impl Drop + '_ {
        struct Leave<'a>(&'a AtomicUsize);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.visits.fetch_add(1, SeqCst);
        Leave(&self.visits)
    }

    pub fn is_visited(&self) -> bool {
        self.visits.load(SeqCst) > 0
    }

    /// The timer keeps running between scopes, so a short one usually costs no system call.
    pub fn is_ticking(&self) -> bool {
        self.due.load(Relaxed) > clock::monotonic()
    }

    /// Sets the timer going, unless the recording has just ended.
    pub fn arm(&self, collector: &Collector) -> Result<(), Error> {
        let mut guard = lock(&self.sampling);
        // Checked under the lock, so that no timer is made after `disarm` has passed.
        if !collector.is_recording.load(SeqCst) {
            return Ok(());
        }
        let sampling = match &mut *guard {
            Some(sampling) => sampling,
            None => guard.insert(Box::new(Sampling {
                timer: self.create_timer()?,
                schedule: Schedule::new(self.settings.period(), clock::monotonic()),
                scale: CpuScale::default(),
                sleep: None,
                worker: lock(&collector.worker).clone(),
                camera: Camera::new(collector.images(), self.settings.max_depth),
                buffer: Buffer::new(&self.settings),
            })),
        };
        sampling.scale = CpuScale::default();
        sampling.sleep = None;
        // Starting afresh would bring the next tick closer than it can be after the missed one.
        let now = clock::monotonic();
        if now >= sampling.schedule.due() {
            sampling.schedule.advance(now);
        }
        self.set_timer(sampling);
        Ok(())
    }

    pub fn disarm(&self) {
        let mut sampling = lock(&self.sampling);
        *sampling = None;
        self.due.store(0, Relaxed);
    }

    pub fn use_images(&self, images: &Arc<HostImages>) {
        if let Some(sampling) = &mut *lock(&self.sampling) {
            sampling.camera.walker.use_images(images.clone());
        }
        *lock(&self.spare_walker) = None;
    }

    pub fn move_samples(&self, empty: &mut Buffer) {
        if let Some(sampling) = &mut *lock(&self.sampling) {
            sampling.buffer.move_to(empty);
        }
    }

    /// Takes a sample. This runs in the signal handler.
    pub fn on_tick(&self, context: &libc::mcontext_t, anchors: Anchors<'_>, scope: &Scope<'_>) {
        let now = clock::monotonic();
        let (Ok(mut sampling), Some(guests)) = (self.sampling.try_lock(), self.guests.try_read())
        else {
            return kernel::set_timer(self.timer_id.load(Relaxed), now + RETRY_NANOSECONDS);
        };
        let Some(sampling) = sampling.as_deref_mut() else {
            return;
        };
        if now < sampling.schedule.due() {
            return self.set_timer(sampling);
        }
        if now < QUIET_UNTIL.get() {
            return kernel::set_timer(sampling.timer.0, QUIET_UNTIL.get());
        }
        let mut memory = Memory::new(&self.stack, arch::interrupted_registers(context).sp);
        (sampling.camera).take(context, anchors, scope, &guests, &mut memory);
        let is_blocked = arch::was_blocked(context, &mut memory);
        let taken = clock::monotonic();
        QUIET_UNTIL.set(taken + (taken - now).clamp(MIN_GAP_NANOSECONDS, MAX_GAP_NANOSECONDS));
        let ticks = sampling.schedule.advance(QUIET_UNTIL.get());
        let weight = match self.settings.event {
            Event::Cpu => {
                let usage = Usage {
                    time: now,
                    cpu: kernel::thread_cpu(),
                };
                sampling
                    .scale
                    .weigh(usage, ticks, is_blocked, kernel::thread_sleeps)
            }
            _ => ticks.span,
        };
        let unsampled = sampling
            .scale
            .take_unsampled(MAX_OWED_PERIODS * self.settings.period());
        if unsampled > 0 {
            sampling.buffer.push(
                [RawFrame::Marker(Marker::Unsampled)][..].into(),
                [0, unsampled],
            );
        }
        if weight > 0 {
            // One signal stands for every tick of a long system call, but not of a preemption.
            let count = ticks.count.min(weight.div_ceil(self.settings.period()));
            sampling
                .buffer
                .push(sampling.camera.sample(), [count, weight]);
        }
        sampling.sleep = is_blocked.then(|| Sleep::new(kernel::thread_sleeps()));
        match sampling.worker.as_ref().filter(|_| is_blocked) {
            Some(worker) => {
                self.may_be_asleep.store(true, SeqCst);
                // An atomic swap and a futex call.
                worker.unpark();
            }
            None => self.set_timer(sampling),
        }
    }

    /// Takes the due ticks of a thread that is asleep. Returns when to do so again.
    pub fn watch_sleep(&self) -> Option<u64> {
        if !self.may_be_asleep.swap(false, SeqCst) {
            return None;
        }
        let mut sampling = lock(&self.sampling);
        let sampling = sampling.as_deref_mut()?;
        let sleep = sampling.sleep.as_mut()?;
        let now = clock::monotonic();
        if now >= sampling.schedule.due() {
            let Some(cpu) = sleep.goes_on(self.thread) else {
                sampling.sleep = None;
                sampling.scale.expect_late_signal(clock::monotonic());
                self.set_timer(sampling);
                return None;
            };
            sampling.scale.note_asleep(Usage { time: now, cpu });
            let ticks = sampling.schedule.advance(now);
            if self.settings.event == Event::Wall {
                sampling
                    .buffer
                    .push(sampling.camera.sample(), [ticks.count, ticks.span]);
            }
        }
        self.may_be_asleep.store(true, SeqCst);
        Some(sampling.schedule.due())
    }

    /// The calling thread's stack, innermost first.
    pub fn capture(
        &self,
        images: impl FnOnce() -> Arc<HostImages>,
        anchors: Anchors<'_>,
        scope: &Scope<'_>,
    ) -> Vec<RawFrame> {
        let mut walker = lock(&self.spare_walker);
        let walker =
            walker.get_or_insert_with(|| Box::new(Walker::new(images(), self.settings.max_depth)));
        let registers = arch::current_registers();
        let mut memory = Memory::new(&self.stack, registers.sp);
        let guests = self.guests.read();
        let frames = match scope.interpreter {
            Some(pulley) => walker.walk_pulley(pulley, &guests, &mut memory),
            None => walker.walk(registers, anchors, &guests, &mut memory),
        };
        restack(
            frames.to_vec(),
            scope.role.store,
            &guests,
            self.settings.max_depth,
        )
    }

    fn create_timer(&self) -> Result<Timer, Error> {
        let timer = Timer::new(self.thread, handler::install()?, self.tag());
        let timer = timer.map_err(|source| Error::System {
            action: "create a timer",
            source,
        })?;
        self.timer_id.store(timer.0, Relaxed);
        Ok(timer)
    }

    fn set_timer(&self, sampling: &Sampling) {
        self.due.store(sampling.schedule.due(), Relaxed);
        kernel::set_timer(sampling.timer.0, sampling.schedule.due());
    }
}
