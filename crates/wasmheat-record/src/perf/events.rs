//! Opening the kernel's events.
//!
//! An event that new threads inherit must be bound to one CPU. So each thread that is there at the
//! start gets one event for each kind and CPU, and they all write to that CPU's ring buffer. The
//! kernel closes them when we end, however we do, and the process never learns of them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wasmheat_core::error::Error;
use wasmheat_core::event::Event;

use super::permission;
use super::record::{Kind, REGISTER_MASK, SAMPLE_FORMAT};
use super::ring::Ring;
use crate::settings::Settings;

/// With the default settings, this holds an eighth of a second of one CPU's samples.
const MAX_RING_BYTES: usize = 4 << 20;
const MIN_RING_BYTES: usize = 128 << 10;
const MAX_BYTES_OF_ALL_RINGS: usize = 64 << 20;
/// To `perf_event_open`, this is the calling thread.
const OURSELVES: u32 = 0;

/// When events begin to count.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// In the program that the calling thread or a child of it executes next.
    OnExec,
    /// At once, in this thread.
    Now(u32),
}

pub struct Events {
    /// The kind, CPU and owner of each ring buffer.
    outputs: Vec<(Kind, u32, OwnedFd)>,
    opened: Vec<(Kind, File)>,
    period: u64,
    stack_bytes: u32,
    /// Whether we may sample while a thread is in the kernel.
    pub has_kernel_time: bool,
}

impl Events {
    /// No thread has any yet. In the rings, those of [`Kind::Changes`] come last.
    pub fn new(settings: &Settings) -> Result<(Self, Vec<(Kind, Ring)>), Error> {
        let mut events = Self {
            outputs: Vec::new(),
            opened: Vec::new(),
            period: settings.period(),
            stack_bytes: settings.stack_bytes.next_multiple_of(8),
            has_kernel_time: true,
        };
        let cpus = online_cpus().map_err(|source| Error::System {
            action: "list the CPUs in /sys/devices/system/cpu/online",
            source,
        })?;
        let try_clock = |events: &Self| {
            let trial = events.attributes(Kind::Clock, Start::OnExec);
            open(trial, OURSELVES, cpus[0])
        };
        if try_clock(&events).is_err() {
            events.has_kernel_time = false;
            try_clock(&events).map_err(|cause| permission::explain(cause, None))?;
        }
        let kinds: &[Kind] = match settings.event {
            Event::Wall if !events.has_kernel_time => return Err(permission::no_wall()),
            Event::Wall => &[Kind::Clock, Kind::Switches, Kind::Changes],
            _ => &[Kind::Clock, Kind::Changes],
        };
        let share = (MAX_BYTES_OF_ALL_RINGS / cpus.len()).next_power_of_two();
        let mut length = share.clamp(MIN_RING_BYTES, MAX_RING_BYTES);
        // Ring buffers count as locked memory, of which a user may have little.
        let rings = loop {
            match events.map_rings(kinds, &cpus, length) {
                Ok(rings) => break rings,
                Err(_) if length > MIN_RING_BYTES => length /= 2,
                Err(cause) => return Err(permission::explain_rings(cause)),
            }
        };
        log::debug!(
            "each of {} CPUs has a ring buffer of {length} bytes",
            cpus.len()
        );
        Ok((events, rings))
    }

