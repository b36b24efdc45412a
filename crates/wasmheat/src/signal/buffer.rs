//! Where the signal handler puts its samples.

use std::mem;
use std::time::Duration;

use crate::builder::Settings;
use crate::raw::{Marker, RawFrame, RawProfile, Values};

/// How long the worker that empties the buffer may be held up before samples are lost.
const HEADROOM: Duration = Duration::from_millis(500);
const MAX_FRAMES: usize = 1 << 20;

/// Samples in the order taken. Its vectors never grow in the handler.
#[derive(Default)]
pub(super) struct Buffer {
    frames: Vec<RawFrame>,
    /// How many frames each sample has, and its values.
    samples: Vec<(usize, Values)>,
    /// The values of the samples that found no room.
    lost: Values,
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
            samples: Vec::with_capacity(samples),
            lost: Values::default(),
        }
    }

    /// Adds a sample, or counts it as lost. Never allocates.
    pub fn push(&mut self, frames: &[RawFrame], values: Values) {
        let has_room = self.samples.len() < self.samples.capacity()
            && frames.len() <= self.frames.capacity() - self.frames.len();
        if has_room {
            self.frames.extend_from_slice(frames);
            self.samples.push((frames.len(), values));
        } else {
            self.lost = [self.lost[0] + values[0], self.lost[1] + values[1]];
        }
    }

    /// Empties this buffer into `empty`, and keeps its room.
    pub fn move_to(&mut self, empty: &mut Self) {
        empty.frames.append(&mut self.frames);
        empty.samples.append(&mut self.samples);
        empty.lost = mem::take(&mut self.lost);
    }

    pub fn drain_into(&mut self, raw: &mut RawProfile) {
        let mut rest = self.frames.as_slice();
        for (depth, values) in self.samples.drain(..) {
            let frames;
            (frames, rest) = rest.split_at(depth);
            raw.add_stack(frames, values);
        }
        self.frames.clear();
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
            buffer.push(&[RawFrame::Exit; 2], [1, 100]);
        }
        assert_eq!(buffer.frames.capacity(), 4);

        let mut raw = RawProfile::default();
        buffer.drain_into(&mut raw);
        let kept = raw.stack(&[RawFrame::Exit; 2]);
        let lost = raw.stack(&[RawFrame::Marker(Marker::Lost)]);
        assert_eq!(raw.values()[kept.index()], [2, 200]);
        assert_eq!(raw.values()[lost.index()], [3, 300]);
    }
}
