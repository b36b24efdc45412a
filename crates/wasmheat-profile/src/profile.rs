//! The model: a tree of stacks, the samples on it, and the tables that name its frames.

use std::hash::Hash;
use std::time::{Duration, SystemTime};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::pairs::Pairs;
use crate::{
    Code, CodeId, Function, FunctionId, Label, LabelsId, Line, Location, LocationId, Mapping,
    MappingId, Sample, Slice, Stack, StackId, Timeline, ValueType,
};

type Table<T> = IndexSet<T, RandomState>;

/// Samples, with the tables that describe their stacks.
///
/// Adding what a table already holds returns the existing handle. A handle is only good for the
/// profile that gave it out; looking up another's may panic.
#[derive(Clone, Debug)]
pub struct Profile {
    /// When the recording began.
    pub start_time: Option<SystemTime>,
    /// How long the recording lasted.
    pub duration: Duration,
    /// What lies between two samples, and how much of it.
    pub period: Option<(ValueType, i64)>,
    /// What a reader should know, such as what was lost, cut or unknown. One sentence each.
    pub notes: Vec<String>,
    /// When the samples were taken, if the recording was asked to keep that.
    pub timeline: Option<Timeline>,
    /// What was sampled in each stretch of time, in order. Empty unless the recording was asked to
    /// keep that. Unlike a timeline it has a bounded size, and is stored.
    pub history: Vec<Slice>,
    sample_types: Vec<ValueType>,
    default_sample_type: usize,
    mappings: Table<Mapping>,
    functions: Table<Function>,
    codes: Table<Code>,
    locations: Table<Location>,
    /// A tree of locations.
    stacks: Pairs,
    label_sets: Table<Vec<Label>>,
    /// Each is a stack and a set of labels.
    samples: Pairs,
    values: Vec<i64>,
}

impl Profile {
    /// An empty profile. Views show the last of `sample_types` unless told otherwise.
    ///
    /// # Panics
    ///
    /// If `sample_types` is empty.
    pub fn new(sample_types: Vec<ValueType>) -> Self {
        assert!(!sample_types.is_empty(), "a profile needs a sample type");
        Self {
            start_time: None,
            duration: Duration::ZERO,
            period: None,
            notes: Vec::new(),
            timeline: None,
            history: Vec::new(),
            default_sample_type: sample_types.len() - 1,
            sample_types,
            mappings: Table::default(),
            functions: Table::default(),
            codes: Table::default(),
            locations: Table::default(),
            stacks: Pairs::default(),
            label_sets: Table::from_iter([Vec::new()]),
            samples: Pairs::default(),
            values: Vec::new(),
        }
    }

    /// What each of a sample's values counts.
    pub fn sample_types(&self) -> &[ValueType] {
        &self.sample_types
    }

    /// The position of the sample type called `name`.
    pub fn sample_type(&self, name: &str) -> Option<usize> {
        self.sample_types.iter().position(|ty| ty.name == name)
    }

    /// The position of the sample type that views show first.
    pub fn default_sample_type(&self) -> usize {
        self.default_sample_type
    }

    /// Chooses the sample type that views show first.
    ///
    /// # Panics
    ///
    /// If there is no sample type at that position.
    pub fn set_default_sample_type(&mut self, position: usize) {
        assert!(position < self.sample_types.len(), "no such sample type");
        self.default_sample_type = position;
    }

    /// Adds a mapping.
    pub fn add_mapping(&mut self, mapping: Mapping) -> MappingId {
        MappingId(intern(&mut self.mappings, mapping))
    }

    /// Adds a function.
    pub fn add_function(&mut self, function: Function) -> FunctionId {
        FunctionId(intern(&mut self.functions, function))
    }

    /// Adds the compiled code of a function.
    pub fn add_code(&mut self, code: Code) -> CodeId {
        CodeId(intern(&mut self.codes, code))
    }

    /// Adds a location. One without lines gets a function named for its address.
    pub fn add_location(&mut self, mut location: Location) -> LocationId {
        if location.lines.is_empty() {
            let function = self.add_function(Function::new(format!("{:#x}", location.address)));
            location.lines.push(Line::new(function, 0, 0));
        }
        LocationId(intern(&mut self.locations, location))
    }

    /// Adds a location that has a name and nothing else.
    pub fn add_named_location(&mut self, name: &str) -> LocationId {
        let function = self.add_function(Function::new(name));
        self.add_location(Location::new(None, 0, vec![Line::new(function, 0, 0)]))
    }

