//! Numbering the frames of an interpreted language.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::frame::Frame;

/// A guest can make up code without end. Frames beyond this many bytes share one name.
const MAX_KNOWN_BYTES: usize = 64 << 20;

/// The name, the file, the function's first line and the line.
pub(super) type Place = (String, String, u32, u32);

/// Every frame that has been seen.
#[derive(Default)]
pub(super) struct KnownFrames {
    places: IndexSet<Place, RandomState>,
    bytes: usize,
}

impl KnownFrames {
    pub fn intern(&mut self, mut place: Place) -> u32 {
        if !self.places.contains(&place) {
            self.bytes += size_of_val(&place) + place.0.len() + place.1.len();
            if self.bytes > MAX_KNOWN_BYTES {
                place = ("[too many frames]".to_owned(), String::new(), 0, 0);
            }
        }
        self.places.insert_full(place).0 as u32
    }

    pub fn describe(&self, id: u32) -> Frame {
        let (name, file, start_line, line) = self.places[id as usize].clone();
        Frame {
            name: if name.is_empty() {
                "[unnamed function]".to_owned()
            } else {
                name
            },
            file,
            line,
            start_line,
            ..Frame::default()
        }
    }
}
