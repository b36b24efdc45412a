//! Building a profile from untrusted input, within the limits. Every reader does so through here.

mod batch;
mod budget;

use self::batch::{Batch, Visitor};
use self::budget::Budget;
use crate::limits::{DEPTH, FIELD_BYTES, MAPPINGS, SAMPLES, STACK_BYTES};
use crate::{
    Code, CodeId, Error, Function, FunctionId, Label, LabelsId, Line, Location, LocationId,
    Mapping, MappingId, Profile, StackId,
};

pub(crate) struct Loader {
    tables: Tables,
    batch: Batch,
    samples: u64,
    /// For each sample type, the sum of its values without their signs. If that fits, all sums do.
    sizes: Vec<i64>,
}

struct Tables {
    profile: Profile,
    budget: Budget,
    /// For each location, how many frames it has, and the bytes of their names.
    weights: Vec<(usize, u64)>,
}

impl Loader {
    /// `profile` has nothing in its tables yet.
    pub fn new(profile: Profile) -> Self {
        let columns = profile.sample_types().len();
        Self {
            tables: Tables {
                profile,
                budget: Budget::new(columns),
                weights: Vec::new(),
            },
            batch: Batch::default(),
            samples: 0,
            sizes: vec![0; columns],
        }
    }

    /// Samples may still be missing from it.
    pub fn profile(&self) -> &Profile {
        &self.tables.profile
    }

    /// To be called before so much text or code is copied.
    pub fn make_room(&mut self, bytes: usize) -> Result<(), Error> {
        self.tables.budget.add_text(bytes)
    }

    pub fn add_mapping(&mut self, mapping: Mapping) -> Result<MappingId, Error> {
        self.tables.budget.add_entries(1)?;
        let id = self.tables.profile.add_mapping(mapping);
        MAPPINGS.check(id.index() + 1).map(|()| id)
    }

    pub fn add_function(&mut self, function: Function) -> Result<FunctionId, Error> {
        self.tables.budget.add_entries(1)?;
        Ok(self.tables.profile.add_function(function))
    }

    pub fn add_code(&mut self, code: Code) -> Result<CodeId, Error> {
        self.tables.budget.add_entries(1)?;
        Ok(self.tables.profile.add_code(code))
    }

    pub fn add_labels(&mut self, labels: Vec<Label>) -> Result<LabelsId, Error> {
        self.tables.budget.add_entries(labels.len())?;
        Ok(self.tables.profile.add_labels(labels))
    }

    pub fn add_location(&mut self, location: Location) -> Result<LocationId, Error> {
        let Tables {
            profile,
            budget,
            weights,
        } = &mut self.tables;
        budget.add_entries(1 + location.lines.len().max(1))?;
        let id = profile.add_location(location);
        if id.index() == weights.len() {
            let lines = &profile.location(id).lines;
            let functions = lines.iter().map(|line| profile.function(line.function));
            let (names, files) = functions.fold((0, 0), |(names, files), it| {
                (
                    names + it.name.len() as u64 + 1,
                    files + (it.file.len() + it.declaring_file.len()) as u64,
                )
            });
            budget.add_line_text(names + files)?;
            weights.push((lines.len(), names));
        }
        Ok(id)
    }

    /// Adds a location that has a name, and perhaps a place in some code.
    pub fn add_named_location(
        &mut self,
        name: &str,
        machine: Option<(CodeId, u32)>,
    ) -> Result<LocationId, Error> {
        FIELD_BYTES.check(name.len())?;
        self.make_room(name.len())?;
        let line = Line::new(self.add_function(Function::new(name))?, 0, 0);
        self.add_location(Location {
            machine,
            ..Location::new(None, 0, vec![line])
        })
    }

    /// There must be a location, the outermost first, and a value for each sample type.
    #[inline]
    pub fn add_sample(
        &mut self,
        locations: &[LocationId],
        labels: LabelsId,
        values: &[i64],
    ) -> Result<(), Error> {
        self.samples += 1;
        SAMPLES.check(self.samples)?;
        DEPTH.check(locations.len())?;
        for (column, (size, value)) in self.sizes.iter_mut().zip(values).enumerate() {
            *size = size
                .checked_add_unsigned(value.unsigned_abs())
                .ok_or_else(|| {
                    Error::Overflow(self.tables.profile.sample_types()[column].to_string())
                })?;
        }
        self.batch.add(locations, labels, values)?;
        if self.batch.is_full() {
            self.batch.drain(&mut self.tables)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Profile, Error> {
        self.batch.drain(&mut self.tables)?;
        Ok(self.tables.profile)
    }
}

impl Visitor for Tables {
    /// With the bytes of its names.
    type Stack = (Option<StackId>, u64);

    #[inline]
    fn frame(&mut self, caller: Self::Stack, location: LocationId) -> Result<Self::Stack, Error> {
        let (frames, bytes) = self.weights[location.index()];
        STACK_BYTES.check(caller.1 + bytes)?;
        let known = self.profile.stacks().len();
        let stack = self.profile.add_stack(caller.0, location);
        if stack.index() == known {
            self.budget.add_frames(frames)?;
        }
        Ok((Some(stack), caller.1 + bytes))
    }

    #[inline]
    fn sample(
        &mut self,
        stack: Self::Stack,
        labels: LabelsId,
        values: &[i64],
    ) -> Result<(), Error> {
        let known = self.profile.samples().len();
        let stack = stack.0.expect("each sample has a location");
        self.profile.add_sample(stack, labels, values);
        self.budget
            .add_samples(self.profile.samples().len() - known)
    }
}
