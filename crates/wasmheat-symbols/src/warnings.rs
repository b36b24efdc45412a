//! What was wrong with the sources of symbols, and what the user can do.

use std::path::Path;

#[derive(Default)]
pub(crate) struct Warnings {
    /// The first fault of each kind of source.
    broken: Vec<(String, String)>,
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
    pub fn sentences(&self, path: Option<&Path>) -> Vec<String> {
        let file = path.and_then(Path::file_name);
        let file = file.map_or("the module".into(), |name| name.to_string_lossy());
        let broken = self.broken.iter().map(|(source, cause)| {
            format!("cannot use the {source} of {file}, so the next best source is used: {cause}")
        });
        let advice = (self.numbered && !self.named).then(|| {
            format!(
                "{file} has no function names, so frames show as func[12]; build without \
                 stripping (Cargo: strip = false, debug = 1; Clang: -g), or give an unstripped \
                 build as its symbols (--symbols FILE)"
            )
        });
        let language = (self.language.iter())
            .map(|cause| format!("{file} shows its wasm stacks and not its language's: {cause}"));
        broken.chain(advice).chain(language).collect()
    }
}
