//! Any bytes, and generated files with and without damage, through every pass that adds probes.

#![no_main]

mod generated;

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use wasmheat_rewrite::heap::{self, Allocator, Convention, Parameter, Plan, Tripwire};
use wasmheat_rewrite::pgo::{Instrumentation, Instrumenter, Storage, Strategy};
use wasmheat_rewrite::probes::{self, Costs, Layout, Limits, Measure};
use wasmheat_rewrite::{Error, Rewritten, standalone};
use wasmparser::{FunctionBody, Operator, Parser, Payload};

/// `br_if` and `br_table`.
const REPLACED_BY_PROBES: [u8; 2] = [0x0d, 0x0e];
/// `call`, `return_call` and `memory.grow`.
const REPLACED_FOR_THE_HEAP: [u8; 3] = [0x10, 0x12, 0x40];

/// What `end` and `loop` cost.
struct Table(u64);

impl Costs for Table {
    fn of(&self, operator: &Operator<'_>) -> (u64, u64) {
        use Operator::*;
        match operator {
            End | Loop { .. } => (self.0, 0),
            Nop | Drop | Block { .. } | Else => (0, 0),
            MemoryFill { .. } | MemoryGrow { .. } | TableCopy { .. } | ArrayNew { .. } => (1, 1),
            _ => (1, 0),
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(bytes);
});

fn run(bytes: &[u8]) -> Result<()> {
    let input = &mut Unstructured::new(bytes);
    let (costs, threshold) = (Table(input.int_in_range(0..=1)?), input.arbitrary()?);
    let plans = [plan(input)?, plan(input)?];
    let wasm = match bytes.starts_with(b"\0asm") {
        true => bytes.to_vec(),
        false => perhaps_damaged(input)?,
    };
    let is_valid = generated::validate(&wasm).is_ok();

    for measure in [
        Measure::Fuel(&costs),
        Measure::Time {
            threshold,
            pauses: true,
        },
        Measure::Coverage,
    ] {
        let outcome = probes::instrument(&wasm, measure, Limits::default(), 1, &|offset| {
            offset % 3 > 0
        });
        if let Some((rewritten, modules)) = accepted(outcome, is_valid) {
            check(&wasm, &rewritten, &REPLACED_BY_PROBES);
            for body in bodies(&wasm) {
                let holds_it = |it: &&probes::ProbedModule| it.range.contains(&body.range().start);
                let imports = modules.iter().find(holds_it).unwrap().imported_functions;
                Layout::read(&wasm, body.range(), imports, measure).unwrap();
            }
        }
    }
    accepted(heap::scan(&wasm, |module| module.functions()), is_valid);
    if let Some((rewritten, _)) = accepted(heap::instrument(&wasm, &plans), is_valid) {
        check(&wasm, &rewritten, &REPLACED_FOR_THE_HEAP);
    }
    for (measure, adds_memory) in [
        (Measure::Fuel(&costs), true),
        (Measure::FuelByLine(&costs), false),
        (Measure::Coverage, threshold.is_some()),
        (Measure::Stacks, threshold.is_some()),
    ] {
        let options = standalone::Options {
            measure,
            plan: matches!(measure, Measure::Stacks).then_some(&plans[0]),
            adds_memory,
            limits: Limits::default(),
            manifest: b"{}",
            dump_to: None,
        };
        // It checks its own output, and takes more than `validate` does, such as legacy exceptions.
        match standalone::instrument(&wasm, &options) {
            Err(error @ Error::Invalid(_)) => assert!(!is_valid, "{error}"),
            Err(Error::Output(cause)) => assert!(cause.contains("duplicate export"), "{cause}"),
            _ => {}
        }
    }
    for (strategy, storage) in [
        (Strategy::ThreeGlobals, Storage::Globals),
        (Strategy::HostCalls, Storage::Globals),
        (Strategy::Counters, Storage::Globals),
        (Strategy::Counters, Storage::Memory),
    ] {
        let outcome = (Instrumenter::new().strategy(strategy).storage(storage)).instrument(&wasm);
        if let Some(instrumented) = accepted(outcome, is_valid) {
            generated::validate(&instrumented).unwrap();
            let found = Instrumentation::find(&instrumented).unwrap();
            assert!(found.map_or(bodies(&wasm).is_empty(), |it| it.strategy() == strategy));
        }
    }
    Ok(())
}

fn perhaps_damaged(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let mut damage = Vec::new();
    while input.ratio(1, 4)? && damage.len() < 4 {
        damage.push(input.arbitrary::<(u16, u8)>()?);
    }
    let mut wasm = generated::file(input)?;
    for (position, byte) in damage {
        let position = usize::from(position) % wasm.len();
        wasm[position] = byte;
    }
    Ok(wasm)
}

/// Takes each of the first functions for any allocator that fits its type.
fn plan(input: &mut Unstructured<'_>) -> Result<Plan> {
    use {Convention::*, Parameter::*};
    let mut allocators = BTreeMap::new();
    for function in 0..8 {
        let (choices, offset): ([u8; 5], i8) = input.arbitrary()?;
        let parameters = input.int_in_range(0..=4)?;
        let role = |choice: &u8| [Size, Block, Other, Count, Out][usize::from(choice % 5)];
        let allocator = Allocator {
            parameters: choices[..parameters].iter().map(role).collect(),
            convention: [C, NothingForZero, InPlace, MemoryStack][usize::from(choices[4] % 4)],
            unit: if offset % 3 == 0 { 4 } else { 1 },
            offset: offset.into(),
            passes_its_block_on: offset % 2 == 0,
        };
        allocators.insert(function, allocator);
    }
    let tripwires: [(u8, u8, bool); 4] = input.arbitrary()?;
    let tripwires = (0..).zip(tripwires).map(|(id, (start, length, group))| {
        let start = 8 * u32::from(start);
        Tripwire {
            code: start..start + u32::from(length),
            id,
            group: group.into(),
        }
    });
    Ok(Plan {
        arena_users: Default::default(),
        allocators,
        tripwires: tripwires.collect(),
        reports_entries: input.arbitrary()?,
        stack_pointer: input.arbitrary::<Option<u8>>()?.map(|it| u32::from(it % 4)),
        watches_every_frame: input.arbitrary()?,
    })
}

/// An invalid file must be refused, and a valid one only for a stated reason.
fn accepted<T>(outcome: Result<T, Error>, is_valid: bool) -> Option<T> {
    match &outcome {
        Ok(_) => assert!(is_valid, "an invalid file was rewritten"),
        Err(error @ Error::Invalid(_)) => assert!(!is_valid, "{error}"),
        Err(Error::Output(cause)) => assert!(cause.contains("duplicate export"), "{cause}"),
        Err(_) => {}
    }
    outcome.ok()
}

/// Each instruction maps back to itself, and none is lost but those that the pass replaces.
fn check(original: &[u8], rewritten: &Rewritten, replaced: &[u8]) {
    generated::validate(&rewritten.bytes).unwrap();
    let old = instructions(original);
    let mut unseen = old.clone();
    unseen.retain(|_, bytes| !replaced.contains(&bytes[0]));
    for (offset, bytes) in instructions(&rewritten.bytes) {
        if let Some(origin) = rewritten.offsets.original(offset) {
            assert!(old[&origin] == bytes || replaced.contains(&old[&origin][0]));
            unseen.remove(&origin);
        }
    }
    assert!(unseen.is_empty(), "lost: {unseen:x?}");
}

fn instructions(wasm: &[u8]) -> BTreeMap<usize, &[u8]> {
    let mut instructions = BTreeMap::new();
    for body in bodies(wasm) {
        let mut operators = body.get_operators_reader().unwrap();
        while !operators.eof() {
            let (_, offset) = operators.read_with_offset().unwrap();
            instructions.insert(offset, &wasm[offset..operators.original_position()]);
        }
    }
    instructions
}

fn bodies(wasm: &[u8]) -> Vec<FunctionBody<'_>> {
    let payloads = Parser::new(0).parse_all(wasm).map(Result::unwrap);
    let body = |payload| match payload {
        Payload::CodeSectionEntry(body) => Some(body),
        _ => None,
    };
    payloads.filter_map(body).collect()
}
