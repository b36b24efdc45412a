//! The table of stacks, which is by far a profile's largest and busiest.

use std::collections::HashMap;
use std::fmt;

use foldhash::fast::RandomState;

use crate::{Stack, StackId};

/// Unlike an `IndexSet`, its map holds the keys. That halves the reads of memory for a lookup.
#[derive(Clone, Default)]
pub(crate) struct Stacks {
    list: Vec<Stack>,
    /// By the caller's position plus 1, and the location's.
    ids: HashMap<(u32, u32), StackId, RandomState>,
}

impl Stacks {
    #[inline]
    pub fn intern(&mut self, stack: Stack) -> StackId {
        let caller = stack.caller.map_or(0, |caller| caller.0 + 1);
        match self.ids.get(&(caller, stack.location.0)) {
            Some(id) => *id,
            None => {
                self.list.push(stack);
                let count = u32::try_from(self.list.len()).expect("memory ends before 2^32 stacks");
                self.ids
                    .insert((caller, stack.location.0), StackId(count - 1));
                StackId(count - 1)
            }
        }
    }

    pub fn list(&self) -> &[Stack] {
        &self.list
    }
}

impl fmt::Debug for Stacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list.fmt(f)
    }
}
