//! The thread that empties the ring buffers, so that reading a large module loses no samples.

use std::io::{self, PipeReader, PipeWriter};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::now;
use super::record::{Kind, Record};
use super::ring::Ring;

const LONGEST_PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// A process that starts threads all the time would otherwise wake us for each.
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
/// Beyond this, samples stay in the ring buffers, where the kernel counts those that it loses.
const MAX_QUEUED_BYTES: usize = 128 << 20;

/// What the ring buffers held at one moment.
pub struct Batch {
    /// In the order of their times.
    pub records: Vec<Record>,
    /// No later batch has a record from before this time.
    pub horizon: u64,
}

/// Dropping it has the thread send a last batch, and end.
pub struct Drain {
    _alive: PipeWriter,
}

impl Drain {
    /// The batches end after the [`Drain`] is dropped.
    pub fn start(
        mut rings: Vec<(Kind, Ring)>,
    ) -> io::Result<(Self, impl Iterator<Item = Batch> + Send + 'static)> {
        let ((ending, alive), (sender, batches)) = (io::pipe()?, mpsc::channel());
        let queued = Arc::new(AtomicUsize::new(0));
        let added = queued.clone();
        let thread = std::thread::Builder::new().name("wasmheat-drain".to_owned());
        thread.spawn(move || {
            loop {
                let has_room = added.load(Relaxed) < MAX_QUEUED_BYTES;
                let is_last = wait(&rings, &ending);
                let batch = take(&mut rings, has_room || is_last);
                let size = batch.records.iter().map(Record::size).sum();
                added.fetch_add(size, Relaxed);
                if sender.send((batch, size)).is_err() || is_last {
                    return;
                }
                std::thread::sleep(SHORTEST_PAUSE);
            }
        })?;
        let batches = batches.into_iter().map(move |(batch, size)| {
            queued.fetch_sub(size, Relaxed);
            batch
        });
        Ok((Self { _alive: alive }, batches))
    }
}

/// Returns whether it is time to end.
fn wait(rings: &[(Kind, Ring)], ending: &PipeReader) -> bool {
    let mut polled = vec![PollFd::new(ending, PollFlags::IN)];
    polled.extend((rings.iter()).map(|(_, ring)| PollFd::new(&ring.event, PollFlags::IN)));
    // A signal only makes this pause shorter.
    let _ = poll(&mut polled, Some(&LONGEST_PAUSE));
    !polled[0].revents().is_empty()
}

/// The rings of changes come last, so the start of a thread never arrives after its first sample.
fn take(rings: &mut [(Kind, Ring)], has_room: bool) -> Batch {
    let (horizon, mut records) = (if has_room { now() } else { 0 }, Vec::new());
    for (position, (kind, ring)) in rings.iter_mut().enumerate().filter(|_| has_room) {
        ring.drain(|header, data| records.extend(Record::parse((position, *kind), header, data)));
    }
    records.sort_by_key(|record| record.time);
    Batch { records, horizon }
}
