//! What a run has shown that its profile must be read with.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use wasmheat::Profile;
use wasmheat::profile::FrameKind;
use wasmheat_core::sync::lock;

/// Of an error or a result that a message quotes.
const MAX_QUOTED_CHARACTERS: usize = 200;

/// Shared between the guest's thread and the one that writes the profile.
#[derive(Clone, Default)]
pub struct Remarks(Arc<Mutex<Seen>>);

#[derive(Default)]
pub struct Seen {
    /// The guest may have computed nonsense since it called one of these.
    pub stubs: BTreeSet<String>,
    /// How many calls have returned an error, and what the first said.
    errors: Option<(u64, String)>,
    pub early_end: Option<String>,
    /// From the start of what a profile is to leave out, until that has ended well.
    pub is_in_setup: bool,
    /// Whether the memory has grown with the bytes that were passed as arguments.
    pub keeps_arguments: bool,
    /// Says that no function was called.
    pub idleness: Option<String>,
    /// How often the calls have been made. It stays 0 unless the last has ended too.
    pub rounds: u64,
    has_read_clock: bool,
    has_read_random: bool,
}

impl Remarks {
    pub fn lock(&self) -> MutexGuard<'_, Seen> {
        lock(&self.0)
    }
}

impl Seen {
    pub fn add_error(&mut self, function: &str, error: &str) {
        let first = || {
            (
                0,
                format!("`{function}` returned an error: {}", quoted(error)),
            )
        };
        self.errors.get_or_insert_with(first).0 += 1;
    }

    /// Notes the imports that give another answer on each run. An exact profile has every call.
    pub fn add_imports(&mut self, profile: &Profile) {
        let leaves =
            BTreeSet::from_iter(profile.samples().map(|it| profile.stack(it.stack).location));
        let frames = leaves
            .into_iter()
            .flat_map(|it| profile.frames(profile.location(it)));
        for frame in frames.filter(|it| it.kind == FrameKind::Host) {
            let (module, name) = (frame.function.file.as_str(), frame.function.name.as_str());
            self.has_read_clock |=
                name == "clock_time_get" || module.starts_with("wasi:clocks/") && name == "now";
            self.has_read_random |= name == "random_get" || module.starts_with("wasi:random/");
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let stubs = (!self.stubs.is_empty()).then(|| {
            let names = Vec::from_iter(self.stubs.iter().map(String::as_str)).join(", ");
            format!("the guest called stubs, which did nothing and returned zeros: {names}")
        });
        let errors = self.errors.as_ref().map(|(count, first)| {
            let others = match count {
                1 => String::new(),
                _ => format!(" ({count} calls have failed)"),
            };
            format!("{first}{others}; this is the cost of failing, and --expect VALUE would fail the run")
        });
        let in_setup = self.is_in_setup.then(|| {
            "the guest ended before the first call of --invoke, so this is the profile of its set-up".to_owned()
        });
        let leak = self.keeps_arguments.then(|| {
            "the guest's memory has grown with each argument, which adds to the cost of the calls; if \
             the function leaves its argument for the host to free, give --free-with".to_owned()
        });
        stubs
            .into_iter()
            .chain(errors)
            .chain(leak)
            .chain(self.idleness.clone())
            .chain(in_setup.or_else(|| self.early_end.clone()))
            .collect()
    }

    /// For a run whose fuel should be the same each time.
    pub fn unfixed(&self, has_fixed_clock: bool, has_seed: bool) -> Option<String> {
        let (what, options) = match (
            self.has_read_clock && !has_fixed_clock,
            self.has_read_random && !has_seed,
        ) {
            (true, true) => ("a clock and random bytes", "--fixed-clock --seed 1"),
            (true, false) => ("a clock", "--fixed-clock"),
            (false, true) => ("random bytes", "--seed 1"),
            (false, false) => return None,
        };
        Some(format!(
            "the guest has read {what}, so its fuel may differ from run to run; add {options}"
        ))
    }
}

/// The start of a guest's text. A semicolon would pass for the start of our own advice.
pub fn quoted(text: &str) -> String {
    let text = text.trim_end().replace("; ", ", ");
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
