//! Adding profiles up.

use std::collections::{HashMap, HashSet};

use crate::{Code, Error, Function, FunctionId, Line, Location, Profile, ValueType};

impl Profile {
    /// Adds the samples of `other`, which must have the same sample types, in any order.
    ///
    /// Durations add up, and the earlier start is kept. The sum has no timeline and no history.
    /// On an error nothing has changed.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        let columns = self.columns_in(other)?;
        for (ours, theirs) in columns.iter().enumerate() {
            let size = |profile: &Self, column: usize| {
                profile
                    .samples()
                    .map(|sample| u128::from(sample.values[column].unsigned_abs()))
                    .sum::<u128>()
            };
            if size(self, ours) + size(other, *theirs) > i64::MAX as u128 {
                return Err(Error::Overflow(self.sample_types()[ours].to_string()));
            }
        }

        let mappings: Vec<_> = other
            .mappings()
            .map(|(_, mapping)| self.add_mapping(mapping.clone()))
            .collect();
        let functions = self.add_functions_of(other);
        let codes = other.codes().map(|(_, code)| {
            self.add_code(Code {
                mapping: code.mapping.map(|mapping| mappings[mapping.index()]),
                ..code.clone()
            })
        });
        let codes: Vec<_> = codes.collect();
        let locations = other.locations().map(|(_, location)| {
            let lines = location.lines.iter().map(|line| Line {
                function: functions[line.function.index()],
                ..*line
            });
            let mapping = location.mapping.map(|mapping| mappings[mapping.index()]);
            self.add_location(Location {
                machine: (location.machine).map(|(code, offset)| (codes[code.index()], offset)),
                ..Location::new(mapping, location.address, lines.collect())
            })
        });
        let locations: Vec<_> = locations.collect();
        let mut stacks = Vec::with_capacity(other.stacks().len());
        for (_, stack) in other.stacks() {
            let caller = stack.caller.map(|caller| stacks[caller.index()]);
            stacks.push(self.add_stack(caller, locations[stack.location.index()]));
        }
        let (mut label_sets, mut values) = (HashMap::new(), Vec::new());
        for sample in other.samples() {
            let labels = (label_sets.entry(sample.labels))
                .or_insert_with(|| self.add_labels(other.labels(sample.labels).to_vec()));
            values.clear();
            values.extend(columns.iter().map(|column| sample.values[*column]));
            self.add_sample(stacks[sample.stack.index()], *labels, &values);
        }

        self.timeline = None;
        self.history.clear();
        self.start_time = self.start_time.into_iter().chain(other.start_time).min();
        self.duration = self.duration.saturating_add(other.duration);
        // Values are already scaled, so profiles of different periods add up, but then have none.
        if self.period != other.period {
            self.period = None;
        }
        let known: HashSet<_> = self.notes.iter().cloned().collect();
        self.notes.extend(
            other
                .notes
                .iter()
                .filter(|note| !known.contains(*note))
                .cloned(),
        );
        Ok(())
    }

    /// Profiles of the first release have no declaring files, and their functions must still be
    /// one with those of later profiles.
    fn add_functions_of(&mut self, other: &Self) -> Vec<FunctionId> {
        let has_files = |profile: &Self| {
            profile
                .functions()
                .any(|it| !it.1.declaring_file.is_empty())
        };
        let without_file = |function: &Function| Function {
            declaring_file: String::new(),
            ..function.clone()
        };
        let mut known = HashMap::new();
        if has_files(self) != has_files(other) {
            known.extend(self.functions().map(|(id, it)| (without_file(it), id)));
        }
        let functions = other.functions().map(|(_, function)| {
            let found = (!known.is_empty()).then(|| known.get(&without_file(function)));
            (found.flatten().copied()).unwrap_or_else(|| self.add_function(function.clone()))
        });
        functions.collect()
    }

    /// Where each of our sample types is in `other`.
    fn columns_in(&self, other: &Self) -> Result<Vec<usize>, Error> {
        let mut unmatched: Vec<_> = other.sample_types().iter().map(Some).collect();
        let columns = self.sample_types().iter().map(|ty| {
            let column = unmatched.iter().position(|theirs| *theirs == Some(ty))?;
            unmatched[column] = None;
            Some(column)
        });
        let list =
            |types: &[ValueType]| Vec::from_iter(types.iter().map(ToString::to_string)).join(", ");
        (columns.collect::<Option<Vec<_>>>())
            .filter(|columns| columns.len() == other.sample_types().len())
            .ok_or_else(|| Error::DifferentSampleTypes {
                expected: list(self.sample_types()),
                found: list(other.sample_types()),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LabelsId;

    #[test]
    fn a_function_is_the_same_with_and_without_its_declaring_file() {
        let [old, new] = ["", "app.c"].map(|declaring_file| {
            let mut profile = Profile::new(vec![ValueType::new("calls", "count")]);
            let mut function = Function::new("main");
            (function.file, function.declaring_file) = ("app.c".into(), declaring_file.into());
            let line = Line::new(profile.add_function(function), 3, 0);
            let location = profile.add_location(Location::new(None, 0, vec![line]));
            let stack = profile.add_stack(None, location);
            profile.add_sample(stack, LabelsId::NONE, &[1]);
            profile
        });
        for (first, second) in [(&old, &new), (&new, &old)] {
            let mut sum = first.clone();
            sum.merge(second).unwrap();
            assert_eq!((sum.functions().len(), sum.total(0)), (1, 2));
        }
    }
}
