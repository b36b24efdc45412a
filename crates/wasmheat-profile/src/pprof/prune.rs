//! pprof's `drop_frames` and `keep_frames`, by which a file asks for frames to be left out.
//!
//! A frame whose whole name matches the first and not the second is dropped, with all that it
//! calls. Its cost goes to its caller. Such frames at the root of a stack stay.

use regex::bytes::{Regex, RegexBuilder};

use crate::{Line, LocationId, Profile};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_PROGRAM_BYTES: u64 = 1 << 20;
/// Matching can take the size of the compiled pattern times that of all names.
const MAX_WORK: u64 = 1 << 40;
/// Brackets that are part of a name, and do not start its parameters.
const NOT_PARAMETERS: [&str; 2] = ["(anonymous namespace)", "operator()"];

/// What becomes of a location in a stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Kept,
    /// It has lost a function that was inlined, and so all that it calls.
    Last,
    Dropped,
}

pub(super) struct Pruner {
    /// By function.
    is_dropped: Vec<bool>,
}

impl Pruner {
    /// `profile` has all its functions. An error is a note for it.
    pub fn new(drop: &str, keep: &str, profile: &Profile) -> Result<Option<Self>, String> {
        if drop.is_empty() {
            return Ok(None);
        }
        let names = || {
            profile
                .functions()
                .map(|(_, function)| function.name.as_str())
        };
        let name_bytes = names().map(|name| name.len() as u64).sum::<u64>();
        let size = MAX_PROGRAM_BYTES.min(MAX_WORK / name_bytes.max(1)) as usize;
        let drop = compile("drop_frames", drop, size)?;
        let keep = (!keep.is_empty()).then(|| compile("keep_frames", keep, size));
        let keep = keep.transpose()?;
        let is_dropped = names().map(|name| {
            let bare = bare_name(name).as_bytes();
            !name.is_empty()
                && drop.is_match(bare)
                && !keep.as_ref().is_some_and(|it| it.is_match(bare))
        });
        Ok(Some(Self {
            is_dropped: is_dropped.collect(),
        }))
    }

    /// Takes the inlined functions that are dropped out of a location's lines.
    pub fn prune_lines(&self, lines: &mut Vec<Line>) -> Fate {
        match (lines.iter()).rposition(|line| self.is_dropped[line.function.index()]) {
            None => Fate::Kept,
            Some(position) if position + 1 == lines.len() => Fate::Dropped,
            Some(position) => {
                lines.drain(..=position);
                Fate::Last
            }
        }
    }
}

/// Adds the locations of a stack that stay to `path`. Both have the outermost first.
#[inline]
pub(super) fn prune_stack<E>(
    stack: impl Iterator<Item = Result<(LocationId, Fate), E>>,
    path: &mut Vec<LocationId>,
) -> Result<(), E> {
    let (mut is_past_root, mut has_ended) = (false, false);
    for location in stack {
        let (location, fate) = location?;
        has_ended |= is_past_root && fate == Fate::Dropped;
        if !has_ended {
            path.push(location);
        }
        has_ended |= is_past_root && fate != Fate::Kept;
        is_past_root |= fate == Fate::Kept;
    }
    Ok(())
}

fn compile(field: &str, pattern: &str, size: usize) -> Result<Regex, String> {
    let failed = |cause| format!("the profile's {field} {cause}, so no frames were dropped");
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(failed("is beyond the limit of 64 KiB"));
    }
    // Go's classes, such as `\w`, are ASCII.
    let mut builder = RegexBuilder::new(&format!("^({pattern})$"));
    (builder.unicode(false).size_limit(size).build()).map_err(|cause| match cause {
        regex::Error::CompiledTooBig(_) => failed("would take too long to match"),
        _ => failed("is no regular expression that wasmheat reads"),
    })
}

/// A name without its parameters, or the dot that PowerPC puts before it.
fn bare_name(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let is_parameters = |at: &usize| {
        !NOT_PARAMETERS.iter().any(|text| {
            let (before, after) = text.split_at(text.find('(').unwrap_or(0));
            name[..*at].ends_with(before) && name[*at..].starts_with(after)
        })
    };
    let mut brackets = name.match_indices('(').map(|(at, _)| at);
    &name[..brackets.find(is_parameters).unwrap_or(name.len())]
}
