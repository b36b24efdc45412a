//! Collapsed stacks: one line a stack, as `outer;inner value`.

use std::collections::HashMap;
use std::io::{self, Write};

use foldhash::fast::RandomState;

use crate::frame::FunctionKey;
use crate::limits::DEPTH;
use crate::load::Loader;
use crate::namesakes::Namesakes;
use crate::pprof::legacy;
use crate::tree::{CallTree, Step};
use crate::{Error, Frame, LabelsId, Profile, ValueType, printable};

/// Values are whole numbers, so a file that has fractions is counted in this unit.
pub const FRACTION_UNIT: &str = "millionths";
const MILLION: i64 = 1_000_000;
/// The comment which says that a file is plain collapsed stacks, though its names make it look like
/// a differential one or another format.
pub(crate) const ONE_VALUE: &str = "# one value on each line";

/// Writes the default sample type, with the callees of each function sorted by name.
pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let names = FrameTexts::new(profile, frame_text);
    let tree = CallTree::new(profile, |frame| names.get(&frame));
    let column = profile.default_sample_type();
    let has_fractions = profile.sample_types()[column].unit == FRACTION_UNIT;
    let mut leaves = (0..tree.node_count())
        .filter(|node| tree.own(*node)[column] != 0)
        .peekable();
    let text = |node: usize| tree.keys()[tree.key_of(node)];
    let mut roots = (0..tree.node_count()).filter(|node| tree.parent(*node).is_none());
    if leaves.peek().is_some() && leaves.all(|node| ends_in_number(text(node)))
        || roots.any(|node| legacy::refuse_text(&format!("{} 1", text(node))).is_err())
    {
        writeln!(out, "{ONE_VALUE}")?;
    }
    let name = |node: usize| text(node).as_bytes();
    let mut line = Vec::new();
    for step in tree.walk(|node| Some(name(node))) {
        match step {
            Step::Enter(node) => {
                line.push(b';');
                line.extend_from_slice(name(node));
                let (length, value) = (line.len(), tree.own(node)[column]);
                if value != 0 {
                    match has_fractions {
                        true => writeln!(line, " {}", as_decimal(value))?,
                        false => writeln!(line, " {value}")?,
                    }
                    out.write_all(&line[1..])?;
                    line.truncate(length);
                }
            }
            Step::Leave(node) => line.truncate(line.len() - name(node).len() - 1),
        }
    }
    Ok(())
}

/// A value in [`FRACTION_UNIT`] as the number that it stands for, such as `0.5`.
pub fn as_decimal(value: i64) -> String {
    let sign = if value < 0 { "-" } else { "" };
    let text = format!(
        "{sign}{}.{:06}",
        (value / MILLION).abs(),
        (value % MILLION).abs()
    );
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// What each of a profile's functions is called where it has nothing but a name.
pub(crate) struct FrameTexts<'a>(HashMap<FunctionKey<'a>, String, RandomState>);

impl<'a> FrameTexts<'a> {
    pub fn new(profile: &'a Profile, escape: fn(&str) -> String) -> Self {
        let namesakes = Namesakes::new(&[profile]);
        let mut texts = HashMap::default();
        for frame in profile.locations().flat_map(|(_, at)| profile.frames(at)) {
            (texts.entry(frame.key)).or_insert_with(|| escape(&namesakes.label(frame.key)));
        }
        Self(texts)
    }

    pub fn get(&self, frame: &Frame<'a>) -> &str {
        &self.0[&frame.key]
    }
}

/// The format has no quoting, so a name's own semicolons become fullwidth ones, and so does a `#`
/// that would start a comment.
pub(crate) fn frame_text(name: &str) -> String {
    match printable(name).trim().replace(';', "\u{ff1b}") {
        name if name.is_empty() => "[unnamed]".to_owned(),
        name if is_comment(&name) => name.replacen('#', "\u{ff03}", 1),
        name => name,
    }
}

