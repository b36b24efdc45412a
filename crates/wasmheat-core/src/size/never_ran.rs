//! Which code a profile of coverage shows never to have run.
//!
//! Coverage adds up all copies of a line. So a copy that never ran is missed if another has run.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_profile::{Profile, coverage};
use wasmheat_symbols::{Frame, normalize_path};

use crate::error::Error;
use crate::wasm::Wasm;

/// By a function's name as it was found, and the file and line that declare it: whether each of its
/// lines has run, by file and number.
type Functions<'a> = HashMap<(&'a str, &'a str, u32), Lines<'a>, RandomState>;

#[derive(Default)]
struct Lines<'a> {
    has_any_run: bool,
    has_run: HashMap<(&'a str, u32), bool, RandomState>,
}

pub(super) struct NeverRan<'a>(Functions<'a>);

impl<'a> NeverRan<'a> {
    pub fn new(wasm: &Wasm, profile: &'a Profile) -> Result<Self, Error> {
        let refuse = |reason: String| Err(Error::Settings(reason));
        if coverage::columns(profile).is_none() {
            return refuse("the profile is not one of coverage; record it with -e coverage".into());
        }
        let mut functions = Functions::default();
        for sample in profile.samples() {
            let location = profile.location(profile.stack(sample.stack).location);
            let mapping = location.mapping.map(|id| profile.mapping(id));
            if mapping.is_none_or(|it| it.build_id != wasm.build_id()) {
                continue;
            }
            let (line, has_run) = (location.lines[0], sample.values.iter().any(|it| *it != 0));
            let function = profile.function(line.function);
            let name = match function.system_name.as_str() {
                "" => &function.name,
                name => name,
            };
            let key = (name, function.declaring_file.as_str(), function.start_line);
            let lines = functions.entry(key).or_default();
            lines.has_any_run |= has_run;
            *lines
                .has_run
                .entry((&function.file, line.line))
                .or_default() |= has_run;
        }
        if functions.is_empty() {
            return refuse(format!(
                "the coverage was not recorded from {}; record it from this very file, with the same --symbols",
                wasm.name
            ));
        }
        Ok(Self(functions))
    }

    /// Whether one of an instruction's frames is in a function or on a line that never ran.
    pub fn has(&self, frames: &[Frame]) -> bool {
        frames.iter().any(|frame| {
            let name = match frame.system_name.as_str() {
                "" => &frame.name,
                name => name,
            };
            let key = (name, frame.declaring_file.as_str(), frame.start_line);
            self.0.get(&key).is_some_and(|lines| {
                let file = normalize_path(&frame.file);
                let has_run = lines.has_run.get(&(&file, frame.line));
                !lines.has_any_run || frame.line != 0 && has_run == Some(&false)
            })
        })
    }
}
