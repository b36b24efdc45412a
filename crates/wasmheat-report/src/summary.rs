//! A profile on one screen, with the user's own code first.

use std::fmt::Write;
use std::path::Path;

use wasmheat_profile::internal::TYPE_LABEL;
use wasmheat_profile::size::SIZE;
use wasmheat_profile::{Frame, HeapSummary, Profile};

use crate::coverage::Coverage;
use crate::heap;
use crate::my_code::MyCode;
use crate::size;
use crate::tally::{Grouping, by_label};
use crate::top::{Top, heading};
use crate::units::format_value;

/// How many lines, and how many callees of each.
const LINES: [usize; 2] = [6, 2];
/// With the user's lines before them, and without.
const FUNCTIONS: [usize; 2] = [8, 15];
/// In the view of the heap that matters most, and in the others.
const HEAP_LINES: [[usize; 2]; 2] = [[5, 2], [3, 0]];

/// What a recording prints at its end.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    my_code: &'a MyCode<'a>,
    width: Option<usize>,
    folder: Option<&'a Path>,
}

impl<'a> Summary<'a> {
    /// Of the profile of `my_code`. The others are as for [`Top::render`].
    pub fn new(my_code: &'a MyCode<'a>, width: Option<usize>, folder: Option<&'a Path>) -> Self {
        Self {
            my_code,
            width,
            folder,
        }
    }

    /// The tables of the profile's event and of its heap.
    pub fn render(&self) -> String {
        if let Some(coverage) = Coverage::new(self.my_code) {
            return format!(
                "\n{}{}{}",
                coverage.render(self.width, self.folder),
                self.ownership(),
                self.missing_lines()
            );
        }
        let profile = self.my_code.profile;
        if let Some(column) = profile.sample_type(SIZE) {
            return size::summary(profile, column, self.width, self.folder);
        }
        let mut text = String::new();
        match HeapSummary::of(profile) {
            None => text += &self.by_function(profile.default_sample_type()),
            Some(heap) => {
                text.extend(with_values(profile, ["cpu", "wall"]).map(|at| self.by_function(at)));
                text += &self.heap(&heap);
            }
        }
        text + &self.ownership() + self.missing_lines()
    }

    /// Libraries bring debug information of their own, so a build without any can still have lines.
    fn missing_lines(&self) -> &'static str {
        let profile = self.my_code.profile;
        let mut frames = profile.locations().flat_map(|(_, it)| profile.frames(it));
        let is_bare_main = |it: Frame<'_>| {
            it.line.line == 0
                && !it
                    .location
                    .mapping
                    .is_some_and(|it| profile.mapping(it).is_outline)
                && ["main", "__main_argc_argv", "__original_main"].contains(&&*it.function.name)
        };
        match !self.my_code.is_known() && frames.any(is_bare_main) {
            true => {
                "\nyour code has no lines\n  help: build with debug information (Clang: -g, Cargo: debug = 1)\n"
            }
            false => "",
        }
    }

    /// The heading of a sample type, and the user's hottest lines if any are known.
    pub fn lead(&self, sample_type: usize) -> String {
        let lines = self
            .my_code
            .render(sample_type, LINES, self.width, self.folder);
        heading(self.my_code.profile, sample_type) + &lines.map_or_else(String::new, |it| it + "\n")
    }

    /// The line that says what was taken as the user's. Empty if nothing was.
    pub fn ownership(&self) -> String {
        match self.my_code.is_known() {
            true => format!(
                "\nyour code: {}\n  help: correct that with --my-code or --not-my-code PATTERN\n",
                self.my_code.describe(self.folder)
            ),
            false => String::new(),
        }
    }

    fn by_function(&self, sample_type: usize) -> String {
        let mut top = Top::new(self.my_code.profile, sample_type, Grouping::Function);
        top.leave_out_start_up(self.my_code);
        let rows = FUNCTIONS[usize::from(!self.my_code.is_known())];
        format!(
            "\n{}{}",
            self.lead(sample_type),
            top.table(rows, self.width, self.folder)
        )
    }

    /// What was allocated of each type, if the objects have types.
    fn types(&self) -> Option<String> {
        let profile = self.my_code.profile;
        let mut labels = profile.samples().flat_map(|it| profile.labels(it.labels));
        labels.find(|label| label.key == TYPE_LABEL)?;
        let types = by_label(profile, TYPE_LABEL);
        let top = Top::new(&types, types.sample_type("alloc_space")?, Grouping::Label);
        let table = top.table(FUNCTIONS[0], self.width, self.folder);
        Some(format!(
            "\nAll allocated, by type (top --by label:{TYPE_LABEL})\n{table}"
        ))
    }

    fn heap(&self, heap: &HeapSummary) -> String {
        let (profile, (first, finding)) = (self.my_code.profile, heap::pointer(heap));
        let mut views = Vec::from_iter(heap::VIEWS.iter().filter(|it| it.0.ends_with("_space")));
        views.sort_by_key(|(name, ..)| *name != first);
        let mut text = String::new();
        for (name, title, explanation) in views {
            let rows = HEAP_LINES[usize::from(*name != first)];
            for column in with_values(profile, [name]) {
                let table = self.my_code.render(column, rows, self.width, self.folder);
                let table = table.unwrap_or_else(|| {
                    let mut top = Top::new(profile, column, Grouping::Line);
                    // These tables are short, and callers would fill them.
                    top.rows.retain(|row| row.own != 0);
                    top.table(HEAP_LINES[0][0], self.width, self.folder)
                });
                let total = format_value(profile.total(column), "bytes");
                let _ = write!(text, "\n{title}: {explanation}\n{name}: {total}\n{table}");
            }
        }
        text.extend(self.types());
        text += &heap::sizes(heap);
        text.push('\n');
        for (name, figure) in heap::totals(heap) {
            let _ = writeln!(text, "{name:<14}  {figure}");
        }
        // In a terminal, the end of the summary is what stays in view.
        let column = profile.sample_type(first);
        let hottest = column.and_then(|column| self.my_code.hottest(column, self.folder));
        let place =
            hottest.map_or_else(String::new, |it| format!(" Look first at {it} of {first}."));
        let (first, rest) = finding.split_at(1);
        let _ = writeln!(text, "\n{}{rest}.{place}", first.to_uppercase());
        text
    }
}

fn with_values<const N: usize>(profile: &Profile, names: [&str; N]) -> impl Iterator<Item = usize> {
    let columns = names.map(|name| profile.sample_type(name));
    columns
        .into_iter()
        .flatten()
        .filter(|column| profile.total(*column) != 0)
}