/// Whether a line whose first frame is `root` is a comment. JavaScript's private methods, such as
/// `#next`, are none.
fn is_comment(root: &str) -> bool {
    let is_word = |rest: &str| {
        rest.chars()
            .all(|it| it.is_alphanumeric() || matches!(it, '_' | '$'))
    };
    (root.strip_prefix('#')).is_some_and(|rest| rest.is_empty() || !is_word(rest))
}

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let lines = || (1..).zip(text.split(line_end).map(str::trim));
    let stacks = || lines().filter(|(_, line)| is_stack(line));

    let has_two_values = |(_, line)| {
        split_value(line)
            .is_some_and(|(rest, last)| Value::parse(last).is_some() && ends_in_number(rest))
    };
    if stacks().next().is_some()
        && stacks().all(has_two_values)
        && lines().all(|(_, line)| line != ONE_VALUE)
    {
        return Err(Error::Malformed(format!(
            "it is a differential file of collapsed stacks, as each line ends in two numbers; give \
             `wasmheat diff` a file of each column, or if the first number is part of a name, add \
             the line `{ONE_VALUE}`"
        )));
    }
    if stacks().next().is_some() && stacks().all(|(_, line)| Value::parse(line).is_some()) {
        return Err(Error::Malformed("it has numbers, and no stacks".to_owned()));
    }
    match read_stacks(stacks(), 1)? {
        Some(profile) => Ok(profile),
        None => Ok(read_stacks(stacks(), MILLION)?.expect("fractions are rounded at this scale")),
    }
}

fn is_stack(line: &str) -> bool {
    if !line.starts_with('#') {
        return !line.is_empty();
    }
    split_value(line).is_some_and(|(frames, value)| {
        !is_comment(frames.split(';').next().unwrap_or_default()) && Value::parse(value).is_some()
    })
}

fn split_value(line: &str) -> Option<(&str, &str)> {
    let (frames, value) = line.rsplit_once([' ', '\t'])?;
    Some((frames.trim_end(), value))
}

fn ends_in_number(frames: &str) -> bool {
    let leaf = frames.rsplit(';').next().unwrap_or_default();
    split_value(leaf).is_some_and(|(_, last)| Value::parse(last).is_some())
}

#[derive(Clone, Copy)]
enum Value {
    Whole(i64),
    Fraction(f64),
}

impl Value {
    #[inline]
    fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse() {
            return Some(Self::Whole(whole));
        }
        let number = text
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())?;
        Some(
            match number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
                true => Self::Whole(number as i64),
                false => Self::Fraction(number),
            },
        )
    }

    /// `None` if that does not fit.
    #[inline]
    fn times(self, scale: i64) -> Option<i64> {
        match self {
            Self::Whole(whole) => whole.checked_mul(scale),
            Self::Fraction(number) => {
                let scaled = (number * scale as f64).round();
                (scaled.abs() < i64::MAX as f64).then_some(scaled as i64)
            }
        }
    }
}

/// Multiplies each value by `scale`. `None` if that is 1, and there is a fraction.
fn read_stacks<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
    scale: i64,
) -> Result<Option<Profile>, Error> {
    let unit = if scale == 1 { "count" } else { FRACTION_UNIT };
    let mut loader = Loader::new(Profile::new(vec![ValueType::new("samples", unit)]));
    let mut locations = HashMap::with_hasher(RandomState::default());
    let (mut previous, mut vanished) = ("", 0);
    // The locations of the previous line, and where the name of each ends.
    let (mut path, mut ends) = (Vec::new(), Vec::new());
    for (number, line) in lines {
        let malformed = |what: &str| {
            Error::Malformed(format!(
                "line {number}: {what}; collapsed stacks look like `main;parse 30`"
            ))
        };
        // Samplers write a value alone for the samples that had no frames.
        let alone = || Value::parse(line).map(|_| ("[no stack]", line));
        let (frames, value) = (split_value(line).or_else(alone))
            .ok_or_else(|| malformed("no value follows the stack"))?;
        let frames = frames
            .strip_suffix(';')
            .filter(|it| !it.is_empty())
            .unwrap_or(frames);
        let written = Value::parse(value)
            .ok_or_else(|| malformed("the stack is not followed by a number"))?;
        let value = written
            .times(scale)
            .ok_or_else(|| malformed("the value is too large"))?;
        if let Value::Fraction(_) = written {
            if scale == 1 {
                return Ok(None);
            }
            vanished += usize::from(value == 0);
        }
        // Neighbours mostly share their callers, which then need no looking up.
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
    let mut profile = loader.finish()?;
    let note = || format!("{vanished} values are below half a millionth, and count as 0");
    profile.notes.extend((vanished > 0).then(note));
    Ok(Some(profile))
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    let blocks = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    let length = 16 * blocks.take_while(|(a, b)| a == b).count();
    let bytes = a[length..].iter().zip(&b[length..]);
    length + bytes.take_while(|(a, b)| a == b).count()
}
