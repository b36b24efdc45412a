//! Where the signal handler puts its samples.

use std::mem;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use wasmheat_core::language_stack::LanguageUnwinder;
use wasmheat_core::raw::{LabelSet, Marker, RawFrame, RawProfile, Thread, Values};
use wasmheat_symbols::languages::Trigger;

use super::pieces::Pieces;
use super::sample::Sample;
use crate::engine::guests::GuestTable;
use crate::unwind::language::with_language;

/// How long the worker that empties the buffer may be held up before samples are lost.
const HEADROOM: Duration = Duration::from_millis(500);
const MAX_FRAMES: usize = 1 << 20;
const PIECE_BYTES: usize = 32 << 20;

/// Samples in the order taken. Its vectors never grow in the handler.
#[derive(Default)]
pub(super) struct Buffer {
    frames: Vec<RawFrame>,
    pieces: Pieces,
    samples: Vec<Entry>,
    /// The values of the samples that found no room.
    lost: Values,
}

struct Entry {
    depth: usize,
    /// `None` if nothing was captured for its language.
    piece_count: Option<usize>,
    labels: Option<LabelSet>,
    values: Values,
    time: Instant,
}

impl Buffer {
    /// Pages that are never written cost nothing, so the room is generous.
    pub fn new(period: u64, max_depth: usize) -> Self {
        let samples = (HEADROOM.as_nanos() as u64 / period) as usize + 4;
        Self::with_room(samples, (samples * (max_depth + 1)).min(MAX_FRAMES))
    }

    fn with_room(samples: usize, frames: usize) -> Self {
        Self {
            frames: Vec::with_capacity(frames),
            pieces: Pieces::with_room(frames, PIECE_BYTES),
            samples: Vec::with_capacity(samples),
            lost: Values::default(),
        }
    }

    /// Adds a sample, or counts it as lost. Never allocates.
    pub fn push(
        &mut self,
        Sample {
            frames,
            pieces,
            labels,
        }: Sample<'_>,
        values: Values,
    ) {
        let has_room = self.samples.len() < self.samples.capacity()
            && frames.len() <= self.frames.capacity() - self.frames.len();
        if has_room && pieces.is_none_or(|pieces| self.pieces.extend(pieces)) {
            self.frames.extend_from_slice(frames);
            self.samples.push(Entry {
                depth: frames.len(),
                piece_count: pieces.map(Pieces::len),
                labels,
                values,
                time: Instant::now(),
            });
        } else {
            self.lost = [self.lost[0] + values[0], self.lost[1] + values[1]];
        }
    }

    /// Empties this buffer into `empty`, and keeps its room.
    pub fn move_to(&mut self, empty: &mut Self) {
        empty.frames.append(&mut self.frames);
        self.pieces.move_to(&mut empty.pieces);
        empty.samples.append(&mut self.samples);
        empty.lost = mem::take(&mut self.lost);
    }

    pub fn drain_into(
        &mut self,
        raw: &mut RawProfile,
        thread: ThreadId,
        guests: &GuestTable,
        max_depth: usize,
    ) {
        let mut rest = self.frames.as_slice();
        let (mut all_pieces, mut pieces) = (self.pieces.iter(), Vec::new());
        let mut unwinder = LanguageUnwinder::default();
        for entry in self.samples.drain(..) {
            let mut frames;
            (frames, rest) = rest.split_at(entry.depth);
            pieces.clear();
            pieces.extend(all_pieces.by_ref().take(entry.piece_count.unwrap_or(0)));
            if let Some((stack, _)) = with_language(frames, guests, Trigger::Sample, max_depth) {
                unwinder.unwind(&stack, entry.piece_count.map(|_| &pieces[..]));
                frames = &unwinder.frames;
            }
            let node = raw.stack(entry.labels, frames);
            raw.add_at(Some((entry.time, Thread::Own(thread))), node, entry.values);
        }
        debug_assert!(rest.is_empty() && all_pieces.next().is_none());
        drop((all_pieces, pieces));
        if self.lost != Values::default() {
            log::debug!(
                "{} samples found no room, as the worker was held up",
                self.lost[0]
            );
        }
        self.frames.clear();
        self.pieces.clear();
        raw.add_stack(&[RawFrame::Marker(Marker::Lost)], mem::take(&mut self.lost));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_without_room_keep_their_weight_as_lost() {
        let mut buffer = Buffer::with_room(8, 4);
        for _ in 0..5 {
            buffer.push([RawFrame::Exit; 2][..].into(), [1, 100]);
        }
        assert_eq!(buffer.frames.capacity(), 4);

        let mut raw = RawProfile::default();
        buffer.drain_into(
            &mut raw,
            std::thread::current().id(),
            &GuestTable::default(),
            8,
        );
        let kept = raw.stack(None, &[RawFrame::Exit; 2]);
        let lost = raw.stack(None, &[RawFrame::Marker(Marker::Lost)]);
        assert_eq!(raw.values()[kept.index()], [2, 200]);
        assert_eq!(raw.values()[lost.index()], [3, 300]);
    }
}