    /// Follows a thread, and all threads and processes that it starts. One that has ended is no error.
    pub fn follow(&mut self, start: Start) -> Result<(), Error> {
        let (tid, other) = match start {
            Start::OnExec => (OURSELVES, None),
            Start::Now(tid) => (tid, Some(tid)),
        };
        for (kind, cpu, ring) in self.outputs.iter().rev() {
            let event = open(self.attributes(*kind, start), tid, *cpu).and_then(|event| {
                // SAFETY: Both are open events, and the request takes no pointer.
                check(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring.as_raw_fd()) })?;
                Ok(event)
            });
            match event {
                Ok(event) => self.opened.push((*kind, event.into())),
                Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => break,
                Err(cause) => return Err(permission::explain(cause, other)),
            }
        }
        Ok(())
    }

    /// Takes no more samples. Returns the nanoseconds that all threads have been on a CPU.
    pub fn stop_sampling(&self) -> u64 {
        let mut total = 0;
        for (kind, event) in self.opened.iter().filter(|it| it.0 != Kind::Changes) {
            // SAFETY: It is an open event, and the request takes no pointer.
            unsafe { ioctls::DISABLE(event.as_raw_fd(), 0) };
            let mut count = [0; 8];
            if *kind == Kind::Clock && { event }.read_exact(&mut count).is_ok() {
                total += u64::from_ne_bytes(count);
            }
        }
        total
    }

    /// The rings belong to idle events of our own, so that they outlast any thread that is followed.
    fn map_rings(
        &mut self,
        kinds: &[Kind],
        cpus: &[u32],
        length: usize,
    ) -> io::Result<Vec<(Kind, Ring)>> {
        self.outputs.clear();
        let mut rings = Vec::new();
        for (&kind, &cpu) in kinds.iter().flat_map(|it| std::iter::repeat(it).zip(cpus)) {
            let (length, watermark) = match kind {
                // New code must be read before it is dropped again, so its first byte wakes us.
                Kind::Changes => ((length / 8).max(rustix::param::page_size()), 1),
                Kind::Clock | Kind::Switches => (length, length / 4),
            };
            let mut owner = software_event(sys::PERF_COUNT_SW_DUMMY);
            owner.set_watermark(1);
            owner.wakeup_watermark = watermark as u32;
            let owner = open(owner, OURSELVES, cpu)?;
            self.outputs.push((kind, cpu, owner.try_clone()?));
            rings.push((kind, Ring::map(owner, length)?));
        }
        Ok(rings)
    }

    fn attributes(&self, kind: Kind, start: Start) -> perf_event_attr {
        let (config, period) = match kind {
            Kind::Clock => (sys::PERF_COUNT_SW_CPU_CLOCK, self.period),
            Kind::Switches => (sys::PERF_COUNT_SW_CONTEXT_SWITCHES, 1),
            Kind::Changes => (sys::PERF_COUNT_SW_DUMMY, 0),
        };
        let mut event = software_event(config);
        event.sample_period = period;
        event.sample_type = SAMPLE_FORMAT.bits();
        event.sample_regs_user = REGISTER_MASK;
        event.sample_stack_user = self.stack_bytes;
        event.set_sample_id_all(1);
        event.set_inherit(1);
        event.set_exclude_kernel((!self.has_kernel_time).into());
        event.set_exclude_callchain_kernel(1);
        event.set_disabled((start == Start::OnExec).into());
        event.set_enable_on_exec((start == Start::OnExec).into());
        event.set_context_switch((kind == Kind::Switches).into());
        if kind == Kind::Changes {
            event.set_mmap(1);
            event.set_mmap2(1);
            event.set_comm(1);
            event.set_comm_exec(1);
            event.set_task(1);
        }
        event
    }
}

/// Lets us open an event for each thread and CPU. Returns the limit as it was.
pub fn raise_file_limit() -> Rlimit {
    let before = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: before.maximum,
        ..before
    };
    // If it fails, the error comes when the files run out.
    let _ = setrlimit(Resource::Nofile, raised);
    before
}

fn software_event(config: u32) -> perf_event_attr {
    let mut event = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: sys::PERF_TYPE_SOFTWARE,
        config: config.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..perf_event_attr::default()
    };
    event.set_exclude_kernel(1);
    event.set_exclude_hv(1);
    event.set_use_clockid(1);
    event
}

fn open(mut attributes: perf_event_attr, tid: u32, cpu: u32) -> io::Result<OwnedFd> {
    const NO_GROUP: RawFd = -1;
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: The attributes are whole, and give their own size. The result is a new descriptor,
    // which nothing else owns.
    unsafe {
        let event = perf_event_open(&raw mut attributes, tid as i32, cpu as i32, NO_GROUP, flags);
        Ok(OwnedFd::from_raw_fd(check(event)?))
    }
}

fn check(result: i32) -> io::Result<i32> {
    match result {
        0.. => Ok(result),
        _ => Err(io::Error::last_os_error()),
    }
}

/// From a list such as `0-3,8`. There is at least one.
fn online_cpus() -> io::Result<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in std::fs::read_to_string("/sys/devices/system/cpu/online")?.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let number = |text: &str| text.trim().parse::<u32>().map_err(io::Error::other);
        cpus.extend(number(first)?..=number(last)?);
    }
    Ok(cpus)
}
