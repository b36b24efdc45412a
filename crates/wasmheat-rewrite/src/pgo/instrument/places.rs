//! Which instructions get a counter. The counts of all others follow from these.

use wasmparser::{Operator, Result};

use crate::edit::body::{Body, handler_labels};
use crate::pgo::graph::Bulk;

/// The offsets, from the start of the body and in order, before which a counter goes.
///
/// Those are the entry, the start of each loop, one side of each two-way branch, and each label
/// that is reached in some other way. If `calls_may_throw`, what follows a call is counted too.
/// A copy or a fill also has a [counter of its short runs](Bulk::short_counter).
pub(super) fn places(body: &mut Body<'_>, calls_may_throw: bool) -> Result<Vec<u32>> {
    let operators = &mut body.operators;
    let mut labels = Labels(vec![Label::Derived]);
    let (mut places, mut is_counted) = (Vec::new(), true);
    while !operators.eof() {
        let (operator, offset) = operators.read_with_offset()?;
        places.extend(is_counted.then_some((offset - body.range.start) as u32));
        if Bulk::of(&operator, body.validator.resources()).is_some() {
            places.push((Bulk::short_counter(offset) - body.range.start) as u32);
        }
        is_counted = match operator {
            Operator::Block { .. } | Operator::Try { .. } => labels.open(Label::Derived, false),
            Operator::If { .. } => labels.open(Label::Derived, true),
            Operator::Loop { .. } => labels.open(Label::Loop, true),
            Operator::TryTable { try_table } => {
                handler_labels(&try_table).for_each(|depth| labels.count(depth));
                labels.open(Label::Derived, false)
            }
            Operator::Catch { .. } | Operator::CatchAll => true,
            Operator::End | Operator::Delegate { .. } => labels.0.pop() == Some(Label::Counted),
            Operator::BrTable { targets } => {
                labels.count(targets.default());
                for depth in targets.targets() {
                    labels.count(depth?);
                }
                false
            }
            Operator::BrIf { .. }
            | Operator::BrOnNull { .. }
            | Operator::BrOnNonNull { .. }
            | Operator::BrOnCast { .. }
            | Operator::BrOnCastFail { .. }
            | Operator::BrOnCastDescEq { .. }
            | Operator::BrOnCastDescEqFail { .. } => true,
            Operator::Call { .. } | Operator::CallIndirect { .. } | Operator::CallRef { .. } => {
                calls_may_throw
            }
            _ => false,
        };
    }
    Ok(places)
}

#[derive(PartialEq)]
enum Label {
    Derived,
    Counted,
    Loop,
}

struct Labels(Vec<Label>);

impl Labels {
    fn open(&mut self, label: Label, is_start_counted: bool) -> bool {
        self.0.push(label);
        is_start_counted
    }

    fn count(&mut self, depth: u32) {
        if let Some(label @ Label::Derived) = self.0.iter_mut().nth_back(depth as usize) {
            *label = Label::Counted;
        }
    }
}
