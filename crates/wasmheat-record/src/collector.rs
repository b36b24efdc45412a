//! Follows processes and threads through their steps, and adds their samples up.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use wasmheat_core::history::History;
use wasmheat_core::raw::{LabelSet, LabelSets, Marker, NodeId, RawFrame, RawProfile, Thread};
use wasmheat_core::resolve::Recorded;

use crate::intake::{Change, Step};
use crate::perf::{Sample, What};
use crate::settings::Settings;
use crate::target::AddressSpace;
use crate::walk::Walker;

/// So many processes, and so many threads, get a label with their own number. A host that starts
/// them all the time would otherwise make the profile grow without end.
const MAX_NUMBERED: usize = 256;
/// A thread's samples come at the same times after its start as any other's. With fewer than this,
/// the shares of threads that all do the same can be off by five points or more.
const SAMPLES_OF_A_SHORT_THREAD: u64 = 20;

pub struct Collector {
    pub raw: RawProfile,
    pub history: History,
    pub walker: Walker,
    pub label_sets: Arc<LabelSets>,
    /// The nanoseconds of CPU time that samples stand for, lost ones included.
    pub sampled_time: u64,
    /// The part of that on threads that ran wasm, and ended after only a few samples.
    pub short_threads_time: u64,
    pub has_lost_changes: bool,
    pub has_lost_waits: bool,
    pub has_seen_wasm: bool,
    has_begun: bool,
    processes: HashMap<u32, Process, RandomState>,
    /// The processes, and the threads, whose numbers are labels.
    numbered: [HashSet<u32>; 2],
    period: u64,
    /// One moment, by our clock and by that of the records.
    start: (Instant, u64),
}

#[derive(Default)]
struct Process {
    /// That of its first thread.
    name: String,
    code: AddressSpace,
    threads: HashMap<u32, ThreadState, RandomState>,
}

#[derive(Default)]
struct ThreadState {
    name: String,
    /// `None` until its next sample.
    labels: Option<LabelSet>,
    has_run_wasm: bool,
    /// Of its time on a CPU.
    samples: u64,
    /// For each ring buffer, the one event whose samples count. A thread that starts while we attach
    /// can both inherit an event and be given one.
    sources: Vec<(usize, u64)>,
    /// The stack that it waits at, and up to when that has been added.
    wait: Option<(NodeId, u64)>,
    /// The nanoseconds of its waits that make no whole sample yet.
    remainder: u64,
}

impl Collector {
    pub fn new(settings: &Settings, start: (Instant, u64)) -> Self {
        Self {
            raw: RawProfile::new(settings.timeline),
            history: History::default(),
            walker: Walker::new(settings.host_frames),
            label_sets: Arc::default(),
            sampled_time: 0,
            short_threads_time: 0,
            has_lost_changes: false,
            has_lost_waits: false,
            has_seen_wasm: false,
            has_begun: false,
            processes: HashMap::default(),
            numbered: Default::default(),
            period: settings.period(),
            start,
        }
    }

    /// Whether every process that was followed has ended.
    pub fn has_ended(&self) -> bool {
        self.has_begun && self.processes.is_empty()
    }

