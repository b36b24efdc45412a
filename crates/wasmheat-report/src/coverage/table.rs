//! Coverage as a table for a terminal.

use std::path::Path;

use super::{Coverage, File};
use crate::table::{Table, format_place};

/// Of the stretches of lines that never ran, a row lists this many.
const MAX_STRETCHES: usize = 6;

impl Coverage<'_> {
    /// A row for each file, and their sum. The arguments are as for [`Top::render`](crate::Top::render).
    pub fn render(&self, width: Option<usize>, folder: Option<&Path>) -> String {
        let mut table = Table::new(&[
            "lines",
            "",
            "functions",
            "",
            "branches",
            "",
            "file",
            "never ran",
        ]);
        let mut sums = [[0; 2]; 3];
        for (name, file) in &self.files {
            let tallies = file.tallies();
            let parts = tallies.as_flattened();
            (sums.as_flattened_mut().iter_mut().zip(parts)).for_each(|(sum, part)| *sum += part);
            let name = match *name {
                "" => "[no file]".to_owned(),
                name => format_place(name, 0, folder),
            };
            table.push(cells(tallies), &name, &never_run(file));
        }
        if self.files.len() != 1 {
            table.push(cells(sums), "all", "");
        }
        table.render(width)
    }
}

fn cells(tallies: [[usize; 2]; 3]) -> Vec<String> {
    let pair = |[run, all]: [usize; 2]| match (1000 * run).checked_div(all) {
        // It is rounded down, so that 100% means all.
        Some(share) => [
            format!("{run}/{all}"),
            format!("{}.{}%", share / 10, share % 10),
        ],
        None => ["-".to_owned(), String::new()],
    };
    tallies.into_iter().flat_map(pair).collect()
}

/// Such as `14-17, 23`. A stretch goes on across lines that have no code.
fn never_run(file: &File) -> String {
    let lines = Vec::from_iter(file.lines.iter().map(|(line, runs)| (*line, *runs > 0)));
    let stretches = lines.chunk_by(|a, b| a.1 == b.1).filter(|it| !it[0].1);
    let mut texts = Vec::from_iter(stretches.map(|stretch| match stretch {
        [(first, _), .., (last, _)] => format!("{first}-{last}"),
        only => only[0].0.to_string(),
    }));
    if let more @ 1.. = texts.len().saturating_sub(MAX_STRETCHES) {
        texts.truncate(MAX_STRETCHES);
        texts.push(format!("and {more} more"));
    }
    texts.join(", ")
}
