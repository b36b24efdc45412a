//! From a profile to a pprof file.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use flate2::{Compression, write::GzEncoder};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};

use super::history::{Parts, slice_message};
use super::{FORMAT_VERSION, VERSION_COMMENT, schema};
use crate::{Code, Label, LabelValue, Location, Profile, Sample, StackId, ValueType};

/// Spelled-out stacks can be far larger than the model, so they are never all held at once.
const BYTES_PER_WRITE: usize = 1 << 16;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let version = format!("{VERSION_COMMENT}{FORMAT_VERSION}");
    let mut strings = Strings(IndexSet::from_iter([""]));
    let mut out = GzEncoder::new(out, Compression::new(3));

    // Protobuf messages that follow one another read as one message with their fields joined.
    let mut path = Path::new(profile);
    let mut message = schema::Sample::default();
    let (mut encoded, parts) = (Vec::new(), Parts::of(profile));
    for sample in in_tree_order(profile) {
        message.clear();
        message.values.extend_from_slice(sample.values);
        let labels = profile.labels(sample.labels).iter();
        (message.labels).extend(labels.map(|label| strings.label(label)));
        parts.encode(&sample, &mut message.history);
        encode_sample(path.move_to(sample.stack), &message, &mut encoded);
        if encoded.len() >= BYTES_PER_WRITE {
            out.write_all(&encoded)?;
            encoded.clear();
        }
    }
    out.write_all(&encoded)?;
    out.write_all(&tables(profile, &version, strings).encode_to_vec())?;
    out.finish().map(drop)
}

/// `ids` is from [`Path::move_to`], and `rest` has the sample's other fields.
fn encode_sample(ids: &[u8], rest: &schema::Sample, out: &mut Vec<u8>) {
    const LOCATION_IDS: u32 = 1;
    let length = 1 + encoded_len_varint(ids.len() as u64) + ids.len() + rest.encoded_len();
    for (tag, length) in [
        (schema::tag::SAMPLES as u32, length),
        (LOCATION_IDS, ids.len()),
    ] {
        encode_key(tag, WireType::LengthDelimited, out);
        encode_varint(length as u64, out);
    }
    out.extend(ids.iter().rev());
    rest.encode_raw(out);
}

/// Neighbours then share their callers, which makes a file smaller, and faster to write and read.
fn in_tree_order(profile: &Profile) -> Vec<Sample<'_>> {
    let callers = Vec::from_iter(profile.stacks().map(|(_, stack)| stack.caller));
    // Position 0 is above the roots.
    let above = |stack: usize| callers[stack].map_or(0, |caller| caller.index() + 1);
    let mut sizes = vec![1_u32; callers.len() + 1];
    for stack in (0..callers.len()).rev() {
        sizes[above(stack)] += sizes[stack + 1];
    }
    let (mut ranks, mut next_ranks) = (Vec::new(), vec![0; sizes.len()]);
    for stack in 0..callers.len() {
        let rank = next_ranks[above(stack)];
        next_ranks[above(stack)] += sizes[stack + 1];
        next_ranks[stack + 1] = rank + 1;
        ranks.push(rank);
    }
    let mut samples = Vec::from_iter(profile.samples());
    samples.sort_by_cached_key(|sample| ranks[sample.stack.index()]);
    samples
}

/// The stack of the last sample, outermost first.
struct Path<'a> {
    profile: &'a Profile,
    /// Each with where its location starts in `ids`.
    stacks: Vec<(StackId, usize)>,
    ids: Vec<u8>,
    new_stacks: Vec<StackId>,
}

impl<'a> Path<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            stacks: Vec::new(),
            ids: Vec::new(),
            new_stacks: Vec::new(),
        }
    }

    /// The encoded ids of a stack's locations. Files have the innermost first, so they are
    /// backwards, byte for byte, which lets the next stack keep those that it shares.
    fn move_to(&mut self, stack: StackId) -> &[u8] {
        let mut next = Some(stack);
        // A caller comes before its callees, so the stacks along a path ascend.
        loop {
            let last = self.stacks.last().copied();
            match (next, last) {
                (Some(stack), _) if next > last.map(|(stack, _)| stack) => {
                    self.new_stacks.push(stack);
                    next = self.profile.stack(stack).caller;
                }
                (_, Some((stack, start))) if next != Some(stack) => {
                    self.stacks.pop();
                    self.ids.truncate(start);
                }
                _ => break,
            }
        }
        for stack in self.new_stacks.drain(..).rev() {
            let start = self.ids.len();
            self.stacks.push((stack, start));
            encode_varint(
                id(self.profile.stack(stack).location.index()),
                &mut self.ids,
            );
            self.ids[start..].reverse();
        }
        &self.ids
    }
}

