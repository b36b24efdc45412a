//! `wasmheat pgo counters`

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use wasmheat::pgo::{FeedbackCounter, FeedbackCounters};

use super::training::{self, Source, read_global};
use crate::commands::files::{Destination, is_json, read_json};
use crate::terminal;

/// How many of the counters with the most wrong guesses are listed.
const ROWS: usize = 10;

#[derive(Args)]
#[command(mut_arg("command", |command| command.help(
    "A module from `optimize --emit-feedback-counters`, then after -- its own arguments. \
     Or JSON files of counters, to add up"
)))]
pub struct Arguments {
    #[command(flatten)]
    training: training::Arguments,
}

pub fn run(Arguments { training }: Arguments) -> Result<()> {
    let (path, quiet) = (training.guest.module(), training.quiet);
    let write = |counters: FeedbackCounters, destination: &mut Destination| {
        destination.write_json(&counters)?;
        if !quiet {
            terminal::say(&summary(&counters));
        }
        Ok(())
    };
    if is_json(path) {
        let paths = training.guest.command.iter().map(Path::new);
        let mut destination =
            Destination::new(training.output.as_deref(), &training.guest.command)?;
        return write(merge(path, paths.skip(1))?, &mut destination);
    }

    let wasm = training.read_wasm()?;
    ensure!(!wasm.is_component(), "a component has no feedback counters");
    let source = Source::Instance(Box::new(|instance, store| {
        let counters = FeedbackCounters::from_instance(|name| read_global(instance, store, name))?;
        ensure!(
            !counters.counters().is_empty(),
            "the module has no feedback counters: it has no guard, or was optimized without --emit-feedback-counters"
        );
        Ok(counters)
    }));
    let config = training.config(None)?;
    training.run(&wasm, config, source, write)
}

fn merge<'a>(first: &Path, others: impl Iterator<Item = &'a Path>) -> Result<FeedbackCounters> {
    let read =
        |path: &Path| read_json::<FeedbackCounters>(path, "a JSON file of feedback counters");
    let mut sum = read(first)?;
    for path in others {
        (sum.merge(&read(path)?))
            .with_context(|| format!("cannot add {} to {}", path.display(), first.display()))?;
    }
    Ok(sum)
}

fn summary(counters: &FeedbackCounters) -> String {
    let line = |name: &str, counter: &FeedbackCounter| {
        let share = counter
            .correct_ratio()
            .map(|ratio| format!(" ({:.1}%)", 100.0 * ratio));
        let (right, wrong) = (counter.correct(), counter.incorrect());
        format!(
            "{name}: {right} right{}, {wrong} wrong\n",
            share.unwrap_or_default()
        )
    };
    let mut worst: Vec<_> = counters.counters().iter().enumerate().collect();
    worst.retain(|(_, counter)| counter.incorrect() > 0);
    worst.sort_by_key(|(_, counter)| std::cmp::Reverse(counter.incorrect()));
    let rows = worst.iter().take(ROWS);
    let rows = rows.map(|(number, counter)| line(&format!("  counter {number}"), counter));
    std::iter::once(line("guesses", &counters.sum()))
        .chain(rows)
        .collect()
}
