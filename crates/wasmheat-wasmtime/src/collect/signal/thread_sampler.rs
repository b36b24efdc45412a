//! The timer and the samples of one thread, for one collector.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{Thread, ThreadId};

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::raw::{Marker, RawFrame};
use wasmheat_core::sync::lock;

use super::buffer::Buffer;
use super::sample::{SampleTaker, Subject};
use super::sleep::Sleep;
use super::weight::{CpuScale, Usage};
use super::{Control, handler};
use crate::collect::schedule::Schedule;
use crate::platform::CheckedMemory;
use crate::platform::linux::images::HostImages;
use crate::platform::linux::timer::Timer;
use crate::platform::linux::{Interrupted, arch, kernel, monotonic, thread_stack};
use crate::unwind::language;
use crate::unwind::native::{Anchors, Walker};

/// How much later the handler tries again when another thread has what it needs.
const RETRY_NANOSECONDS: u64 = 100_000;
/// Ticks this close behind a sample join it, as do those within the time that it took.
const MIN_GAP_NANOSECONDS: u64 = 20_000;
/// A sample that took longer was preempted.
const MAX_GAP_NANOSECONDS: u64 = 1_000_000;
/// CPU time that samples keep missing is shown as such, and not blamed on what runs much later.
const MAX_OWED_PERIODS: u64 = 16;

thread_local! {
    /// No sampler takes a sample before this, so the guest gets half of its thread whatever they cost.
    static QUIET_UNTIL: Cell<u64> = const { Cell::new(0) };
}

pub(super) struct ThreadSampler {
    pub control: Arc<Control>,
    thread: libc::pid_t,
    pub thread_id: ThreadId,
    stack: Range<usize>,
    /// How many of this sampler's scopes the thread is in.
    scopes: AtomicUsize,
    /// When the timer fires. Once that has passed outside a scope, the timer has stopped.
    due: AtomicU64,
    timer_id: AtomicI32,
    /// Spares the worker the lock of every sampler whose thread is running.
    may_be_asleep: AtomicBool,
    /// The handler only ever tries this lock, and never waits for it.
    armed: Mutex<Option<Box<Armed>>>,
    /// For stacks that are taken outside the handler, which may interrupt that.
    spare_walker: Mutex<Option<Box<Walker>>>,
}

/// What a thread has while it is being recorded.
struct Armed {
    timer: Timer,
    schedule: Schedule,
    scale: CpuScale,
    /// While there is one, the timer is stopped and the worker takes the ticks.
    sleep: Option<Sleep>,
    worker: Option<Thread>,
    taker: SampleTaker,
    buffer: Buffer,
}

impl ThreadSampler {
    pub fn for_this_thread(control: &Arc<Control>) -> Self {
        Self {
            control: control.clone(),
            thread: handler::prepare_thread(),
            thread_id: std::thread::current().id(),
            stack: thread_stack(),
            scopes: AtomicUsize::new(0),
            due: AtomicU64::new(0),
            timer_id: AtomicI32::new(-1),
            may_be_asleep: AtomicBool::new(false),
            armed: Mutex::default(),
            spare_walker: Mutex::default(),
        }
    }

