//! Coverage as a tracefile of lcov, which `geninfo(1)` describes.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use wasmheat_profile::internal::write_buffered;
use wasmheat_profile::printable;

use super::{Coverage, File};
use crate::listing::Finder;

impl Coverage<'_> {
    /// Writes the files that have lines, under the paths that `finder` remaps them to. `out` needs
    /// no buffer, and is flushed.
    pub fn write_lcov(&self, finder: &Finder, out: impl Write) -> io::Result<()> {
        let mut files = self
            .files
            .iter()
            .filter(|(name, _)| !name.is_empty())
            .peekable();
        if files.peek().is_none() {
            return Err(io::Error::other(
                "lcov needs lines, and the profile has none",
            ));
        }
        write_buffered(out, |out| {
            files.try_for_each(|(name, file)| {
                let path = finder.remapped(Path::new(name)).next();
                let path = path.unwrap_or_else(|| PathBuf::from(name));
                writeln!(out, "SF:{}", printable(&path.to_string_lossy()))?;
                write_file(file, out)
            })
        })
    }
}

fn write_file(file: &File, out: &mut dyn Write) -> io::Result<()> {
    let [lines, functions, branches] = file.tallies();
    // A name ends at a comma, and overloads must differ in theirs.
    let mut taken = HashSet::new();
    let names = Vec::from_iter(file.functions.keys().map(|(line, name, _)| {
        let name = printable(name).replace(',', ";");
        match taken.insert(name.clone()) {
            true => name,
            false => format!("{name}:{line}"),
        }
    }));
    for ((line, ..), name) in file.functions.keys().zip(&names) {
        writeln!(out, "FN:{line},{name}")?;
    }
    for (calls, name) in file.functions.values().zip(&names) {
        writeln!(out, "FNDA:{calls},{name}")?;
    }
    writeln!(out, "FNF:{}\nFNH:{}", functions[1], functions[0])?;

    let arms = Vec::from_iter(&file.branches);
    for arms in arms.chunk_by(|(a, _), (b, _)| (a.0, a.1) == (b.0, b.1)) {
        let was_reached = arms.iter().any(|(_, count)| **count != 0);
        for ((line, branch, arm), count) in arms {
            let taken = if was_reached {
                count.to_string()
            } else {
                "-".to_owned()
            };
            let [branch, arm] = [branch, arm].map(|it| it.unsigned_abs().saturating_sub(1));
            writeln!(out, "BRDA:{line},{branch},{arm},{taken}")?;
        }
    }
    writeln!(out, "BRF:{}\nBRH:{}", branches[1], branches[0])?;

    for (line, runs) in &file.lines {
        writeln!(out, "DA:{line},{runs}")?;
    }
    writeln!(out, "LF:{}\nLH:{}\nend_of_record", lines[1], lines[0])
}
