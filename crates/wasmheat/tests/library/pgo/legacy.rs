//! Legacy exceptions, which only Node can run.

use std::process::Command;

use fastrand::Rng;
use wasmheat::pgo::{Action, Optimized, Strategy};
use wasmparser::{Operator, Parser, Payload};

use super::differential::{Tally, assert_no_new_proposal, made_up_profile, optimize};
use super::generate;
use super::support::{assemble, instrument};
use crate::differential::support::seeds;

/// Prints a line for each file, of all that its runs show.
const SCRIPT: &str = "
for (const file of process.argv.slice(1)) {
  const { run, hash, fuel, memory } = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(file))).exports;
  const seen = [];
  for (let input = -2; input < 10; input++) {
    try { run(input); } catch (error) { seen.push(error.message ?? 'thrown'); }
    seen.push(hash.value, fuel.value, ...new Uint32Array(memory.buffer, 0, 8));
  }
  console.log(seen.join());
}";

/// How many of the changed functions have a `rethrow`.
fn rethrowing(wasm: &[u8], optimized: &Optimized) -> usize {
    let bodies = |wasm| {
        Vec::from_iter(Parser::new(0).parse_all(wasm).filter_map(
            |payload| match payload.unwrap() {
                Payload::CodeSectionEntry(body) => Some(body),
                _ => None,
            },
        ))
    };
    let pairs = bodies(wasm).into_iter().zip(bodies(&optimized.wasm));
    let changed = pairs.filter(|(old, new)| old.as_bytes() != new.as_bytes());
    let has_rethrow = |(_, new): &(_, wasmparser::FunctionBody<'_>)| {
        let mut operators = new.get_operators_reader().unwrap().into_iter();
        operators.any(|it| matches!(it.unwrap(), Operator::Rethrow { .. }))
    };
    changed.filter(has_rethrow).count()
}

#[test]
#[ignore = "needs Node"]
fn programs_with_legacy_exceptions_behave_the_same_in_node() {
    let (mut tally, mut rethrown) = (Tally::default(), 0);
    for batch in Vec::from_iter(seeds(60)).chunks(60) {
        let (folder, mut files) = (tempfile::tempdir().unwrap(), Vec::new());
        for &seed in batch {
            let (wasm, mut random) = (
                assemble(&generate::legacy_program(seed)),
                Rng::with_seed(seed),
            );
            let optimized = optimize(
                &wasm,
                &made_up_profile(&wasm, &mut random),
                &mut random,
                seed,
            );
            assert_no_new_proposal(&wasm, &optimized.wasm, seed);
            tally.add(&optimized);
            rethrown += rethrowing(&wasm, &optimized);
            for bytes in [instrument(&wasm, Strategy::Counters), optimized.wasm, wasm] {
                files.push(folder.path().join(files.len().to_string()));
                std::fs::write(&files[files.len() - 1], bytes).unwrap();
            }
        }
        let node = Command::new("node")
            .args(["-e", SCRIPT])
            .args(&files)
            .output()
            .unwrap();
        assert!(
            node.status.success(),
            "{}",
            String::from_utf8_lossy(&node.stderr)
        );
        let text = String::from_utf8(node.stdout).unwrap();
        let lines = Vec::from_iter(text.lines());
        assert_eq!(lines.len(), files.len());
        for (seed, lines) in batch.iter().zip(lines.chunks(3)) {
            assert_eq!(lines[..2], [lines[2]; 2], "seed {seed}");
        }
    }
    tally.assert_covers(&[(Action::Inlined, 1), (Action::Devirtualized, 1)]);
    assert!(rethrown * 2 >= seeds(60).count(), "only {rethrown} rethrow");
}
