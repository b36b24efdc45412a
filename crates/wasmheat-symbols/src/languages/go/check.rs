//! Checking Go's tables against its code. A version number would not do: a module may have none,
//! and a tool may have changed the code since.

use std::ops::Range;

use wasmheat_wasm::{Binary, read_body};
use wasmparser::Operator;

use super::capture::{CURRENT_GOROUTINE, goroutine};
use super::tables::{Function, Tables, mostly, split};

/// What one body's instructions show.
#[derive(Default)]
struct Evidence {
    /// The positions of the functions that its return addresses lie in.
    returns_to: Vec<u32>,
    /// The constants that it subtracts.
    subtracted: Vec<u32>,
    /// The offsets of its 64-bit loads and stores.
    fields: Vec<u64>,
    /// Whether its first branch is a `br_table`, if it has one at all.
    starts_with_table: Option<bool>,
}

/// Whether each record describes the body at its position, in the layout that we read.
pub(super) fn tables_fit(tables: &Tables, binary: &Binary, module: usize) -> bool {
    let bodies = &binary.modules()[module].bodies;
    let sample = tables.sample().map(|(position, function)| {
        let evidence = Evidence::of(binary.bytes(), &bodies[position as usize], bodies.len());
        (position, function, evidence)
    });
    let sample = Vec::from_iter(sample);
    let callers = sample.iter().filter(|(.., it)| !it.returns_to.is_empty());
    let frames = sample
        .iter()
        .map(|(_, function, it)| (function.extent().0, it));
    let has_source = |function: &Function<'_>| {
        let start_line = function.source().start_line;
        !function.file(0).is_empty() && (1..=function.line(0)).contains(&start_line)
    };
    mostly(callers.map(|(position, _, it)| it.returns_to.contains(position)))
        && mostly(
            (frames.filter(|(bytes, _)| *bytes > 0))
                .map(|(bytes, it)| it.subtracted.contains(&bytes)),
        )
        && mostly(sample.iter().map(|(_, function, _)| has_source(function)))
}

/// Whether the bodies still start by picking the place to resume at, from which their lines follow.
pub(super) fn is_as_compiled(tables: &Tables, binary: &Binary, module: usize) -> bool {
    let bodies = &binary.modules()[module].bodies;
    mostly(tables.sample().filter_map(|(position, _)| {
        Evidence::of(binary.bytes(), &bodies[position as usize], 0).starts_with_table
    }))
}

/// Whether the runtime's own switches of stacks use the fields of goroutines and threads that we do.
pub(super) fn goroutines_fit(tables: &Tables, binary: &Binary, module: usize) -> bool {
    let bodies = &binary.modules()[module].bodies;
    let fields = |name: &str| {
        let is_named = |position: &u32| {
            tables
                .function(*position)
                .is_some_and(|it| it.has_name(name))
        };
        // An assembly function can share its name with its wrapper.
        let named = (0..bodies.len() as u32).filter(is_named);
        let evidence = named.map(|at| Evidence::of(binary.bytes(), &bodies[at as usize], 0));
        Vec::from_iter(evidence.flat_map(|it| it.fields))
    };
    let (system_stack, mcall) = (fields("runtime.systemstack"), fields("runtime.mcall"));
    system_stack.contains(&goroutine::THREAD)
        && CURRENT_GOROUTINE.iter().any(|at| system_stack.contains(at))
        && [goroutine::SAVED_POINTER, goroutine::SAVED_PC]
            .iter()
            .all(|at| mcall.contains(at))
}

impl Evidence {
    /// A body that cannot be read yields what came before the fault.
    fn of(file: &[u8], body: &Range<usize>, functions: usize) -> Self {
        let mut evidence = Self::default();
        let operators = read_body(file, body)
            .get_operators_reader()
            .into_iter()
            .flatten();
        let (mut previous, mut has_branched) = (Operator::Nop, false);
        for operator in operators.map_while(Result::ok) {
            match (&previous, &operator) {
                (Operator::I64Const { value }, Operator::I64Store { memarg })
                    if memarg.offset == 0 =>
                {
                    let address = split(*value as u64);
                    let address =
                        address.filter(|(at, place)| (*at as usize) < functions && *place > 0);
                    evidence
                        .returns_to
                        .extend(address.map(|(position, _)| position));
                }
                (_, Operator::I64Load { memarg } | Operator::I64Store { memarg }) => {
                    evidence.fields.push(memarg.offset);
                }
                (Operator::I32Const { value }, Operator::I32Sub) => {
                    evidence.subtracted.push(*value as u32);
                }
                (_, Operator::BrIf { .. } | Operator::If { .. }) => has_branched = true,
                (_, Operator::BrTable { .. }) => {
                    evidence.starts_with_table.get_or_insert(!has_branched);
                }
                _ => {}
            }
            previous = operator;
        }
        evidence
    }
}
