//! From a pprof file to a profile.

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use foldhash::fast::RandomState;

use super::outline::Outline;
use super::prune::{Fate, Pruner, prune_stack};
use super::schema::{self, tag};
use super::{FORMAT_VERSION, VERSION_COMMENT, history};
use crate::limits::{LABELS, TEXT_BYTES, check_memory};
use crate::load::Loader;
use crate::{
    Code, CodeId, Error, Function, FunctionId, InstructionSet, Label, LabelValue, LabelsId, Line,
    Location, LocationId, Mapping, MappingId, Profile, ValueType,
};

/// How many times as large the message of some code can be once it is decoded.
const CODE_GROWTH: usize = 4;

pub(crate) fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let file = Outline::new(bytes)?;
    let mut strings = Vec::new();
    (strings.try_reserve_exact(file.count(tag::STRINGS))).map_err(|_| Error::OutOfMemory)?;
    strings.extend(file.entries(tag::STRINGS).map(|entry| entry.content));
    let strings = Strings(&strings);
    let mut reader = Reader {
        loader: Loader::new(header(&file.header, strings)?),
        strings,
        mappings: Ids::new("mapping"),
        functions: Ids::new("function"),
        codes: Ids::new("code"),
        locations: Ids::new("location"),
        label_sets: HashMap::default(),
        no_stack: None,
        with_history: Vec::new(),
    };
    for entry in file.entries(tag::MAPPINGS) {
        reader.add_mapping(entry.decode()?)?;
    }
    for entry in file.entries(tag::FUNCTIONS) {
        reader.add_function(entry.decode()?)?;
    }
    for entry in file.entries(tag::CODES) {
        (reader.loader).make_room(entry.content.len().saturating_mul(CODE_GROWTH))?;
        reader.add_code(entry.decode()?)?;
    }
    let pattern = |index: i64| {
        if index == 0 {
            Ok(String::new())
        } else {
            strings.get(index)
        }
    };
    let (drop, keep) = (
        pattern(file.header.drop_frames)?,
        pattern(file.header.keep_frames)?,
    );
    let pruner = Pruner::new(&drop, &keep, reader.loader.profile());
    for entry in file.entries(tag::LOCATIONS) {
        reader.add_location(
            entry.decode()?,
            pruner.as_ref().ok().and_then(Option::as_ref),
        )?;
    }
    let (mut sample, mut path) = (schema::Sample::default(), Vec::new());
    for entry in file.entries(tag::SAMPLES) {
        entry.decode_into(&mut sample)?;
        reader
            .add_sample(&sample, &mut path)
            .map_err(|error| match error {
                Error::Malformed(why) => {
                    Error::Malformed(format!("{why}, at offset {}", entry.offset))
                }
                other => other,
            })?;
    }
    let mut profile = reader.loader.finish()?;
    profile.notes.extend(pruner.err());
    // The samples are whole without it, so a history that does not fit only gets a note.
    if let Err(cause) = add_history(&mut profile, &file.header, &reader.with_history) {
        profile.history.clear();
        (profile.notes).push(format!(
            "the profile's slices of time are left out, as {cause}"
        ));
    }
    Ok(profile)
}

fn add_history(
    profile: &mut Profile,
    file: &schema::Profile,
    samples: &[(Vec<LocationId>, LabelsId, Vec<i64>)],
) -> Result<(), Error> {
    profile.history = history::slices(&file.slices)?;
    for (path, labels, sample) in samples {
        let stack = (path.iter()).fold(None, |caller, it| Some(profile.add_stack(caller, *it)));
        let stack = stack.expect("each sample has a location");
        history::add_parts(profile, (stack, *labels), sample)?;
    }
    match profile.history.is_empty() || profile.history_adds_up() {
        true => Ok(()),
        false => Err(history::damaged()),
    }
}

