//! Reads new code as soon as it is reported, and holds samples back until they can be walked.
//!
//! A host may drop a module and load another at its address before the first has been read. So what
//! was read counts only once all records up to that moment have come, and none has replaced it.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use crate::perf::{Batch, Record, What, now};
use crate::procfs::{self, Mapping, Proc};
use crate::target::{Code, Loader};

/// Wasmtime copies an image into place just before it makes that executable, which is the report.
const NANOSECONDS_BEFORE_A_REPORT: u64 = 500_000;
const NANOSECONDS_BETWEEN_SWEEPS: u64 = 2_000_000_000;

/// What happened to a process at one time.
pub struct Step {
    pub time: u64,
    pub pid: u32,
    pub change: Change,
}

pub enum Change {
    /// Any record of this thread but that of a mapping.
    Reported(u32, What),
    Mapped {
        range: Range<usize>,
        code: Code,
        /// The step waits for all records up to this time.
        sure_at: u64,
    },
    /// Only these ranges were executable at some moment since this time. They ascend.
    Listed(Vec<Range<usize>>, u64),
    /// The process has ended, whatever its threads have reported.
    Gone,
}

#[derive(Default)]
pub struct Intake {
    pub loader: Loader,
    /// In the order of their times.
    steps: VecDeque<Step>,
    /// No record from before this time is still to come.
    horizon: u64,
    /// The processes whose code is all known.
    known: HashSet<u32>,
    /// Those that have mapped memory since the last sweep, and so may have dropped some.
    changed: HashSet<u32>,
    last_sweep: u64,
}

impl Intake {
    pub fn add(&mut self, batch: Batch) {
        for record in batch.records {
            self.add_record(record);
        }
        self.horizon = self.horizon.max(batch.horizon);
        if self.horizon > self.last_sweep + NANOSECONDS_BETWEEN_SWEEPS {
            self.sweep();
        }
        self.steps.make_contiguous().sort_by_key(|step| step.time);
    }

    /// No more records will come.
    pub fn close(&mut self) {
        self.horizon = u64::MAX;
    }

    /// The next step, if nothing can come before it or change it any more.
    pub fn next(&mut self) -> Option<Step> {
        let step = self.steps.pop_front_if(|step| match step.change {
            Change::Mapped { sure_at, .. } => sure_at.max(step.time) <= self.horizon,
            _ => step.time <= self.horizon,
        })?;
        if matches!(step.change, Change::Gone) {
            self.known.remove(&step.pid);
        }
        Some(step)
    }

    /// All steps before this time have been given out.
    pub fn settled(&self) -> u64 {
        self.steps
            .front()
            .map_or(self.horizon, |it| it.time.min(self.horizon))
    }

    /// For a process whose start, or some of whose changes, we have not seen.
    pub fn scan(&mut self, pid: u32, time: u64) {
        self.known.insert(pid);
        for tid in procfs::threads(pid) {
            let thread = Proc::of_thread(tid);
            if thread.is_running() {
                let (name, is_exec) = (thread.name(), false);
                self.push(
                    time,
                    pid,
                    Change::Reported(tid, What::Named { name, is_exec }),
                );
            }
        }
        let mappings = Proc::of(pid).code();
        self.push(time, pid, Change::Listed(ranges(&mappings), time));
        mappings.into_iter().for_each(|it| self.load(time, pid, it));
    }

    fn add_record(
        &mut self,
        Record {
            time,
            pid,
            tid,
            what,
        }: Record,
    ) {
        match what {
            What::LostChanges => self.known.clear(),
            What::Started { parent_pid, .. } if self.known.contains(&parent_pid) => {
                self.known.insert(pid);
            }
            What::Named { is_exec: true, .. } => {
                self.known.insert(pid);
                self.distrust(time, pid, &(0..usize::MAX));
            }
            What::Ran(_) | What::Paused(_) if !self.known.contains(&pid) => self.scan(pid, time),
            _ => {}
        }
        match what {
            What::Mapped(mapping) => {
                self.distrust(time, pid, &mapping.range);
                self.load(time, pid, mapping);
            }
            what => self.push(time, pid, Change::Reported(tid, what)),
        }
    }