    /// Adds the stack in which `caller` has called `location`.
    #[inline]
    pub fn add_stack(&mut self, caller: Option<StackId>, location: LocationId) -> StackId {
        StackId((self.stacks).intern_child(caller.map(|caller| caller.0), location.0))
    }

    /// Adds a set of labels. Their order does not matter.
    pub fn add_labels(&mut self, mut labels: Vec<Label>) -> LabelsId {
        labels.sort();
        LabelsId(intern(&mut self.label_sets, labels))
    }

    /// Adds `values` to the sample of this stack and labels. Sums stop at the limits of `i64`.
    ///
    /// # Panics
    ///
    /// Unless there is one value for each sample type.
    #[inline]
    pub fn add_sample(&mut self, stack: StackId, labels: LabelsId, values: &[i64]) {
        assert_eq!(values.len(), self.sample_types.len());
        let known = self.samples.len();
        let position = self.samples.intern(stack.0, labels.0) as usize;
        if position == known {
            self.values.extend_from_slice(values);
            return;
        }
        let sums = &mut self.values[position * values.len()..];
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
    }

    /// Looks up a mapping.
    pub fn mapping(&self, id: MappingId) -> &Mapping {
        &self.mappings[id.index()]
    }

    /// Looks up a function.
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    /// Looks up compiled code.
    pub fn code(&self, id: CodeId) -> &Code {
        &self.codes[id.index()]
    }

