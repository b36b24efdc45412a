//! Collapsed stacks: one line a stack, as `outer;inner value`.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use crate::{Error, LabelsId, Profile, ValueType, printable};

/// Writes the default sample type, in sorted lines.
pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // Stacks that differ only in their lines or labels become one.
    let mut by_name = Profile::new(vec![ValueType::new("", "")]);
    let names: Vec<_> = profile
        .functions()
        .map(|(_, function)| by_name.add_named_location(&frame_text(&function.name)))
        .collect();
    let mut stacks = Vec::with_capacity(profile.stacks().len());
    for (_, stack) in profile.stacks() {
        let caller = stack.caller.and_then(|caller| stacks[caller.index()]);
        let lines = profile.location(stack.location).lines.iter().rev();
        stacks.push(lines.fold(caller, |caller, line| {
            Some(by_name.add_stack(caller, names[line.function.index()]))
        }));
    }
    for sample in profile.samples() {
        if let Some(stack) = stacks[sample.stack.index()] {
            let value = sample.values[profile.default_sample_type()];
            by_name.add_sample(stack, LabelsId::NONE, &[value]);
        }
    }

    let lines: BTreeMap<String, i64> = by_name
        .samples()
        .filter(|sample| sample.values[0] != 0)
        .map(|sample| {
            (
                by_name.stack_names(sample.stack).join(";"),
                sample.values[0],
            )
        })
        .collect();
    lines
        .iter()
        .try_for_each(|(stack, value)| writeln!(out, "{stack} {value}"))
}

/// The format has no quoting, so a name's own semicolons become fullwidth ones.
fn frame_text(name: &str) -> String {
    match printable(name).trim() {
        "" => "[unnamed]".to_owned(),
        name => name.replace(';', "\u{ff1b}"),
    }
}

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let mut locations = HashMap::with_hasher(foldhash::fast::RandomState::default());
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    for (index, line) in text.split(line_end).enumerate() {
        let line = line.trim();
        if line.is_empty() {
            continue;
        }
        let malformed = |what: &str| {
            Error::Malformed(format!(
                "line {}: {what}; collapsed stacks look like `main;parse 30`",
                index + 1
            ))
        };
        let (frames, value) = line
            .rsplit_once([' ', '\t'])
            .ok_or_else(|| malformed("no value follows the stack"))?;
        let value: i64 = value
            .parse()
            .map_err(|_| malformed("the stack is not followed by a whole number"))?;
        let stack = frames.trim_end().split(';').fold(None, |caller, name| {
            let location = *locations
                .entry(name)
                .or_insert_with(|| profile.add_named_location(name));
            Some(profile.add_stack(caller, location))
        });
        if let Some(stack) = stack {
            profile.add_sample(stack, LabelsId::NONE, &[value]);
        }
    }
    Ok(profile)
}