fn header(file: &schema::Profile, strings: Strings<'_>) -> Result<Profile, Error> {
    if file.sample_types.is_empty() {
        return Err(malformed("it has no sample types".to_owned()));
    }
    let names = (file.sample_types.iter()).flat_map(|ty| [&ty.name, &ty.unit]);
    let lengths = (names.chain(&file.comments)).map(|at| Ok(strings.bytes(*at)?.len() as u64));
    let length = lengths.sum::<Result<u64, Error>>()?;
    TEXT_BYTES.check(length)?;
    check_memory(length as usize)?;

    let types = file.sample_types.iter().map(|ty| strings.value_type(ty));
    let mut profile = Profile::new(types.collect::<Result<_, _>>()?);
    if let Some(position) = profile.sample_type(&strings.get(file.default_sample_type)?) {
        profile.set_default_sample_type(position);
    }
    if let Some(ty) = &file.period_type {
        profile.period = Some((strings.value_type(ty)?, file.period));
    }
    let duration = |nanoseconds: i64| Duration::from_nanos(nanoseconds.max(0) as u64);
    profile.duration = duration(file.duration_nanos);
    profile.start_time = (file.time_nanos > 0).then(|| UNIX_EPOCH + duration(file.time_nanos));

    for comment in &file.comments {
        let comment = strings.get(*comment)?;
        let version = comment.strip_prefix(VERSION_COMMENT);
        match version.and_then(|version| version.parse::<u32>().ok()) {
            Some(version) if version > FORMAT_VERSION => {
                return Err(Error::Malformed(format!(
                    "it has wasmheat's format {version}, and this wasmheat reads up to \
                     {FORMAT_VERSION}; upgrade wasmheat"
                )));
            }
            Some(_) => {}
            None => profile.notes.push(comment),
        }
    }
    Ok(profile)
}

struct Reader<'a> {
    loader: Loader,
    strings: Strings<'a>,
    mappings: Ids<MappingId>,
    functions: Ids<FunctionId>,
    codes: Ids<CodeId>,
    locations: Ids<(LocationId, Fate)>,
    label_sets: HashMap<Vec<schema::Label>, LabelsId, RandomState>,
    no_stack: Option<LocationId>,
    /// The samples that have any, each with its stack. The loader gives no handle of that yet.
    with_history: Vec<(Vec<LocationId>, LabelsId, Vec<i64>)>,
}

impl Reader<'_> {
    fn add_mapping(&mut self, entry: schema::Mapping) -> Result<(), Error> {
        let mapping = Mapping {
            path: self.text(entry.filename)?,
            build_id: self.text(entry.build_id)?,
            start: entry.memory_start,
            end: entry.memory_limit,
            file_offset: entry.file_offset,
            is_outline: entry.is_outline,
        };
        (self.mappings).define(entry.id, self.loader.add_mapping(mapping)?)
    }

    fn add_function(&mut self, entry: schema::Function) -> Result<(), Error> {
        let has_name = !self.strings.bytes(entry.name)?.is_empty();
        let function = Function {
            name: self.text(if has_name {
                entry.name
            } else {
                entry.system_name
            })?,
            system_name: self.text(entry.system_name)?,
            file: self.text(entry.filename)?,
            declaring_file: self.text(entry.declaring_file)?,
            start_line: position(entry.start_line),
        };
        (self.functions).define(entry.id, self.loader.add_function(function)?)
    }

    fn add_code(&mut self, entry: schema::Code) -> Result<(), Error> {
        let steps = entry.offset_steps.iter().zip(&entry.origin_steps);
        let origins = steps.scan((0_u32, 0_u32), |last, (offset, origin)| {
            *last = (
                last.0.saturating_add(*offset),
                last.1.wrapping_add_signed(*origin),
            );
            Some(*last)
        });
        let code = Code {
            name: self.text(entry.name)?,
            instruction_set: InstructionSet::named(&entry.instruction_set),
            mapping: self.mappings.optional(entry.mapping_id)?,
            address: entry.address,
            origins: origins.collect(),
            bytes: entry.bytes,
        };
        self.codes.define(entry.id, self.loader.add_code(code)?)
    }

    fn add_location(
        &mut self,
        entry: schema::Location,
        pruner: Option<&Pruner>,
    ) -> Result<(), Error> {
        let lines = entry.lines.iter().map(|line| {
            let function = self.functions.get(line.function_id)?;
            Ok(Line::new(
                function,
                position(line.line),
                position(line.column),
            ))
        });
        let mut location = Location {
            mapping: self.mappings.optional(entry.mapping_id)?,
            address: entry.address,
            lines: lines.collect::<Result<_, Error>>()?,
            machine: (self.codes.optional(entry.code_id)?).map(|code| (code, entry.code_offset)),
        };
        if let Some((code, offset)) = location.machine
            && offset as usize >= self.loader.profile().code(code).bytes.len()
        {
            let id = entry.id;
            return Err(malformed(format!("location {id} lies outside its code")));
        }
        let fate = pruner.map_or(Fate::Kept, |it| it.prune_lines(&mut location.lines));
        (self.locations).define(entry.id, (self.loader.add_location(location)?, fate))
    }

    /// `path` is scratch space.
    fn add_sample(
        &mut self,
        entry: &schema::Sample,
        path: &mut Vec<LocationId>,
    ) -> Result<(), Error> {
        let (values, types) = (
            entry.values.len(),
            self.loader.profile().sample_types().len(),
        );
        if values != types {
            return Err(malformed(format!(
                "a sample has {values} values for {types} sample types"
            )));
        }
        path.clear();
        let stack = entry.location_ids.iter().rev();
        prune_stack(stack.map(|id| self.locations.get(*id)), path)?;
        if path.is_empty() {
            if self.no_stack.is_none() {
                self.no_stack = Some(self.loader.add_named_location("[no stack]", None)?);
            }
            path.extend(self.no_stack);
        }
        let labels = self.labels(&entry.labels)?;
        if !entry.history.is_empty() {
            // The history is held twice for a while.
            (self.loader).make_room(64 + 4 * path.len() + 24 * entry.history.len())?;
            (self.with_history).push((path.clone(), labels, entry.history.clone()));
        }
        self.loader.add_sample(path, labels, &entry.values)
    }

    fn labels(&mut self, entries: &[schema::Label]) -> Result<LabelsId, Error> {
        if entries.is_empty() {
            return Ok(LabelsId::NONE);
        }
        if let Some(known) = self.label_sets.get(entries) {
            return Ok(*known);
        }
        LABELS.check(entries.len())?;
        let labels = entries.iter().map(|entry| {
            let value = if entry.number != 0 || entry.unit != 0 {
                LabelValue::Number(entry.number, self.text(entry.unit)?)
            } else {
                LabelValue::Text(self.text(entry.text)?)
            };
            Ok(Label::new(self.text(entry.key)?, value))
        });
        let labels = labels.collect::<Result<_, Error>>()?;
        let id = self.loader.add_labels(labels)?;
        self.label_sets.insert(entries.to_vec(), id);
        Ok(id)
    }

    /// One long string can be named any number of times, so each copy counts.
    fn text(&mut self, index: i64) -> Result<String, Error> {
        let text = self.strings.get(index)?;
        self.loader.make_room(text.len()).map(|()| text)
    }
}