    fn load(&mut self, time: u64, pid: u32, mapping: Mapping) {
        let (code, may_be_stale) = self.loader.load(pid, &mapping);
        let sure_at = match may_be_stale && matches!(code, Code::Guest(..)) {
            true => now() + NANOSECONDS_BEFORE_A_REPORT,
            false => 0,
        };
        self.changed.extend(may_be_stale.then_some(pid));
        self.changed.extend(code.is_wasm().then_some(pid));
        let range = mapping.range;
        self.push(
            time,
            pid,
            Change::Mapped {
                range,
                code,
                sure_at,
            },
        );
    }

    /// Gives up the images in `replaced` that were read too late to be the earlier ones.
    fn distrust(&mut self, time: u64, pid: u32, replaced: &Range<usize>) {
        for step in self
            .steps
            .iter_mut()
            .filter(|it| it.pid == pid && it.time < time)
        {
            if let Change::Mapped {
                range,
                code,
                sure_at,
            } = &mut step.change
                && time <= *sure_at
                && range.start < replaced.end
                && replaced.start < range.end
            {
                *code = Code::Unread;
            }
        }
    }

    /// Lets go of processes that have ended, and of code that has been unmapped.
    fn sweep(&mut self) {
        self.last_sweep = self.horizon;
        for pid in self.known.clone() {
            let (process, before) = (Proc::of(pid), now());
            if !process.is_running() {
                self.push(now(), pid, Change::Gone);
            } else if self.changed.contains(&pid) {
                let executable = ranges(&process.code());
                // A process that is just ending has none.
                if !executable.is_empty() {
                    self.push(now(), pid, Change::Listed(executable, before));
                }
            }
        }
        self.changed.clear();
    }

    fn push(&mut self, time: u64, pid: u32, change: Change) {
        self.steps.push_back(Step { time, pid, change });
    }
}

fn ranges(mappings: &[Mapping]) -> Vec<Range<usize>> {
    mappings.iter().map(|it| it.range.clone()).collect()
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::image::tests::bytes;

    const PAGE: usize = 4096;

    /// Reports that `image`, in our own memory, was made executable at each of these times.
    fn load(image: &[u8], times: &[u64]) -> Intake {
        let (pid, text) = (std::process::id(), image.as_ptr().addr() + PAGE);
        let mapping = Mapping {
            range: text..text + PAGE,
            file_offset: 0,
            device: (0, 0),
            inode: 0,
            path: "//anon".into(),
        };
        let report = |&time| Record {
            time,
            pid,
            tid: pid,
            what: What::Mapped(mapping.clone()),
        };
        let mut intake = Intake::default();
        intake.add(Batch {
            records: times.iter().map(report).collect(),
            horizon: times[0],
        });
        intake
    }

    fn outcomes(mut intake: Intake) -> Vec<&'static str> {
        intake.close();
        let outcome = |step: Step| match step.change {
            Change::Mapped {
                code: Code::Guest(..),
                ..
            } => "read",
            Change::Mapped {
                code: Code::Unread, ..
            } => "unread",
            _ => "other",
        };
        std::iter::from_fn(|| intake.next()).map(outcome).collect()
    }

    #[test]
    fn an_image_counts_only_if_it_was_read_before_another_took_its_place() {
        let image = bytes(51);
        assert!(load(&image, &[1]).next().is_none());
        assert_eq!(outcomes(load(&image, &[1, 2])), ["unread", "read"]);
        assert_eq!(outcomes(load(&image, &[1, u64::MAX / 2])), ["read", "read"]);
    }

    #[test]
    fn a_half_written_image_is_refused_with_a_note() {
        let mut image = bytes(51);
        image[2 * PAGE..].fill(0);
        let intake = load(&image, &[1]);
        assert!(intake.loader.notes[0].contains("[unnamed code]"));
        assert_eq!(outcomes(intake), ["unread"]);
        assert_eq!(outcomes(load(&[0; 2 * PAGE], &[1])), ["other"]);
    }
}
