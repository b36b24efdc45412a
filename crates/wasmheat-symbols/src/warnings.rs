//! What was wrong with the sources of symbols, and what the user can do.

use std::borrow::Cow;
use std::path::Path;

#[derive(Default)]
pub(crate) struct Warnings {
    /// The first fault of each kind of source.
    broken: Vec<(String, String)>,
    /// The first part of otherwise sound DWARF that was missed, and its fault.
    pub partial_dwarf: Option<(String, String)>,
    /// Why the stacks of the guest's language cannot be followed.
    pub language: Option<String>,
    /// Whether some function had only its index to show.
    pub numbered: bool,
    /// Whether some function had a name other than an export's.
    pub named: bool,
}

impl Warnings {
    pub fn note_broken(&mut self, source: &str, cause: &str) {
        if self.broken.iter().all(|(known, _)| known != source) {
            self.broken.push((source.to_owned(), cause.to_owned()));
        }
    }

    /// `path` is the binary's.
    pub fn faults(&self, path: Option<&Path>) -> Vec<String> {
        let file = file_name(path);
        let broken = self.broken.iter().map(|(source, cause)| {
            format!("cannot use the {source} of {file}, so the next best source is used: {cause}")
        });
        let partial = self.partial_dwarf.iter().map(|(part, cause)| {
            format!(
                "the DWARF of {file} is used, except for {part}, which may lack their lines: \
                 {cause}"
            )
        });
        broken.chain(partial).collect()
    }

    /// The faults, and what is missing.
    pub fn sentences(&self, path: Option<&Path>) -> Vec<String> {
        let file = file_name(path);
        let advice = (self.numbered && !self.named).then(|| {
            format!(
                "{file} has no function names, so frames show as func[12]; build without \
                 stripping (Cargo: strip = false, debug = 1; Clang: -g), or give an unstripped \
                 build as its symbols (--symbols FILE)"
            )
        });
        let language =
            (self.language.iter()).map(|cause| format!("{file} {}", without_language(cause)));
        (self.faults(path).into_iter())
            .chain(advice)
            .chain(language)
            .collect()
    }
}

/// The warning for a guest whose own stacks cannot be followed. It goes after the guest's name.
pub fn without_language(cause: &str) -> String {
    format!("shows its wasm stacks and not its language's: {cause}")
}

/// Whether `note` is a warning about the names or lines of the binary at `path`, and so no longer
/// holds once its frames have been named anew.
pub fn is_about_names(note: &str, path: &Path) -> bool {
    [Some(path), None].into_iter().map(file_name).any(|file| {
        note.starts_with(&format!("{file} has no function names"))
            || note.starts_with(&format!("the DWARF of {file} is used, except"))
            || note.starts_with("cannot use the ")
                && note.contains(&format!(" of {file}, so the next best source"))
    })
}

fn file_name(path: Option<&Path>) -> Cow<'_, str> {
    let name = path.and_then(Path::file_name);
    name.map_or("the module".into(), |name| name.to_string_lossy())
}