/// A line or column. Some tools write -1 for an unknown one.
fn position(number: i64) -> u32 {
    number.try_into().unwrap_or(0)
}

fn malformed(reason: String) -> Error {
    Error::Malformed(format!("it is not a valid pprof file: {reason}"))
}

/// The handles that a file's ids stand for.
struct Ids<T> {
    kind: &'static str,
    /// Those of the ids 1, 2, 3 and so on, which is how most files count.
    counted: Vec<T>,
    others: HashMap<u64, T, RandomState>,
}

impl<T: Copy> Ids<T> {
    fn new(kind: &'static str) -> Self {
        Self {
            kind,
            counted: Vec::new(),
            others: HashMap::default(),
        }
    }

    fn define(&mut self, id: u64, handle: T) -> Result<(), Error> {
        if self.find(id).is_some() {
            return Err(malformed(format!("{} {id} is defined twice", self.kind)));
        }
        if id == self.counted.len() as u64 + 1 {
            self.counted.push(handle);
        } else {
            self.others.insert(id, handle);
        }
        Ok(())
    }

    #[inline]
    fn find(&self, id: u64) -> Option<T> {
        let position = usize::try_from(id.wrapping_sub(1)).unwrap_or(usize::MAX);
        (self.counted.get(position).or_else(|| self.others.get(&id))).copied()
    }

    #[inline]
    fn get(&self, id: u64) -> Result<T, Error> {
        (self.find(id))
            .ok_or_else(|| malformed(format!("{} {id} is used but not defined", self.kind)))
    }

    /// The id 0 is none.
    fn optional(&self, id: u64) -> Result<Option<T>, Error> {
        (id != 0).then(|| self.get(id)).transpose()
    }
}

#[derive(Clone, Copy)]
struct Strings<'a>(&'a [&'a [u8]]);

impl<'a> Strings<'a> {
    fn bytes(self, index: i64) -> Result<&'a [u8], Error> {
        let bytes = usize::try_from(index).ok().and_then(|at| self.0.get(at));
        (bytes.copied()).ok_or_else(|| malformed(format!("string {index} does not exist")))
    }

    fn get(self, index: i64) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.bytes(index)?).into_owned())
    }

    fn value_type(self, ty: &schema::ValueType) -> Result<ValueType, Error> {
        Ok(ValueType::new(self.get(ty.name)?, self.get(ty.unit)?))
    }
}
