//! One function in one language, as the terminal and the page both show it.

use indexmap::IndexSet;
use wasmheat_profile::{LocationId, printable};

use super::instruction::{Costs, add_costs};
use crate::tally::Cost;

/// Minified source has lines of megabytes.
const MAX_LINE_CHARACTERS: usize = 400;
const TAB_WIDTH: usize = 4;

#[derive(Default)]
pub(crate) struct Pane {
    pub title: String,
    /// What is missing from it, or must be known to read it.
    pub remarks: IndexSet<String>,
    pub rows: Vec<Row>,
}

pub(crate) enum Row {
    /// A file, or the wasm function that the next rows lie in.
    Heading(String),
    /// So many rows that are left out, and their costs.
    Gap(usize, Costs),
    Line(Line),
}

#[derive(Default)]
pub(crate) struct Line {
    /// A line number or an offset.
    pub label: String,
    pub text: String,
    /// The source line, with its file as a position in the listing's files.
    pub place: Option<(usize, u32)>,
    /// The address of the wasm instruction, or 0.
    pub origin: u32,
    pub costs: Costs,
    /// Where its costs come from, so that the page can work them out anew under any filter.
    pub parts: Vec<(LocationId, Part)>,
    /// In a diff, the same of the base.
    pub base_parts: Vec<(LocationId, Part)>,
}

/// Which of the samples at a location a row has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Those that end there.
    Leaf,
    /// Those that go on into a call.
    Callees,
    /// All, and none as its self: the function is inlined into itself, and this is an outer call.
    Outer,
}

impl Pane {
    pub fn new(title: &str) -> Self {
        Self {
            title: title.to_owned(),
            ..Self::default()
        }
    }

    pub fn remark(&mut self, remark: &str) {
        self.remarks.insert(remark.to_owned());
    }

    /// Leaves out so many more rows.
    pub fn skip(&mut self, count: usize, costs: &[Cost]) {
        match self.rows.last_mut() {
            Some(Row::Gap(skipped, sums)) => {
                *skipped += count;
                add_costs(sums, costs);
            }
            _ => self.rows.push(Row::Gap(count, costs.to_vec())),
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.rows.iter().filter_map(|row| match row {
            Row::Line(line) => Some(line),
            _ => None,
        })
    }

    /// Keeps the hot rows, and `context` rows to either side of each.
    pub fn shorten(&mut self, is_hot: impl Fn(&Line) -> bool, context: usize) {
        let mut is_kept = vec![false; self.rows.len()];
        for (position, row) in self.rows.iter().enumerate() {
            if matches!(row, Row::Line(line) if is_hot(line)) {
                let end = (position + context + 1).min(self.rows.len());
                is_kept[position.saturating_sub(context)..end].fill(true);
            }
        }
        for (position, row) in std::mem::take(&mut self.rows).into_iter().enumerate() {
            // A gap for one row would save nothing.
            let is_alone =
                position > 0 && is_kept[position - 1] && is_kept.get(position + 1) == Some(&true);
            match row {
                Row::Line(line) if !is_kept[position] && !is_alone => self.skip(1, &line.costs),
                Row::Gap(count, costs) => self.skip(count, &costs),
                row => self.rows.push(row),
            }
        }
    }
}

/// A line of untrusted text, made fit to show.
pub(super) fn shown(text: &str) -> String {
    let is_plain = |byte: u8| byte == b' ' || byte.is_ascii_graphic();
    if text.len() <= MAX_LINE_CHARACTERS && text.bytes().all(is_plain) {
        return text.trim_end().to_owned();
    }
    let mut line = String::new();
    let mut column = 0;
    for character in text.trim_end().chars() {
        let (character, count) = match character {
            _ if column >= MAX_LINE_CHARACTERS => {
                line.push('…');
                break;
            }
            '\t' => (' ', TAB_WIDTH - column % TAB_WIDTH),
            _ => (character, 1),
        };
        line.extend(std::iter::repeat_n(character, count));
        column += count;
    }
    printable(&line).into_owned()
}