    /// What this sampler's signals carry.
    pub fn tag(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Counts as being in a scope until the result is dropped.
    pub fn enter(&self) -> impl Drop + '_ {
        struct Leave<'a>(&'a AtomicUsize);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.scopes.fetch_add(1, SeqCst);
        Leave(&self.scopes)
    }

    pub fn is_in_scope(&self) -> bool {
        self.scopes.load(SeqCst) > 0
    }

    /// The timer keeps running between scopes, so a short one usually costs no system call.
    pub fn keep_ticking(&self) -> Result<(), Error> {
        match self.due.load(Relaxed) > monotonic() {
            true => Ok(()),
            false => self.arm(),
        }
    }

    /// Sets the timer going, unless the recording has just ended.
    pub fn arm(&self) -> Result<(), Error> {
        let control = &self.control;
        let (period, max_depth) = (
            control.settings.sampler.period(),
            control.settings.max_depth,
        );
        let mut guard = lock(&self.armed);
        // Checked under the lock, so that no timer is made after `disarm` has passed.
        if !control.is_recording.load(SeqCst) {
            return Ok(());
        }
        let armed = match &mut *guard {
            Some(armed) => armed,
            None => guard.insert(Box::new(Armed {
                timer: self.create_timer()?,
                schedule: Schedule::new(period, monotonic()),
                scale: CpuScale::default(),
                sleep: None,
                worker: lock(&control.worker).clone(),
                taker: SampleTaker::new(control.images(), max_depth),
                buffer: Buffer::new(period, max_depth),
            })),
        };
        armed.scale = CpuScale::default();
        armed.sleep = None;
        // Starting afresh would bring the next tick closer than it can be after the missed one.
        let now = monotonic();
        if now >= armed.schedule.due() {
            armed.schedule.advance(now);
        }
        self.set_timer(armed);
        Ok(())
    }

    pub fn disarm(&self) {
        let mut armed = lock(&self.armed);
        *armed = None;
        self.due.store(0, Relaxed);
    }

    pub fn use_images(&self, images: &Arc<HostImages>) {
        if let Some(armed) = &mut *lock(&self.armed) {
            armed.taker.walker.use_images(images.clone());
        }
        *lock(&self.spare_walker) = None;
    }

    pub fn move_samples(&self, empty: &mut Buffer) {
        if let Some(armed) = &mut *lock(&self.armed) {
            armed.buffer.move_to(empty);
        }
    }

    /// Takes a sample. This runs in the signal handler.
    pub fn on_tick(&self, context: &libc::mcontext_t, anchors: Anchors<'_>, subject: &Subject) {
        let (settings, now) = (&self.control.settings, monotonic());
        let (Ok(mut armed), Some(guests)) = (self.armed.try_lock(), settings.guests.try_read())
        else {
            return kernel::set_timer(self.timer_id.load(Relaxed), now + RETRY_NANOSECONDS);
        };
        let Some(armed) = armed.as_deref_mut() else {
            return;
        };
        if now < armed.schedule.due() {
            return self.set_timer(armed);
        }
        if now < QUIET_UNTIL.get() {
            return kernel::set_timer(armed.timer.0, QUIET_UNTIL.get());
        }
        let mut memory = CheckedMemory::new(&self.stack, arch::interrupted_registers(context).sp);
        (armed.taker).take(context, anchors, subject, &guests, &mut memory);
        let interrupted = arch::interrupted(context, &mut memory);
        let taken = monotonic();
        QUIET_UNTIL.set(taken + (taken - now).clamp(MIN_GAP_NANOSECONDS, MAX_GAP_NANOSECONDS));
        let ticks = armed.schedule.advance(QUIET_UNTIL.get());
        let weight = match settings.event {
            Event::Cpu => {
                let usage = Usage {
                    time: now,
                    cpu: kernel::thread_cpu(),
                };
                armed
                    .scale
                    .weigh(usage, ticks, interrupted, kernel::thread_sleeps)
            }
            _ => ticks.span,
        };
        let unsampled = armed
            .scale
            .take_unsampled(MAX_OWED_PERIODS * settings.sampler.period());
        if unsampled > 0 {
            armed.buffer.push(
                [RawFrame::Marker(Marker::Unsampled)][..].into(),
                [0, unsampled],
            );
        }
        if weight > 0 {
            // One signal stands for every tick of a long system call, but not of a preemption.
            let count = ticks.count.min(weight.div_ceil(settings.sampler.period()));
            armed.buffer.push(armed.taker.sample(), [count, weight]);
        }
        let is_blocked = interrupted == Interrupted::Wait;
        armed.sleep = is_blocked.then(|| Sleep::new(kernel::thread_sleeps()));
        match armed.worker.as_ref().filter(|_| is_blocked) {
            Some(worker) => {
                self.may_be_asleep.store(true, SeqCst);
                // An atomic swap and a futex call.
                worker.unpark();
            }
            None => self.set_timer(armed),
        }
    }

    /// Takes the due ticks of a thread that is asleep. Returns when to do so again.
    pub fn watch_sleep(&self) -> Option<u64> {
        if !self.may_be_asleep.swap(false, SeqCst) {
            return None;
        }
        let mut armed = lock(&self.armed);
        let armed = armed.as_deref_mut()?;
        let sleep = armed.sleep.as_mut()?;
        let now = monotonic();
        if now >= armed.schedule.due() {
            let Some(cpu) = sleep.goes_on(self.thread) else {
                armed.sleep = None;
                armed.scale.expect_late_signal(monotonic());
                self.set_timer(armed);
                return None;
            };
            armed.scale.note_asleep(Usage { time: now, cpu });
            let ticks = armed.schedule.advance(now);
            if self.control.settings.event == Event::Wall {
                armed
                    .buffer
                    .push(armed.taker.sample(), [ticks.count, ticks.span]);
            }
        }
        self.may_be_asleep.store(true, SeqCst);
        Some(armed.schedule.due())
    }

    /// The calling thread's stack, innermost first.
    pub fn own_stack(&self, anchors: Anchors<'_>, subject: &Subject) -> Vec<RawFrame> {
        let max_depth = self.control.settings.max_depth;
        let mut walker = lock(&self.spare_walker);
        let walker =
            walker.get_or_insert_with(|| Box::new(Walker::new(self.control.images(), max_depth)));
        let registers = arch::current_registers();
        let memory = &mut CheckedMemory::new(&self.stack, registers.sp);
        let guests = self.control.settings.guests.read();
        let frames = match subject.interpreter {
            Some(pulley) => walker.walk_pulley(pulley, &guests, memory),
            None => walker.walk(registers, anchors, &guests, memory),
        };
        language::at_exit(frames.to_vec(), subject.store, &guests, max_depth)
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

    fn set_timer(&self, armed: &Armed) {
        self.due.store(armed.schedule.due(), Relaxed);
        kernel::set_timer(armed.timer.0, armed.schedule.due());
    }
}
