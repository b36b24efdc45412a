//! Where the signal handler puts its samples.

use std::mem;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use wasmheat_symbols::languages::Moment;

use super::excerpt::Excerpts;
use super::sample::Sample;
use crate::guests::GuestTable;
use crate::labels::LabelSet;
use crate::language::{Restacker, WasmStack, runtime_in};
use crate::raw::{Marker, RawFrame, RawProfile, Values};
use crate::settings::Settings;

/// How long the worker that empties the buffer may be held up before samples are lost.
const HEADROOM: Duration = Duration::from_millis(500);
const MAX_FRAMES: usize = 1 << 20;
const EXCERPT_BYTES: usize = 32 << 20;

/// Samples in the order taken. Its vectors never grow in the handler.
#[derive(Default)]
pub(super) struct Buffer {
    frames: Vec<RawFrame>,
    excerpts: Excerpts,
    samples: Vec<Entry>,
    /// The values of the samples that found no room.
    lost: Values,
}

struct Entry {
    depth: usize,
    /// `None` if it has no excerpt.
    piece_count: Option<usize>,
    labels: Option<LabelSet>,
    values: Values,
    time: Instant,
}

impl Buffer {
    /// Pages that are never written cost nothing, so the room is generous.
    pub fn new(settings: &Settings) -> Self {
        let samples = (HEADROOM.as_nanos() as u64 / settings.period()) as usize + 4;
        Self::with_room(
            samples,
            (samples * (settings.max_depth + 1)).min(MAX_FRAMES),
        )
    }

    fn with_room(samples: usize, frames: usize) -> Self {
        Self {
            frames: Vec::with_capacity(frames),
            excerpts: Excerpts::with_room(frames, EXCERPT_BYTES),
            samples: Vec::with_capacity(samples),
            lost: Values::default(),
        }
    }

    /// Adds a sample, or counts it as lost. Never allocates.
    pub fn push(
        &mut self,
        Sample {
            frames,
            excerpt,
            labels,
        }: Sample<'_>,
        values: Values,
    ) {
        let has_room = self.samples.len() < self.samples.capacity()
            && frames.len() <= self.frames.capacity() - self.frames.len();
        if has_room && excerpt.is_none_or(|excerpt| self.excerpts.extend(excerpt)) {
            self.frames.extend_from_slice(frames);
            self.samples.push(Entry {
                depth: frames.len(),
                piece_count: excerpt.map(Excerpts::len),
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
        self.excerpts.move_to(&mut empty.excerpts);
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
        let (mut all_pieces, mut pieces) = (self.excerpts.pieces(), Vec::new());
        let mut restacker = Restacker::default();
        for Entry {
            depth,
            piece_count,
            labels,
            values,
            time,
        } in self.samples.drain(..)
        {
            let mut add = |frames: &[RawFrame]| {
                let node = raw.labelled_stack(labels, frames);
                raw.add_at(Some((time, thread)), node, values);
            };
            let frames;
            (frames, rest) = rest.split_at(depth);
            pieces.clear();
            pieces.extend(all_pieces.by_ref().take(piece_count.unwrap_or(0)));
            let Some((id, _)) = runtime_in(frames, guests) else {
                add(frames);
                continue;
            };
            let stack = WasmStack {
                frames,
                id,
                guest: guests.get(id),
                moment: Moment::Sample,
                max_depth,
            };
            match piece_count {
                Some(_) => drop(restacker.unwind(&stack, &pieces)),
                None => restacker.fail(frames),
            }
            add(&restacker.frames);
        }
        drop((all_pieces, pieces));
        self.frames.clear();
        self.excerpts.clear();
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
        let kept = raw.stack(&[RawFrame::Exit; 2]);
        let lost = raw.stack(&[RawFrame::Marker(Marker::Lost)]);
        assert_eq!(raw.values()[kept.index()], [2, 200]);
        assert_eq!(raw.values()[lost.index()], [3, 300]);
    }
}
