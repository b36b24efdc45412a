//! Lifting the branches on a reference: `br_on_null`, `br_on_cast` and their opposites.

use wasm_encoder::{RefType, ValType};

use super::Lifter;
use crate::pgo::Reason;
use crate::pgo::graph::{Cast, Edge, Exit};

impl Lifter<'_> {
    /// `is_taken_if_passed` tells `br_on_non_null` from `br_on_null`.
    pub(super) fn branch_on_null(
        &mut self,
        depth: u32,
        is_taken_if_passed: bool,
        next_count: Option<f64>,
    ) -> Result<(), Reason> {
        let Some(&ValType::Ref(operand)) = self.stack_types(0)?.last() else {
            return Err(Reason::Unsupported);
        };
        let passed = RefType {
            nullable: false,
            ..operand
        };
        let payloads = [Some(passed), None];
        self.branch_on(
            Cast::NonNull,
            payloads,
            depth,
            is_taken_if_passed,
            next_count,
        )
    }

    pub(super) fn branch_on_cast(
        &mut self,
        [from, to]: [wasmparser::RefType; 2],
        depth: u32,
        is_taken_if_passed: bool,
        next_count: Option<f64>,
    ) -> Result<(), Reason> {
        let convert = |ty| self.dialect.reference_type(ty).ok_or(Reason::Unsupported);
        let failed = convert(wasmparser::RefType::difference(from, to))?;
        let (from, to) = (convert(from)?, convert(to)?);
        let (cast, payloads) = (Cast::Type { from, to }, [Some(to), Some(failed)]);
        self.branch_on(cast, payloads, depth, is_taken_if_passed, next_count)
    }

    /// `payloads` are what the stack holds if the reference passes, and if it does not.
    fn branch_on(
        &mut self,
        cast: Cast,
        mut payloads: [Option<RefType>; 2],
        depth: u32,
        is_taken_if_passed: bool,
        next_count: Option<f64>,
    ) -> Result<(), Reason> {
        self.save_under_condition()?;
        if !is_taken_if_passed {
            payloads.reverse();
        }
        let height = self.saved.len();
        let [taken_slot, onward_slot] =
            payloads.map(|ty| ty.map(|ty| self.slot(height, ValType::Ref(ty))));
        let onward = self.new_edge(next_count.unwrap_or(self.flow / 2.0));
        self.saved.extend(taken_slot);
        let taken = self.edge_to(depth, (self.flow - onward.count).max(0.0));
        self.saved.splice(height.., onward_slot);

        let mut edges = [(taken, taken_slot), (onward, onward_slot)].map(|(edge, slot)| Edge {
            target: slot.map_or(edge.target, |slot| self.add_landing(&[slot], edge)),
            ..edge
        });
        if !is_taken_if_passed {
            edges.reverse();
        }
        self.finish(Exit::Cast(cast), edges.to_vec());
        self.enter(onward.target);
        Ok(())
    }
}
