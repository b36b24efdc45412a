//! Where the instructions of a rewritten file came from.

/// From offsets in a rewritten file to offsets in the original.
#[derive(Clone, Debug, Default)]
pub struct OffsetMap {
    /// The start of each body that has any stretches, and those.
    bodies: Vec<(usize, Vec<Stretch>)>,
}

/// Bytes that were copied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    /// From the start of the new body.
    pub new: u32,
    /// From the start of the original file.
    pub old: u32,
    pub length: u32,
}

impl OffsetMap {
    pub(crate) fn push(&mut self, start: usize, stretches: Vec<Stretch>) {
        if !stretches.is_empty() {
            self.bodies.push((start, stretches));
        }
    }

    /// Where the instruction at `offset` was in the original. `None` for inserted code.
    pub fn original(&self, offset: usize) -> Option<usize> {
        let (start, stretches) = last_of(&self.bodies, |&(start, _)| start <= offset)?;
        let stretch = last_of(stretches, |stretch| stretch.new as usize <= offset - start)?;
        let within = offset - start - stretch.new as usize;
        (within < stretch.length as usize).then(|| stretch.old as usize + within)
    }
}

fn last_of<T>(sorted: &[T], is_early: impl FnMut(&T) -> bool) -> Option<&T> {
    sorted[..sorted.partition_point(is_early)].last()
}

#[cfg(test)]
mod tests {
    use wasmparser::{Parser, Payload};

    use crate::probes::{Limits, Measure, instrument};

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
        let (rewritten, modules) = instrument(
            &original,
            Measure::Time {
                threshold: None,
                pauses: true,
            },
            Limits::default(),
            1,
            &|_| true,
        )
        .unwrap();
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
