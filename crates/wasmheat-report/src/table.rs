//! Columns of text for a terminal.

use std::fmt::Write;
use std::path::{Component, Path};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
use wasmheat_profile::printable;

use crate::names::shortened;

const GAP: &str = "  ";
/// A narrower name says too little, so the line wraps instead.
const MIN_NAME_WIDTH: usize = 24;
/// Where lines have no limit, a name is shortened to this all the same.
pub(crate) const MAX_NAME_WIDTH: usize = 60;
const SHOWN_PATH_PARTS: usize = 3;

/// Numbers, then a name, then a place.
pub(crate) struct Table {
    rows: Vec<Row>,
    /// Whether names are left as they are, however long.
    pub has_full_names: bool,
}

struct Row {
    numbers: Vec<String>,
    /// What stands before the name.
    prefix: String,
    name: String,
    place: String,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let [numbers @ .., name, place] = headings else {
            unreachable!("each table has a name and a place");
        };
        let mut table = Self {
            rows: Vec::new(),
            has_full_names: false,
        };
        table.push(
            numbers.iter().map(|it| (*it).to_owned()).collect(),
            name,
            place,
        );
        table
    }

    pub fn push(&mut self, numbers: Vec<String>, name: &str, place: &str) {
        let [name, place] = [name, place].map(|text| printable(text).into_owned());
        self.rows.push(Row {
            numbers,
            prefix: String::new(),
            name,
            place,
        });
    }

    /// A row that only says more of the one before. It may run into the column of places.
    pub fn push_detail(&mut self, prefix: &str, name: &str) {
        self.rows.push(Row {
            numbers: vec![String::new(); self.rows[0].numbers.len()],
            prefix: prefix.to_owned(),
            name: printable(name).into_owned(),
            place: String::new(),
        });
    }

    /// With a `width`, names and places are made to fit it.
    pub fn render(&self, width: Option<usize>) -> String {
        let widest = |of: &dyn Fn(&Row) -> usize| self.rows.iter().map(of).max().unwrap_or(0);
        let columns = 0..self.rows[0].numbers.len();
        let numbers = Vec::from_iter(columns.map(|at| widest(&|row| row.numbers[at].width())));
        let used = numbers.iter().sum::<usize>() + GAP.len() * (numbers.len() + 1);
        let room = width.filter(|_| !self.has_full_names);
        let room = room.map(|width| width.saturating_sub(used).max(MIN_NAME_WIDTH * 3 / 2));
        let limit = room.map_or(MAX_NAME_WIDTH, |room| {
            let beside_places = room.saturating_sub(widest(&|row| row.place.width()));
            beside_places.max(room * 3 / 5).max(MIN_NAME_WIDTH)
        });
        let name_of = |row: &Row| match (self.has_full_names, row.prefix.as_str()) {
            (true, prefix) => format!("{prefix}{}", row.name),
            (false, "") => shortened(&row.name, limit).into_owned(),
            (false, prefix) => {
                let rest = room
                    .unwrap_or(MAX_NAME_WIDTH)
                    .saturating_sub(prefix.width());
                format!("{prefix}{}", shortened(&row.name, rest))
            }
        };
        let padded = widest(&|row| {
            if row.prefix.is_empty() {
                name_of(row).width()
            } else {
                0
            }
        });
        let padded = padded.min(limit);

        let mut text = String::new();
        for row in &self.rows {
            let mut line = String::new();
            for (cell, width) in row.numbers.iter().zip(&numbers) {
                let _ = write!(line, "{cell:>width$}{GAP}");
            }
            let (mut name, mut place) = (name_of(row), row.place.clone());
            // A function's own name takes the room of its place before it is cut.
            if let Some(room) = room {
                name = cut(&name, room, room / 2);
                place = match room - name.width().max(padded).min(room) {
                    0 | 1 => String::new(),
                    left => cut(&place, left, 0),
                };
            }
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
        None if file.starts_with("//") => file[1..].to_owned(),
        None => file.strip_prefix("./").unwrap_or(file).to_owned(),
    };
    if line == 0 {
        file
    } else {
        format!("{file}:{line}")
    }
}