    /// Looks up a location. It has at least one line.
    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()]
    }

    /// Looks up a stack.
    #[inline]
    pub fn stack(&self, id: StackId) -> Stack {
        let (caller, location) = self.stacks.child(id.index());
        Stack {
            caller: caller.map(StackId),
            location: LocationId(location),
        }
    }

    /// Looks up a set of labels.
    pub fn labels(&self, id: LabelsId) -> &[Label] {
        &self.label_sets[id.index()]
    }

    /// Every mapping.
    pub fn mappings(&self) -> impl ExactSizeIterator<Item = (MappingId, &Mapping)> {
        numbered(&self.mappings, MappingId)
    }

    /// Every function.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = (FunctionId, &Function)> {
        numbered(&self.functions, FunctionId)
    }

    /// All compiled code.
    pub fn codes(&self) -> impl ExactSizeIterator<Item = (CodeId, &Code)> {
        numbered(&self.codes, CodeId)
    }

    /// Every location.
    pub fn locations(&self) -> impl ExactSizeIterator<Item = (LocationId, &Location)> {
        numbered(&self.locations, LocationId)
    }

    /// Every stack, callers before their callees.
    #[inline]
    pub fn stacks(&self) -> impl ExactSizeIterator<Item = (StackId, Stack)> {
        let ids = (0..self.stacks.len() as u32).map(StackId);
        ids.map(|id| (id, self.stack(id)))
    }

    /// Every sample.
    #[inline]
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> {
        let columns = self.sample_types.len();
        (0..self.samples.len()).map(move |position| {
            let (stack, labels) = self.samples.get(position);
            Sample {
                stack: StackId(stack),
                labels: LabelsId(labels),
                values: &self.values[position * columns..][..columns],
            }
        })
    }

    /// The locations of a stack, innermost first.
    pub fn stack_locations(&self, stack: StackId) -> impl Iterator<Item = LocationId> + '_ {
        std::iter::successors(Some(self.stack(stack)), |stack| {
            stack.caller.map(|caller| self.stack(caller))
        })
        .map(|stack| stack.location)
    }

    /// The function names of a stack, outermost first, inlined ones included.
    pub fn stack_names(&self, stack: StackId) -> Vec<&str> {
        let mut names: Vec<&str> = self
            .stack_locations(stack)
            .flat_map(|location| &self.location(location).lines)
            .map(|line| self.function(line.function).name.as_str())
            .collect();
        names.reverse();
        names
    }

    /// The sum of the sample type at this position over all samples. It stops at the limits of
    /// `i64`, which no profile reaches that has been read or merged.
    pub fn total(&self, sample_type: usize) -> i64 {
        let values = self.samples().map(|sample| sample.values[sample_type]);
        values.fold(0, i64::saturating_add)
    }

    /// What to call the profile: the name of its first file.
    pub fn title(&self) -> &str {
        let mut paths = self.mappings.iter().map(|mapping| mapping.path.as_str());
        let path = paths.find(|path| !path.is_empty() && !path.starts_with('['));
        (path.and_then(|path| path.rsplit(['/', '\\']).next())).unwrap_or("profile")
    }

    /// The same stacks with other sample types. `convert` fills in a sample's new values from its
    /// old ones, and they start as 0. Samples that come to nothing are left out, and so are the
    /// timeline and the history.
    ///
    /// # Panics
    ///
    /// If `sample_types` is empty.
    #[must_use]
    pub fn with_values(
        &self,
        sample_types: Vec<ValueType>,
        mut convert: impl FnMut(&[i64], &mut [i64]),
    ) -> Self {
        let mut row = vec![0; sample_types.len()];
        let empty = Self::new(sample_types);
        let default = &self.sample_types[self.default_sample_type].name;
        let mut converted = Self {
            default_sample_type: empty
                .sample_type(default)
                .unwrap_or(empty.default_sample_type),
            sample_types: empty.sample_types,
            samples: empty.samples,
            values: empty.values,
            timeline: None,
            history: Vec::new(),
            ..self.clone()
        };
        for sample in self.samples() {
            row.fill(0);
            convert(sample.values, &mut row);
            if row.iter().any(|value| *value != 0) {
                converted.add_sample(sample.stack, sample.labels, &row);
            }
        }
        converted
    }

    /// Everything but the samples and the tables of their frames. Mappings and sets of labels keep
    /// their handles, and the timeline and the history are yet to be filled in.
    #[doc(hidden)]
    #[must_use]
    pub fn emptied(&self) -> Self {
        Self {
            start_time: self.start_time,
            duration: self.duration,
            period: self.period.clone(),
            notes: self.notes.clone(),
            history: self.history.iter().map(Slice::emptied).collect(),
            default_sample_type: self.default_sample_type,
            mappings: self.mappings.clone(),
            label_sets: self.label_sets.clone(),
            ..Self::new(self.sample_types.clone())
        }
    }

    /// Returns false, and changes nothing, if the profile has such a mapping already.
    #[doc(hidden)]
    pub fn replace_mapping(&mut self, id: MappingId, mapping: Mapping) -> bool {
        self.mappings.replace_index(id.index(), mapping).is_ok()
    }

    /// Gives these labels to the samples that have none.
    #[doc(hidden)]
    pub fn label_all(&mut self, labels: &[Label]) {
        let (samples, labels) = (
            std::mem::take(&mut self.samples),
            self.add_labels(labels.to_vec()),
        );
        let values = std::mem::take(&mut self.values);
        for (position, values) in values.chunks_exact(self.sample_types.len()).enumerate() {
            let (stack, own) = samples.get(position);
            let own = Some(LabelsId(own)).filter(|own| *own != LabelsId::NONE);
            self.add_sample(StackId(stack), own.unwrap_or(labels), values);
        }
    }

    /// Drops every other sample. The tables and the timeline stay as they are.
    pub(crate) fn retain_samples(&mut self, is_kept: impl Fn(StackId, LabelsId) -> bool) {
        let samples = std::mem::take(&mut self.samples);
        let values = std::mem::take(&mut self.values);
        for (position, values) in values.chunks_exact(self.sample_types.len()).enumerate() {
            let (stack, labels) = samples.get(position);
            if is_kept(StackId(stack), LabelsId(labels)) {
                self.add_sample(StackId(stack), LabelsId(labels), values);
            }
        }
        for slice in &mut self.history {
            slice.retain(|sample| is_kept(sample.stack, sample.labels));
        }
    }

    /// Every set of labels.
    pub(crate) fn label_sets(&self) -> impl Iterator<Item = &[Label]> {
        self.label_sets.iter().map(Vec::as_slice)
    }

    /// Where the sample of this stack and labels is among [`samples`](Self::samples).
    #[doc(hidden)]
    pub fn sample_position(&self, stack: StackId, labels: LabelsId) -> Option<usize> {
        Some(self.samples.find(stack.0, labels.0)? as usize)
    }
}

fn intern<T: Hash + Eq>(table: &mut Table<T>, entry: T) -> u32 {
    u32::try_from(table.insert_full(entry).0).expect("memory ends before 2^32 entries")
}

fn numbered<Entry, Id>(
    table: impl IntoIterator<Item = Entry, IntoIter: ExactSizeIterator>,
    handle: fn(u32) -> Id,
) -> impl ExactSizeIterator<Item = (Id, Entry)> {
    let entries = table.into_iter().enumerate();
    entries.map(move |(index, entry)| (handle(index as u32), entry))
}
