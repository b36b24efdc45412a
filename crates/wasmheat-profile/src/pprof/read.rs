use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use foldhash::fast::RandomState;
use prost::Message;

use super::fields::fields;
use super::{FORMAT_VERSION, VERSION_COMMENT, schema};
use crate::batch::Batch;
use crate::{
    Code, CodeId, Error, Function, InstructionSet, Label, LabelValue, LabelsId, Line, Location,
    LocationId, Mapping, MappingId, Profile, ValueType,
};

pub(crate) fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let damaged = |offset: usize, cause: &dyn std::fmt::Display| {
        Error::Malformed(format!(
            "it is not a whole pprof file: at offset {offset}: {cause}"
        ))
    };
    // Samples come before the tables that they refer to, and are decoded afterwards, one by one.
    let mut file = schema::Profile::default();
    let mut samples = Vec::new();
    for field in fields(bytes) {
        let field = field.map_err(|offset| damaged(offset, &"the field is cut off or damaged"))?;
        match field.content.filter(|_| field.tag == schema::SAMPLES) {
            Some(content) => samples.push((field.offset, content)),
            None => (file.merge(field.bytes)).map_err(|cause| damaged(field.offset, &cause))?,
        }
    }
    let strings = Strings(&file.strings);
    let mut profile = header(&file, strings)?;
    let locations = locations(&file, strings, &mut profile)?;

    let (mut path, mut batch) = (Vec::new(), Batch::default());
    let mut sample = schema::Sample::default();
    for (offset, content) in samples {
        sample.clear();
        (sample.merge(content)).map_err(|cause| damaged(offset, &cause))?;
        let labels = look_up(&sample, strings, &locations, &mut path, &mut profile)
            .map_err(|cause| Error::Malformed(format!("{cause}, at offset {offset}")))?;
        batch.add(path.iter().copied(), labels, &sample.values, &mut profile);
    }
    batch.flush(&mut profile);
    Ok(profile)
}

/// Puts the sample's locations into `path`, outermost first, and gives its labels.
fn look_up(
    sample: &schema::Sample,
    strings: Strings<'_>,
    locations: &Ids<LocationId>,
    path: &mut Vec<LocationId>,
    profile: &mut Profile,
) -> Result<LabelsId, Error> {
    if sample.values.len() != profile.sample_types().len() {
        return Err(malformed(format!(
            "a sample has {} values for {} sample types",
            sample.values.len(),
            profile.sample_types().len()
        )));
    }
    path.clear();
    for id in sample.location_ids.iter().rev() {
        path.push(locations.get(*id)?);
    }
    if path.is_empty() {
        path.push(profile.add_named_location("[no stack]"));
    }
    let labels = sample.labels.iter().map(|label| strings.label(label));
    Ok(match labels.len() {
        0 => LabelsId::NONE,
        _ => profile.add_labels(labels.collect::<Result<_, _>>()?),
    })
}

fn header(file: &schema::Profile, strings: Strings<'_>) -> Result<Profile, Error> {
    if file.sample_types.is_empty() {
        return Err(malformed("it has no sample types".to_owned()));
    }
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

fn locations(
    file: &schema::Profile,
    strings: Strings<'_>,
    profile: &mut Profile,
) -> Result<Ids<LocationId>, Error> {
    let mut mappings = Ids::new("mapping");
    for mapping in &file.mappings {
        let handle = profile.add_mapping(Mapping {
            path: strings.get(mapping.filename)?,
            build_id: strings.get(mapping.build_id)?,
            start: mapping.memory_start,
            end: mapping.memory_limit,
            file_offset: mapping.file_offset,
        });
        mappings.define(mapping.id, handle)?;
    }

    let mut functions = Ids::new("function");
    for function in &file.functions {
        let system_name = strings.get(function.system_name)?;
        let name = strings.get(function.name)?;
        let handle = profile.add_function(Function {
            name: if name.is_empty() {
                system_name.clone()
            } else {
                name
            },
            system_name,
            file: strings.get(function.filename)?,
            start_line: position(function.start_line),
        });
        functions.define(function.id, handle)?;
    }

    let codes = codes(file, strings, &mappings, profile)?;
    let mut locations = Ids::new("location");
    for location in &file.locations {
        let mapping = (location.mapping_id != 0).then(|| mappings.get(location.mapping_id));
        let lines = location.lines.iter().map(|line| {
            let function = functions.get(line.function_id)?;
            Ok(Line::new(
                function,
                position(line.line),
                position(line.column),
            ))
        });
        let lines = lines.collect::<Result<_, Error>>()?;
        let code = (location.code_id != 0).then(|| codes.get(location.code_id));
        let machine = code.transpose()?.map(|code| (code, location.code_offset));
        if machine.is_some_and(|(code, at)| at as usize >= profile.code(code).bytes.len()) {
            return Err(malformed(format!(
                "location {} lies outside its code",
                location.id
            )));
        }
        let handle = profile.add_location(Location {
            machine,
            ..Location::new(mapping.transpose()?, location.address, lines)
        });
        locations.define(location.id, handle)?;
    }
    Ok(locations)
}

fn codes(
    file: &schema::Profile,
    strings: Strings<'_>,
    mappings: &Ids<MappingId>,
    profile: &mut Profile,
) -> Result<Ids<CodeId>, Error> {
    let mut codes = Ids::new("code");
    for code in &file.codes {
        let steps = code.offset_steps.iter().zip(&code.origin_steps);
        let origins = steps.scan((0_u32, 0_u32), |last, (offset, origin)| {
            *last = (
                last.0.saturating_add(*offset),
                last.1.wrapping_add_signed(*origin),
            );
            Some(*last)
        });
        let mapping = (code.mapping_id != 0).then(|| mappings.get(code.mapping_id));
        let handle = profile.add_code(Code {
            name: strings.get(code.name)?,
            instruction_set: InstructionSet::named(&code.instruction_set),
            mapping: mapping.transpose()?,
            address: code.address,
            bytes: code.bytes.clone(),
            origins: origins.collect(),
        });
        codes.define(code.id, handle)?;
    }
    Ok(codes)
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
    handles: HashMap<u64, T, RandomState>,
}

impl<T: Copy> Ids<T> {
    fn new(kind: &'static str) -> Self {
        let handles = HashMap::default();
        Self { kind, handles }
    }

    fn define(&mut self, id: u64, handle: T) -> Result<(), Error> {
        match self.handles.insert(id, handle) {
            Some(_) => Err(malformed(format!("{} {id} is defined twice", self.kind))),
            None => Ok(()),
        }
    }

    fn get(&self, id: u64) -> Result<T, Error> {
        let handle = self.handles.get(&id).copied();
        handle.ok_or_else(|| malformed(format!("{} {id} is used but not defined", self.kind)))
    }
}

#[derive(Clone, Copy)]
struct Strings<'a>(&'a [Vec<u8>]);

impl Strings<'_> {
    fn get(self, index: i64) -> Result<String, Error> {
        let bytes = usize::try_from(index).ok().and_then(|at| self.0.get(at));
        let bytes = bytes.ok_or_else(|| malformed(format!("string {index} does not exist")))?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    fn value_type(self, ty: &schema::ValueType) -> Result<ValueType, Error> {
        Ok(ValueType::new(self.get(ty.name)?, self.get(ty.unit)?))
    }

    fn label(self, label: &schema::Label) -> Result<Label, Error> {
        let value = if label.number != 0 || label.unit != 0 {
            LabelValue::Number(label.number, self.get(label.unit)?)
        } else {
            LabelValue::Text(self.get(label.text)?)
        };
        Ok(Label::new(self.get(label.key)?, value))
    }
}
