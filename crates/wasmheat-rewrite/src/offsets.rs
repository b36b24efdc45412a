//! Output that remembers where its instructions came from.

use std::ops::Range;

use wasm_encoder::Encode;

/// A rewritten module or component.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rewritten {
    /// The new file.
    pub bytes: Vec<u8>,
    /// The way back to the old one.
    pub offsets: OffsetMap,
}

/// From offsets in a rewritten file to offsets in the original.
#[derive(Clone, Debug, Default)]
pub struct OffsetMap(Vec<Stretch>);

/// Bytes that were copied.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    new: usize,
    old: u32,
    length: u32,
}

impl OffsetMap {
    pub(crate) fn reserve(&mut self, stretches: usize) {
        self.0.reserve(stretches);
    }

    /// Where the instruction at `offset` was in the original. `None` for inserted code.
    pub fn original(&self, offset: usize) -> Option<usize> {
        let stretch = self.0[..self.0.partition_point(|stretch| stretch.new <= offset)].last()?;
        let within = offset - stretch.new;
        (within < stretch.length as usize).then(|| stretch.old as usize + within)
    }
}

impl Rewritten {
    /// Appends instructions of the original file.
    pub(crate) fn copy(&mut self, file: &[u8], range: Range<usize>) {
        if !range.is_empty() {
            self.offsets.0.push(Stretch {
                new: self.bytes.len(),
                old: range.start as u32,
                length: range.len() as u32,
            });
            self.bytes.extend_from_slice(&file[range]);
        }
    }

    /// What is appended next stands for the instruction, or the start of a body, at `old`.
    pub(crate) fn stand_in_for(&mut self, old: usize) {
        self.offsets.0.push(Stretch {
            new: self.bytes.len(),
            old: old as u32,
            length: 1,
        });
    }

    /// Appends `part` with its length before it.
    pub(crate) fn append_sized(&mut self, part: &Self) {
        part.bytes.len().encode(&mut self.bytes);
        let shift = self.bytes.len();
        let moved = part.offsets.0.iter().map(|at| Stretch {
            new: at.new + shift,
            ..*at
        });
        self.offsets.0.extend(moved);
        self.bytes.extend_from_slice(&part.bytes);
    }

    pub(crate) fn append_section(&mut self, id: impl Into<u8>, content: &Self) {
        self.bytes.push(id.into());
        self.append_sized(content);
    }

    pub(crate) fn append_raw_section(&mut self, id: impl Into<u8>, content: &[u8]) {
        self.bytes.push(id.into());
        content.encode(&mut self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use wasmparser::{Parser, Payload};

    use crate::probes::{Measure, instrument};

    fn instructions(wasm: &[u8]) -> Vec<(usize, String)> {
        let bodies = Parser::new(0)
            .parse_all(wasm)
            .filter_map(|payload| match payload.unwrap() {
                Payload::CodeSectionEntry(body) => Some(body.get_operators_reader().unwrap()),
                _ => None,
            });
        let operators =
            bodies.flat_map(|reader| reader.into_iter_with_offsets().map(Result::unwrap));
        operators
            .map(|(operator, offset)| (offset, format!("{operator:?}")))
            .collect()
    }

    #[test]
    fn every_original_instruction_maps_back_inside_nested_components() {
        let module = "(core module (func $f (param i32) (if (local.get 0) (then (call $f (i32.const 0))))) (func nop))";
        let original = wat::parse_str(format!(
            "(component {module} (component {module}) {module})"
        ))
        .unwrap();
        let (rewritten, modules) =
            instrument(&original, Measure::Time { threshold: None }, 1, &|_| true).unwrap();
        wasmparser::validate(&rewritten.bytes).unwrap();
        assert_eq!(
            Vec::from_iter(modules.into_iter().map(|module| module.ids)),
            [1..3, 4..6, 7..9]
        );

        let kept = instructions(&rewritten.bytes).into_iter();
        let kept = kept
            .filter_map(|(offset, operator)| Some((rewritten.offsets.original(offset)?, operator)));
        assert_eq!(Vec::from_iter(kept), instructions(&original));
    }
}
