//! Where the instructions of a function that was written anew have come from.

use wasmheat_wasm::FileOffset;

/// An instruction of the original file, in one copy of its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// 0 if it is not known.
    pub offset: FileOffset,
    /// The copy is that of this inlined call. They count from 1, and 0 is the function's own body.
    pub inlined_call: u32,
}

/// The origins of one new body.
#[derive(Debug, Default)]
pub struct Origins {
    /// From each offset in the body on, in order.
    pub instructions: Vec<(u32, Origin)>,
    /// The calls that were inlined. Each lies in the body or in an earlier one.
    pub inlined_calls: Vec<Origin>,
}

impl Origin {
    /// An instruction in its own function.
    pub fn at(offset: FileOffset) -> Self {
        Self {
            offset,
            inlined_call: 0,
        }
    }

    /// Whether it names an instruction.
    pub fn is_known(self) -> bool {
        self.offset.0 != 0
    }
}

impl Default for Origin {
    fn default() -> Self {
        Self::at(FileOffset(0))
    }
}

impl Origins {
    /// The instruction, and then each inlined call that it lies in.
    pub(crate) fn chain(&self, origin: Origin) -> impl Iterator<Item = FileOffset> {
        let caller = |origin: &Origin| {
            let position = origin.inlined_call.checked_sub(1)?;
            self.inlined_calls.get(position as usize).copied()
        };
        std::iter::successors(Some(origin), caller).map(|origin| origin.offset)
    }
}
