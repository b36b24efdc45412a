//! Callgrind's format, for KCachegrind and `callgrind_annotate`.

use std::collections::HashMap;
use std::io::{self, Write};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::frame::FunctionKey;
use crate::namesakes::Namesakes;
use crate::tree::{CallTree, Step};
use crate::{Profile, printable};

/// A function, then a file and a line in it.
type Place<'a> = (FunctionKey<'a>, &'a str, u32);

/// A place, and the function that is called there or `None` for the place's own cost.
type Entry = (u32, Option<u32>);

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let columns = super::unsigned_columns(profile, "Callgrind's format")?;
    let tree: CallTree<Place<'_>> = CallTree::new(profile, |frame| {
        let function = frame.function;
        (frame.key, function.file.as_str(), frame.line.line)
    });
    // Readers tell functions apart by file and name, and namesakes can have lines in one header.
    let namesakes = Namesakes::new(&[profile]);
    let mut functions = IndexMap::with_hasher(RandomState::default());
    let function_of = Vec::from_iter(tree.keys().iter().map(|(function, file, _)| {
        let entry = functions.entry(*function);
        let position = entry.index() as u32;
        entry.or_insert(match namesakes.file(*function) {
            "" => *file,
            _ => function.file,
        });
        position
    }));
    let (mut entries, values) = costs(&tree, &function_of, &columns, profile.sample_type("calls"));
    entries
        .sort_unstable_by_key(|&((place, callee), _)| (function_of[place as usize], place, callee));

    write_header(profile, &columns, out)?;
    let (mut files, mut names) = (Names::default(), Names::default());
    let (mut current_function, mut current_file) = (None, "");
    let mut text = Vec::new();
    for ((place, callee), row) in entries {
        let (function, file, line) = tree.keys()[place as usize];
        if current_function.replace(function) != Some(function) {
            current_file = functions[&function];
            files.write("\nfl", current_file, &mut text)?;
            names.write("fn", function.name, &mut text)?;
        }
        if current_file != file {
            current_file = file;
            files.write("fi", file, &mut text)?;
        }
        let (calls, costs) = (values[row], &values[row + 1..][..columns.len()]);
        if let Some((callee, file)) = callee.and_then(|at| functions.get_index(at as usize)) {
            files.write("cfi", file, &mut text)?;
            names.write("cfn", callee.name, &mut text)?;
            // Readers take the cost of a call that was made 0 times for the caller's own.
            writeln!(text, "calls={} {}", calls.max(1), callee.line)?;
        }
        write!(text, "{line}")?;
        costs.iter().try_for_each(|cost| write!(text, " {cost}"))?;
        text.push(b'\n');
        out.write_all(&text)?;
        text.clear();
    }
    Ok(())
}

/// Each entry with the start of its row of values: its number of calls, then its costs.
fn costs(
    tree: &CallTree<Place<'_>>,
    function_of: &[u32],
    columns: &[usize],
    calls: Option<usize>,
) -> (Vec<(Entry, usize)>, Vec<i64>) {
    let totals = Vec::from_iter(columns.iter().map(|column| tree.sums(|own| own[*column])));
    let mut rows: HashMap<Entry, usize, RandomState> = HashMap::default();
    let mut values = Vec::new();
    let mut add = |entry: Entry, value: &dyn Fn(usize) -> i64| {
        let row = *rows.entry(entry).or_insert(values.len());
        values.resize(values.len().max(row + 1 + columns.len()), 0_i64);
        for (position, sum) in values[row..=row + columns.len()].iter_mut().enumerate() {
            *sum = sum.saturating_add(value(position));
        }
    };
    let mut open_frames = vec![0_u32; function_of.len()];
    let has_cost = |node: usize| totals.iter().any(|totals| totals[node] != 0);
    for step in tree.walk(|node| has_cost(node).then_some(())) {
        let (Step::Enter(node) | Step::Leave(node)) = step;
        let function = function_of[tree.key_of(node)];
        let open = &mut open_frames[function as usize];
        if let Step::Leave(_) = step {
            *open -= 1;
            continue;
        }
        *open += 1;
        let own = tree.own(node);
        if columns.iter().any(|column| own[*column] != 0) {
            let value = |at: usize| at.checked_sub(1).map_or(0, |at| own[columns[at]]);
            add((tree.key_of(node) as u32, None), &value);
        }
        if let Some(caller) = tree.parent(node) {
            // Readers add up the calls of a function, so recursive ones must weigh nothing.
            let value = |at: usize| match at.checked_sub(1) {
                None => calls.map_or(0, |calls| own[calls]),
                Some(at) if *open == 1 => totals[at][node],
                Some(_) => 0,
            };
            add((tree.key_of(caller) as u32, Some(function)), &value);
        }
    }
    (rows.into_iter().collect(), values)
}

fn write_header(profile: &Profile, columns: &[usize], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# callgrind format\nversion: 1\ncreator: wasmheat")?;
    writeln!(out, "cmd: {}", printable(profile.title()))?;
    for note in &profile.notes {
        writeln!(out, "desc: Note: {}", printable(note))?;
    }
    writeln!(out, "positions: line")?;
    let mut events = Vec::new();
    for column in columns {
        let ty = &profile.sample_types()[*column];
        let mut event = ty.name.replace(|at: char| !at.is_ascii_alphanumeric(), "_");
        if !event.starts_with(|at: char| at.is_ascii_alphabetic()) || events.contains(&event) {
            event = format!("type{column}_{event}");
        }
        writeln!(out, "event: {event} : {}", printable(&ty.to_string()))?;
        events.push(event);
    }
    let totals = Vec::from_iter(columns.iter().map(|at| profile.total(*at).to_string()));
    writeln!(out, "events: {}", events.join(" "))?;
    writeln!(out, "summary: {}", totals.join(" "))
}

/// A name is spelled out once, with a number that stands for it afterwards.
#[derive(Default)]
struct Names<'a>(IndexSet<&'a str, RandomState>);

impl<'a> Names<'a> {
    fn write(&mut self, field: &str, name: &'a str, out: &mut Vec<u8>) -> io::Result<()> {
        match self.0.insert_full(name) {
            (position, false) => writeln!(out, "{field}=({})", position + 1),
            (position, true) => {
                let name = if name.trim().is_empty() { "???" } else { name };
                writeln!(out, "{field}=({}) {}", position + 1, printable(name))
            }
        }
    }
}
