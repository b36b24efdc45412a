//! Probes that tell the host when a piece of code runs for the first time.

use std::ops::Range;

use wasm_encoder::{InstructionSink, ValType};
use wasmparser::Operator;

use crate::edit::editor::ModuleEditor;
use crate::edit::edits::Edits;

/// Code that calls [`Hook::Tripped`](super::Hook::Tripped) when it runs.
#[derive(Clone, Debug)]
pub struct Tripwire {
    /// Offsets in the file, within one function.
    pub code: Range<u32>,
    /// What the hook is given.
    pub id: u32,
    /// The host silences all tripwires of a group at once, for one instance.
    pub group: u8,
}

/// The tripwires of one module.
pub(super) struct Tripwires<'a> {
    /// By where they start.
    sorted: Vec<&'a Tripwire>,
    /// For each group, the global that is 0 until it is silenced.
    silenced: Vec<u32>,
    hook: u32,
}

/// Puts in the tripwires of one function, as its instructions go by.
pub(super) struct Placer<'a> {
    all: &'a Tripwires<'a>,
    ahead: &'a [&'a Tripwire],
    /// For each group, the tripwire that reaches furthest of those that have started.
    open: Vec<Option<&'a Tripwire>>,
    /// For each group, whether every path to this instruction has passed one of its probes.
    is_guarded: Vec<bool>,
}

impl<'a> Tripwires<'a> {
    pub fn append(editor: &mut ModuleEditor<'_>, tripwires: &'a [Tripwire], hook: u32) -> Self {
        let mut sorted = Vec::from_iter(tripwires);
        sorted.sort_by_key(|tripwire| tripwire.code.start);
        let groups = sorted.iter().map(|it| usize::from(it.group) + 1).max();
        let groups = 0..groups.unwrap_or(0);
        Self {
            sorted,
            silenced: (groups.map(|_| editor.add_global(ValType::I64, 0))).collect(),
            hook,
        }
    }

    /// `None` if no tripwire starts in this body.
    pub fn placer(&self, body: &Range<usize>) -> Option<Placer<'_>> {
        let [start, end] = [body.start, body.end].map(|offset| {
            (self.sorted).partition_point(|tripwire| (tripwire.code.start as usize) < offset)
        });
        (start < end).then(|| Placer {
            all: self,
            ahead: &self.sorted[start..end],
            open: vec![None; self.silenced.len()],
            is_guarded: vec![false; self.silenced.len()],
        })
    }
}

impl Placer<'_> {
    /// A branch can enter a tripwire's code in the middle, so each basic block of it gets a probe.
    /// `before_hook` is code that runs each time before the hook is called.
    pub fn visit(
        &mut self,
        edits: &mut Edits<'_>,
        operator: &Operator<'_>,
        offset: usize,
        before_hook: &[u8],
    ) {
        while let Some((next, rest)) = self.ahead.split_first()
            && next.code.start as usize <= offset
        {
            let open = &mut self.open[usize::from(next.group)];
            if open.is_none_or(|open| open.code.end < next.code.end) {
                *open = Some(next);
            }
            self.ahead = rest;
        }
        match operator {
            Operator::Loop { .. }
            | Operator::Else
            | Operator::End
            | Operator::Catch { .. }
            | Operator::CatchAll
            | Operator::Delegate { .. } => {
                return self.is_guarded.fill(false);
            }
            // Compilers open blocks long before the code that they are for.
            Operator::Block { .. } => return,
            _ => {}
        }
        for (group, open) in self.open.iter().enumerate() {
            if let Some(tripwire) = open.filter(|open| offset < open.code.end as usize)
                && !std::mem::replace(&mut self.is_guarded[group], true)
            {
                let silenced = self.all.silenced[group];
                edits.insert(offset, |code| _ = code.global_get(silenced).i64_eqz());
                edits.replace_with_unlikely_if(offset..offset, |bytes| {
                    bytes.extend_from_slice(before_hook);
                    let code = &mut InstructionSink::new(bytes);
                    code.i64_const(tripwire.id.into()).call(self.all.hook);
                    code.global_set(silenced);
                });
            }
        }
    }
}