/// Everything but the samples.
fn tables<'a>(profile: &'a Profile, version: &'a str, mut strings: Strings<'a>) -> schema::Profile {
    let since_epoch = profile
        .start_time
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let comments = std::iter::once(version).chain(profile.notes.iter().map(String::as_str));
    let default_type = &profile.sample_types()[profile.default_sample_type()];
    schema::Profile {
        sample_types: (profile.sample_types().iter())
            .map(|ty| strings.value_type(ty))
            .collect(),
        samples: Vec::new(),
        mappings: mappings(profile, &mut strings),
        locations: (profile.locations())
            .map(|(handle, entry)| location(id(handle.index()), entry))
            .collect(),
        functions: functions(profile, &mut strings),
        codes: (profile.codes())
            .map(|(handle, entry)| code(id(handle.index()), entry, &mut strings))
            .collect(),
        slices: profile.history.iter().map(slice_message).collect(),
        drop_frames: 0,
        keep_frames: 0,
        time_nanos: since_epoch.map_or(0, nanoseconds),
        duration_nanos: nanoseconds(profile.duration),
        period_type: (profile.period.as_ref()).map(|(ty, _)| strings.value_type(ty)),
        period: profile.period.as_ref().map_or(0, |(_, period)| *period),
        comments: comments.map(|comment| strings.add(comment)).collect(),
        default_sample_type: strings.add(&default_type.name),
        strings: strings.0.iter().map(|text| (*text).into()).collect(),
    }
}

fn mappings<'a>(profile: &'a Profile, strings: &mut Strings<'a>) -> Vec<schema::Mapping> {
    let mut mappings: Vec<_> = profile
        .mappings()
        .map(|(handle, mapping)| schema::Mapping {
            id: id(handle.index()),
            memory_start: mapping.start,
            memory_limit: mapping.end,
            file_offset: mapping.file_offset,
            filename: strings.add(&mapping.path),
            build_id: strings.add(&mapping.build_id),
            has_functions: true,
            is_outline: mapping.is_outline,
            ..Default::default()
        })
        .collect();
    for (_, location) in profile.locations() {
        let Some(mapping) = location.mapping else {
            continue;
        };
        let mapping = &mut mappings[mapping.index()];
        mapping.has_inline_frames |= location.lines.len() > 1;
        for line in &location.lines {
            mapping.has_filenames |= !profile.function(line.function).file.is_empty();
            mapping.has_line_numbers |= line.line != 0;
        }
    }
    mappings
}

fn functions<'a>(profile: &'a Profile, strings: &mut Strings<'a>) -> Vec<schema::Function> {
    let functions = profile.functions().map(|(handle, function)| {
        // pprof strips `<...>` and `(...)` from a name that equals its system name.
        let differs = function.system_name != function.name;
        schema::Function {
            id: id(handle.index()),
            name: strings.add(&function.name),
            system_name: strings.add(if differs { &function.system_name } else { "" }),
            filename: strings.add(&function.file),
            declaring_file: strings.add(&function.declaring_file),
            start_line: function.start_line.into(),
        }
    });
    functions.collect()
}

fn location(location_id: u64, location: &Location) -> schema::Location {
    let lines = location.lines.iter().map(|line| schema::Line {
        function_id: id(line.function.index()),
        line: line.line.into(),
        column: line.column.into(),
    });
    schema::Location {
        id: location_id,
        mapping_id: location.mapping.map_or(0, |mapping| id(mapping.index())),
        address: location.address,
        lines: lines.collect(),
        code_id: location.machine.map_or(0, |(code, _)| id(code.index())),
        code_offset: location.machine.map_or(0, |(_, offset)| offset),
    }
}

fn code<'a>(code_id: u64, code: &'a Code, strings: &mut Strings<'a>) -> schema::Code {
    let previous = std::iter::once(&(0, 0)).chain(&code.origins);
    let steps = (code.origins.iter().zip(previous)).map(|(next, last)| {
        (
            next.0.wrapping_sub(last.0),
            next.1.wrapping_sub(last.1) as i32,
        )
    });
    let (offset_steps, origin_steps) = steps.unzip();
    schema::Code {
        id: code_id,
        name: strings.add(&code.name),
        instruction_set: code.instruction_set.to_string(),
        mapping_id: code.mapping.map_or(0, |mapping| id(mapping.index())),
        address: code.address,
        bytes: code.bytes.clone(),
        offset_steps,
        origin_steps,
    }
}

/// pprof reserves the id 0.
fn id(index: usize) -> u64 {
    index as u64 + 1
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

struct Strings<'a>(IndexSet<&'a str, RandomState>);

impl<'a> Strings<'a> {
    fn add(&mut self, text: &'a str) -> i64 {
        self.0.insert_full(text).0 as i64
    }

    fn value_type(&mut self, ty: &'a ValueType) -> schema::ValueType {
        schema::ValueType {
            name: self.add(&ty.name),
            unit: self.add(&ty.unit),
        }
    }

    fn label(&mut self, label: &'a Label) -> schema::Label {
        let (text, number, unit) = match &label.value {
            LabelValue::Text(text) => (text.as_str(), 0, ""),
            LabelValue::Number(number, unit) => ("", *number, unit.as_str()),
        };
        schema::Label {
            key: self.add(&label.key),
            text: self.add(text),
            number,
            unit: self.add(unit),
        }
    }
}
