//! What `optimize` did at which source line, and what it passed over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use wasmheat::Wasm;
use wasmheat::pgo::{Action, Decision, Optimized, Reason};
use wasmheat::profile::printable;
use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::{Binary, FileOffset};

use crate::terminal;

/// The names of generic functions run to thousands of characters.
const MAX_NAME: usize = 72;

pub struct Report {
    binary: Binary,
    symbolizer: Symbolizer,
}

impl Report {
    pub fn new(wasm: &Wasm, path: &Path, symbols: Option<&Path>) -> Result<Self> {
        let binary = Binary::parse(wasm.bytes().to_vec())?;
        let mut symbolizer = Symbolizer::new(binary.clone(), Some(path));
        if let Some(symbols) = symbols {
            (symbolizer.use_symbols_file(symbols))
                .with_context(|| format!("cannot use the symbols in {}", symbols.display()))?;
        }
        Ok(Self { binary, symbolizer })
    }

    pub fn render(&mut self, optimized: &Optimized, rows: usize, has_feedback: bool) -> String {
        // A call in a function that is inlined in several places is decided once for each.
        let mut merged = BTreeMap::new();
        for decision in &optimized.decisions {
            let key = (decision.offset, decision.action, decision.callee);
            let (count, _) = merged.entry(key).or_insert((0_u64, decision));
            *count = count.saturating_add(decision.count);
        }
        let mut merged: Vec<_> = merged.into_values().collect();
        // These are the least of the changes, and would crowd out the others.
        let is_minor = |action| matches!(action, Action::LaidOut | Action::Hinted);
        merged.sort_by_key(|&(count, it)| (is_minor(it.action), Reverse(count)));
        let (passed_over, changes): (Vec<_>, Vec<_>) = (merged.into_iter())
            .partition(|(_, decision)| matches!(decision.action, Action::PassedOver(_)));

        // A function that never ran is only counted among the totals.
        let listed = Vec::from_iter(changes.iter().copied().filter(|&(count, _)| count > 0));
        let mut text = self.list("changed", &listed, rows);
        text += &self.list("passed over", &passed_over, rows);
        if has_feedback {
            let guards = changes
                .iter()
                .filter(|(_, it)| it.action == Action::Devirtualized);
            let offsets: BTreeSet<_> = guards.map(|(_, decision)| decision.offset).collect();
            for (number, offset) in offsets.into_iter().enumerate() {
                text += &format!("counter {number}: {}\n", self.place(offset));
            }
        }
        if changes.is_empty() {
            return text + "nothing was changed\n";
        }
        let mut totals: BTreeMap<_, usize> = BTreeMap::new();
        changes
            .iter()
            .for_each(|(_, decision)| *totals.entry(decision.action).or_default() += 1);
        let totals = totals
            .into_iter()
            .map(|(action, places)| format!("{} {places}", verb(action)));
        let (old, new) = (optimized.old_code_size, optimized.new_code_size);
        let growth = 100.0 * (new as f64 / old as f64 - 1.0);
        let totals = Vec::from_iter(totals).join(", ");
        let fuel = match (optimized.old_fuel as f64, optimized.new_fuel as f64) {
            (0.0, _) => "not known without counts of instructions; `wasmheat compare` measures it"
                .to_owned(),
            (old, new) => format!(
                "about {:+.1}% on the training run",
                100.0 * (new / old - 1.0)
            ),
        };
        text + &format!("{totals}\ncode: {old} -> {new} bytes ({growth:+.1}%)\nfuel: {fuel}\n")
    }

