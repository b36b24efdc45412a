//! Leading a block's exceptions to its handlers.
//!
//! Each block that may throw gets a `try_table` of its own, or a legacy `try` whose clauses only
//! branch. But a legacy handler that throws again must lie inside its `catch`. It gets one `try`,
//! to which its blocks `delegate`. That `try` may hold other blocks too, so these delegate past it.

use wasm_encoder::BlockType;

use super::Emitter;
use crate::pgo::graph::{Catch, Id};

/// Where the exceptions go that the clauses of a legacy `try` do not match.
#[derive(Clone, Copy)]
enum Onward {
    /// They pass no other `try`, or there are none.
    Unhindered,
    Handler(Id),
    Caller,
}

impl Emitter<'_> {
    /// `count` is how often control passes here.
    pub(super) fn open_guard(&mut self, id: Id, count: f64) {
        use wasm_encoder::Catch::*;
        let catches = &self.graph.blocks[id].catches;
        if self.style.has_legacy_exceptions {
            let (clauses, onward) = self.split(catches);
            let has_delegate = !matches!(onward, Onward::Unhindered);
            for _ in 0..u32::from(!clauses.is_empty()) + u32::from(has_delegate) {
                self.open_try(count);
            }
        } else if !catches.is_empty() {
            let catches = Vec::from_iter(catches.iter().map(|catch| {
                let label = self.label(id, catch.target);
                match (catch.tag, catch.takes_reference) {
                    (Some(tag), false) => One { tag, label },
                    (Some(tag), true) => OneRef { tag, label },
                    (None, false) => All { label },
                    (None, true) => AllRef { label },
                }
            }));
            self.code
                .charged(count)
                .try_table(BlockType::Empty, catches);
            self.code.depth += 1;
        }
    }

    pub(super) fn close_guard(&mut self, id: Id) {
        let catches = &self.graph.blocks[id].catches;
        if !self.style.has_legacy_exceptions {
            return catches.first().into_iter().for_each(|_| self.code.close());
        }
        let (clauses, onward) = self.split(catches);
        for catch in clauses {
            self.start_clause(catch.tag);
            let label = self.label(id, catch.target);
            self.code.sink().br(label);
        }
        if !clauses.is_empty() {
            self.code.close();
        }
        // The label of a `delegate` counts from outside its `try`.
        let label = match onward {
            Onward::Unhindered => return,
            Onward::Handler(handler) => self.label(id, handler) - 1,
            Onward::Caller => self.code.depth - 1,
        };
        self.code.sink().delegate(label);
        self.code.leave();
    }

    pub(super) fn open_try(&mut self, count: f64) {
        self.code.charged(count).try_(BlockType::Empty);
        self.code.depth += 1;
    }

    pub(super) fn start_clause(&mut self, tag: Option<u32>) {
        match tag {
            Some(tag) => self.code.sink().catch(tag),
            None => self.code.sink().catch_all(),
        };
        self.code.forget_set_locals();
    }

    /// Whether a block starts a handler that has a `try` of its own.
    pub(super) fn has_own_try(&self, id: Id) -> bool {
        self.graph.blocks[id].is_rethrown && self.nesting.loops.is_header[id]
    }

    /// The handlers that a clause can branch to, and what comes after those.
    fn split<'c>(&self, catches: &'c [Catch]) -> (&'c [Catch], Onward) {
        for (position, catch) in catches.iter().enumerate() {
            if self.has_own_try(catch.target) {
                return (&catches[..position], Onward::Handler(catch.target));
            }
            if catch.tag.is_none() {
                return (&catches[..=position], Onward::Unhindered);
            }
        }
        match self.open_handlers {
            0 => (catches, Onward::Unhindered),
            _ => (catches, Onward::Caller),
        }
    }
}
