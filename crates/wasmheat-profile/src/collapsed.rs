//! Collapsed stacks: one line a stack, as `outer;inner value`.

use std::collections::HashMap;
use std::io::{self, Write};

use foldhash::fast::RandomState;

use crate::limits::DEPTH;
use crate::load::Loader;
use crate::tree::{CallTree, Step};
use crate::{Error, LabelsId, Profile, ValueType, printable};

/// Writes the default sample type, with the callees of each function sorted by name.
pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let names = Vec::from_iter(profile.functions().map(|(_, at)| frame_text(&at.name)));
    let tree = CallTree::new(profile, |frame| &names[frame.line.function.index()]);
    let name = |node: usize| tree.keys()[tree.key_of(node)].as_bytes();
    let mut line = Vec::new();
    for step in tree.walk(|node| Some(name(node))) {
        match step {
            Step::Enter(node) => {
                line.push(b';');
                line.extend_from_slice(name(node));
                let (length, value) = (line.len(), tree.own(node)[profile.default_sample_type()]);
                if value != 0 {
                    writeln!(line, " {value}")?;
                    out.write_all(&line[1..])?;
                    line.truncate(length);
                }
            }
            Step::Leave(node) => line.truncate(line.len() - name(node).len() - 1),
        }
    }
    Ok(())
}

/// The format has no quoting, so a name's own semicolons become fullwidth ones.
pub(crate) fn frame_text(name: &str) -> String {
    match printable(name).trim() {
        "" => "[unnamed]".to_owned(),
        name => name.replace(';', "\u{ff1b}"),
    }
}

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let mut loader = Loader::new(Profile::new(vec![ValueType::new("samples", "count")]));
    let mut locations = HashMap::with_hasher(RandomState::default());
    let mut previous = "";
    // The locations of the previous line, and where the name of each ends.
    let (mut path, mut ends) = (Vec::new(), Vec::new());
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
        // Neighbours mostly share their callers, which then need no looking up.
        let frames = frames.trim_end();
        let shared = shared_length(frames.as_bytes(), previous.as_bytes());
        ends.truncate(ends.partition_point(|end| *end < shared));
        path.truncate(ends.len());
        let mut start = ends.last().map_or(0, |end| end + 1);
        // Names are too short for `str::split`, which prepares a search for each.
        for length in frames.as_bytes()[start..]
            .split(|byte| *byte == b';')
            .map(<[u8]>::len)
        {
            let name = &frames[start..start + length];
            path.push(match locations.get(name) {
                Some(known) => *known,
                None => *(locations.entry(name)).or_insert(loader.add_named_location(name, None)?),
            });
            DEPTH.check(path.len())?;
            ends.push(start + length);
            start += length + 1;
        }
        loader.add_sample(&path, LabelsId::NONE, &[value])?;
        previous = frames;
    }
    loader.finish()
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    let blocks = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    let length = 16 * blocks.take_while(|(a, b)| a == b).count();
    let bytes = a[length..].iter().zip(&b[length..]);
    length + bytes.take_while(|(a, b)| a == b).count()
}