    /// The processes whose end has not been seen.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn apply(&mut self, Step { time, pid, change }: Step) {
        self.has_begun = true;
        match change {
            Change::Reported(tid, what) => self.apply_report(time, (pid, tid), what),
            Change::Mapped { range, code, .. } => {
                self.has_seen_wasm |= code.is_wasm();
                self.processes
                    .entry(pid)
                    .or_default()
                    .code
                    .map(range, code, time);
            }
            Change::Listed(executable, since) => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.code.retain(&executable, since);
                }
            }
            Change::Gone => _ = self.processes.remove(&pid),
        }
    }

    /// Brings the waits and the history up to `time`, before which there are no more steps.
    pub fn settle(&mut self, time: u64) {
        let threads = self.processes.values_mut().flat_map(|it| &mut it.threads);
        for (tid, thread) in threads {
            thread.add_wait(&mut self.raw, (time, *tid), self.start, self.period);
        }
        let elapsed = Duration::from_nanos(time.saturating_sub(self.start.1));
        (self.history).add_if_due(elapsed, || (Recorded::from(self.raw.clone()), None));
    }

    fn apply_report(&mut self, time: u64, (pid, tid): (u32, u32), what: What) {
        // Whatever a thread does, it has stopped waiting.
        let process = self.processes.get_mut(&pid);
        if let Some(thread) = process.and_then(|it| it.threads.get_mut(&tid))
            && matches!(
                what,
                What::Resumed | What::Ran(_) | What::Paused(_) | What::Ended
            )
        {
            thread.add_wait(&mut self.raw, (time, tid), self.start, self.period);
            if !matches!(&what, What::Ran(it) | What::Paused(it) if !thread.takes(it)) {
                thread.wait = None;
            }
        }
        match what {
            What::Ran(sample) => {
                if let Some((node, thread, _)) = self.stack_of((pid, tid), &sample) {
                    thread.samples += 1;
                    self.sampled_time += self.period;
                    (self.raw).add_at(Some(stamp((time, tid), self.start)), node, [1, self.period]);
                }
            }
            What::Paused(sample) => {
                // Most threads of a host wait outside wasm most of the time, which says nothing.
                if let Some((node, thread, true)) = self.stack_of((pid, tid), &sample) {
                    thread.wait = Some((node, time));
                }
            }
            What::Named { name, is_exec } => self.rename((pid, tid), name, is_exec),
            What::Started {
                parent_pid,
                parent_tid,
            } => self.start((pid, tid), (parent_pid, parent_tid)),
            What::Ended => self.end((pid, tid)),
            What::LostSamples(count) => {
                let weight = count.saturating_mul(self.period);
                self.sampled_time += weight;
                (self.raw).add_stack(&[RawFrame::Marker(Marker::Lost)], [count, weight]);
            }
            What::LostSwitches => {
                self.has_lost_waits = true;
                let threads = self
                    .processes
                    .values_mut()
                    .flat_map(|it| it.threads.values_mut());
                threads.for_each(|thread| thread.wait = None);
            }
            What::LostChanges => self.has_lost_changes = true,
            What::Resumed | What::Mapped(_) => {}
        }
    }

    /// `None` for a sample that is a double. It also says whether the sample is under wasm.
    fn stack_of(
        &mut self,
        (pid, tid): (u32, u32),
        sample: &Sample,
    ) -> Option<(NodeId, &mut ThreadState, bool)> {
        let process = self.processes.entry(pid).or_default();
        let thread = process.threads.entry(tid).or_default();
        if !thread.takes(sample) {
            return None;
        }
        let labels = *thread.labels.get_or_insert_with(|| {
            let [pid, tid] = [(0, pid), (1, tid)].map(|(kind, number)| {
                let numbered = &mut self.numbered[kind];
                numbered.extend((numbered.len() < MAX_NUMBERED).then_some(number));
                (numbered.get(&number)).map_or("other".to_owned(), u32::to_string)
            });
            let pairs = [
                ("process", &*process.name),
                ("pid", &pid),
                ("thread", &thread.name),
                ("tid", &tid),
            ];
            self.label_sets.intern(None, &pairs)
        });
        let frames = self.walker.walk(sample, &process.code, thread.has_run_wasm);
        thread.has_run_wasm |= frames.iter().any(|frame| frame.guest().is_some());
        Some((
            self.raw.stack(Some(labels), frames),
            thread,
            !frames.is_empty(),
        ))
    }

    fn end(&mut self, (pid, tid): (u32, u32)) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        let Some(thread) = process.threads.remove(&tid) else {
            return;
        };
        if thread.has_run_wasm && thread.samples < SAMPLES_OF_A_SHORT_THREAD {
            self.short_threads_time += thread.samples * self.period;
        }
        if process.threads.is_empty() {
            self.processes.remove(&pid);
        }
    }

    fn rename(&mut self, (pid, tid): (u32, u32), name: String, is_exec: bool) {
        let process = self.processes.entry(pid).or_default();
        if is_exec {
            *process = Process::default();
        }
        if tid == pid || process.name.is_empty() {
            process.name.clone_from(&name);
            process.threads.values_mut().for_each(|it| it.labels = None);
        }
        let thread = process.threads.entry(tid).or_default();
        (thread.name, thread.labels) = (name, None);
    }

    fn start(&mut self, (pid, tid): (u32, u32), (parent_pid, parent_tid): (u32, u32)) {
        let parent = self.processes.get(&parent_pid);
        let name = parent.and_then(|it| it.threads.get(&parent_tid));
        let name = name.map_or(String::new(), |it| it.name.clone());
        if pid != parent_pid {
            let process = Process {
                name: name.clone(),
                code: parent.map(|it| it.code.clone()).unwrap_or_default(),
                threads: HashMap::default(),
            };
            self.processes.insert(pid, process);
        }
        let threads = &mut self.processes.entry(pid).or_default().threads;
        threads.insert(
            tid,
            ThreadState {
                name,
                ..ThreadState::default()
            },
        );
    }
}

impl ThreadState {
    fn takes(&mut self, sample: &Sample) -> bool {
        let known = self
            .sources
            .iter()
            .find(|it| it.0 == sample.source.0)
            .copied();
        self.sources
            .extend(known.is_none().then_some(sample.source));
        known.is_none_or(|it| it == sample.source)
    }

    /// Adds its wait up to a time. `now` also has its number.
    fn add_wait(
        &mut self,
        raw: &mut RawProfile,
        now: (u64, u32),
        start: (Instant, u64),
        period: u64,
    ) {
        if let Some((node, since)) = &mut self.wait {
            let waited = now.0.saturating_sub(*since);
            let unsampled = self.remainder + waited;
            (*since, self.remainder) = (*since + waited, unsampled % period);
            raw.add_at(Some(stamp(now, start)), *node, [unsampled / period, waited]);
        }
    }
}

fn stamp((time, tid): (u64, u32), start: (Instant, u64)) -> (Instant, Thread) {
    let elapsed = Duration::from_nanos(time.saturating_sub(start.1));
    (start.0 + elapsed, Thread::Other(tid))
}