    fn list(&mut self, title: &str, decisions: &[(u64, &Decision)], rows: usize) -> String {
        if decisions.is_empty() {
            return String::new();
        }
        let shown = if rows == 0 {
            decisions.len()
        } else {
            rows.min(decisions.len())
        };
        let mut text = format!("{:>12}  {title}\n", "runs");
        for &(count, decision) in &decisions[..shown] {
            let callee = decision
                .callee
                .map(|callee| self.name(decision.module, callee));
            let what = match (decision.action, callee) {
                (Action::PassedOver(reason), Some(callee)) => format!("{callee}: {reason}"),
                (Action::PassedOver(reason), None) => reason.to_string(),
                (action, Some(callee)) => format!("{} {callee}", verb(action)),
                (action, None) => verb(action).to_owned(),
            };
            text += &format!(
                "{count:>12}  {what}\n{:16}{}\n",
                "",
                self.place(decision.offset)
            );
        }
        if shown < decisions.len() {
            text += &format!(
                "{:14}and {} more; --rows 0 lists all\n",
                "",
                decisions.len() - shown
            );
        }
        text + "\n"
    }

    fn name(&mut self, module: usize, function: u32) -> String {
        let start = self.binary.function_start(module, function);
        let frame = start.and_then(|start| self.symbolizer.frames(start).pop());
        frame.map_or_else(
            || format!("import {function}"),
            |frame| shortened(&frame.name),
        )
    }

    fn place(&mut self, offset: usize) -> String {
        let frames = self.symbolizer.frames(FileOffset(offset as u32));
        let Some(frame) = frames.first() else {
            return format!("at {offset:#x}");
        };
        let (name, file) = (shortened(&frame.name), Path::new(&frame.file));
        let folder = std::env::current_dir().unwrap_or_default();
        let file = file.strip_prefix(folder).unwrap_or(file).to_string_lossy();
        match frame.line {
            0 => format!("in {name} at {offset:#x}"),
            line => format!("in {name} at {}:{line}", printable(&file)),
        }
    }
}

pub fn warn(optimized: &Optimized) {
    for (module, table) in &optimized.trusted_tables {
        terminal::warning(&format!(
            "guards now rely on table {table} of core module {module}, which is exported; \
             no host or other module may overwrite the entries that the module put there"
        ));
    }
    let is_exported = |it: &Decision| it.action == Action::PassedOver(Reason::TableExported);
    if optimized.decisions.iter().any(is_exported) {
        terminal::warning(
            "hot calls through an exported table were left as they are; \
             if no host or other module overwrites the module's own entries, pass --allow-table-exports",
        );
    }
    optimized
        .warnings
        .iter()
        .for_each(|it| terminal::warning(it));
    warn_of_dropped(&optimized.dropped_sections);
    if optimized.dropped_sections.contains("external_debug_info") {
        terminal::warning(
            "the debug file describes the old code; optimize it in the same way, and give the result \
             as --symbols when you profile",
        );
    }
}

pub fn warn_of_dropped(sections: &BTreeSet<String>) {
    let is_dwarf = |name: &&String| name.starts_with(".debug_");
    let dwarf = sections.iter().find(is_dwarf).map(|_| "DWARF");
    let others = sections
        .iter()
        .filter(|name| !is_dwarf(name))
        .map(String::as_str);
    let names = Vec::from_iter(dwarf.into_iter().chain(others)).join(", ");
    if !names.is_empty() {
        terminal::warning(&format!("dropped what described the old code: {names}"));
    }
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Devirtualized => "devirtualized",
        Action::Inlined => "inlined",
        Action::InlinedEarlyExit => "partly inlined",
        Action::Peeled => "peeled",
        Action::LaidOut => "laid out",
        Action::Threaded => "threaded",
        Action::Specialized => "specialized",
        Action::Expanded => "expanded",
        Action::Hinted => "hinted",
        _ => "changed",
    }
}

fn shortened(name: &str) -> String {
    let name = printable(name);
    let length = name.chars().count();
    if length <= MAX_NAME {
        return name.to_string();
    }
    let start = name.chars().take(MAX_NAME / 2);
    start
        .chain(['…'])
        .chain(name.chars().skip(length - MAX_NAME / 2))
        .collect()
}
