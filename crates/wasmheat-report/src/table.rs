//! Columns of text for a terminal.

use std::fmt::Write;
use std::path::{Component, Path};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
use wasmheat_profile::printable;

const GAP: &str = "  ";
/// A narrower name says too little, so the line wraps instead.
const MIN_NAME_WIDTH: usize = 24;
/// Where nothing is cut, one long name must not push every row's last column away.
const MAX_PADDED_WIDTH: usize = 60;
const SHOWN_PATH_PARTS: usize = 3;

/// Numbers, then a name, then a place.
pub(crate) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let rows = vec![headings.iter().map(|text| (*text).to_owned()).collect()];
        Self { rows }
    }

    pub fn push(&mut self, mut numbers: Vec<String>, name: &str, place: &str) {
        numbers.extend([name, place].map(|text| printable(text).into_owned()));
        self.rows.push(numbers);
    }

    /// With a `width`, names and places are cut to fit it.
    pub fn render(&self, width: Option<usize>) -> String {
        let columns = self.rows[0].len();
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        let widths: Vec<usize> = (0..columns)
            .map(|column| widest(column).unwrap_or(0))
            .collect();
        let (numbers, [name_width, place_width]) = widths.split_at(columns - 2) else {
            unreachable!("the split leaves two columns");
        };
        let limits = width.map(|width| {
            let room =
                width.saturating_sub(numbers.iter().sum::<usize>() + GAP.len() * (columns - 1));
            let name = (room.saturating_sub(*place_width))
                .max(room * 3 / 5)
                .max(MIN_NAME_WIDTH)
                .min(*name_width);
            (name, room.saturating_sub(name).max(MIN_NAME_WIDTH / 2))
        });
        let padded = limits.map_or((*name_width).min(MAX_PADDED_WIDTH), |(name, _)| name);

        let mut text = String::new();
        for row in &self.rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(numbers) {
                let _ = write!(line, "{cell:>width$}{GAP}");
            }
            let (name, place) = (&row[columns - 2], &row[columns - 1]);
            let (name, place) = match limits {
                Some((name_limit, place_limit)) => (
                    cut(name, name_limit, name_limit / 2),
                    cut(place, place_limit, 0),
                ),
                None => (name.clone(), place.clone()),
            };
            let padding = " ".repeat(padded.saturating_sub(name.width()));
            let _ = write!(line, "{name}{padding}{GAP}{place}");
            let _ = writeln!(text, "{}", line.trim_end());
        }
        text
    }
}

/// Fits `text` into `limit` columns by leaving out what follows the first `head` of them.
pub(crate) fn cut(text: &str, limit: usize, head: usize) -> String {
    fn fitting(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let fits = |character: &char| {
            let rest = room.checked_sub(character.width().unwrap_or(0));
            rest.inspect(|rest| room = *rest).is_some()
        };
        characters.take_while(fits).collect()
    }

    if text.width() <= limit {
        return text.to_owned();
    }
    let tail = fitting(text.chars().rev(), limit.saturating_sub(head + 1));
    let head = fitting(text.chars(), head);
    head.iter().chain(&['…']).chain(tail.iter().rev()).collect()
}

/// `file:line`, with the file relative to `folder` or cut to its last parts.
pub(crate) fn format_place(file: &str, line: u32, folder: Option<&Path>) -> String {
    let path = Path::new(file);
    let parts: Vec<_> = path
        .components()
        .filter(|part| !matches!(part, Component::CurDir | Component::ParentDir))
        .collect();
    let file = match folder.and_then(|folder| path.strip_prefix(folder).ok()) {
        Some(relative) => relative.display().to_string(),
        None if parts.len() > SHOWN_PATH_PARTS + 1 => {
            let last: std::path::PathBuf = parts[parts.len() - SHOWN_PATH_PARTS..].iter().collect();
            format!("…/{}", last.display())
        }
        None => file.strip_prefix("./").unwrap_or(file).to_owned(),
    };
    if line == 0 {
        file
    } else {
        format!("{file}:{line}")
    }
}
