//! Learning where compiled code keeps an interpreter's instruction pointer.
//!
//! The pointer is a local, so it lies in some slot of the frame or some register. Other places hold
//! old copies of it. The real one is known by changing from nearly each sample to the next.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use wasmheat_symbols::languages::Cursor;

/// Places beyond these are not looked at.
const PLACES: usize = 1024;

/// What each place has held in one function's machine code. Threads may race, as these are hints.
pub struct CursorPlaces {
    places: Box<[Place]>,
    best_score: AtomicU32,
}

#[derive(Default)]
struct Place {
    last: AtomicU32,
    score: AtomicU32,
}

impl Default for CursorPlaces {
    fn default() -> Self {
        Self {
            places: (0..PLACES).map(|_| Place::default()).collect(),
            best_score: AtomicU32::new(0),
        }
    }
}

impl CursorPlaces {
    /// The pointer's value, of those that the numbered places have now. `None` if only places that
    /// tend to be stale have one. It neither allocates nor locks.
    pub fn choose(
        &self,
        cursor: &Cursor,
        values: impl Iterator<Item = (usize, u32)>,
    ) -> Option<u32> {
        let candidates = values.filter(|(_, value)| cursor.range.contains(value));
        let scored = candidates.filter_map(|(number, value)| {
            let Place { last, score } = self.places.get(number)?;
            // A copy that is one instruction behind changes as often, but is not what gets saved.
            let points = match last.load(Relaxed) == value {
                true => 0,
                false => 1 + u32::from(value == cursor.saved),
            };
            let sum = score.load(Relaxed).saturating_add(points);
            last.store(value, Relaxed);
            score.store(sum, Relaxed);
            Some((sum, value))
        });
        let (score, value) = scored.max()?;
        let best = self.best_score.load(Relaxed).max(score);
        self.best_score.store(best, Relaxed);
        (score >= best / 2).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_that_keeps_changing_wins_and_a_stale_one_is_never_taken() {
        let places = CursorPlaces::default();
        let cursor = Cursor {
            range: 100..200,
            saved: 0,
        };
        let choose = |values: [u32; 3]| places.choose(&cursor, values.into_iter().enumerate());
        for turn in 0..10 {
            let chosen = choose([190, 100 + turn, 5000 + turn]);
            assert!(turn == 0 || chosen == Some(100 + turn));
        }
        assert_eq!(choose([190, 7, 7]), None);
    }
}
