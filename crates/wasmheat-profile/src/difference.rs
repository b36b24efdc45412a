//! What has changed between two profiles.

use crate::{Error, Profile};

impl Profile {
    /// What has changed since an `earlier` snapshot of the same recording. What has shrunk, such as
    /// the bytes in use, is negative.
    ///
    /// `earlier` may have more sample types, as a heap recording drops those that it finds doubtful.
    pub fn since(&self, earlier: &Self) -> Result<Self, Error> {
        let position = |ty| earlier.sample_types().iter().position(|other| other == ty);
        let shared: Option<Vec<_>> = self.sample_types().iter().map(position).collect();
        // With a type missing, merging them gives the error.
        let columns = (shared.filter(|_| self.sample_types() != earlier.sample_types()))
            .unwrap_or_else(|| (0..earlier.sample_types().len()).collect());
        let earlier_types = columns.iter().map(|it| earlier.sample_types()[*it].clone());
        let negate = |values: &[i64], negated: &mut [i64]| {
            for (column, negated) in columns.iter().zip(negated) {
                *negated = values[*column].saturating_neg();
            }
        };
        let mut sum = self.clone();
        sum.merge(&earlier.with_values(earlier_types.collect(), negate))?;
        let types = self.sample_types().to_vec();
        let mut change = sum.with_values(types, |values, kept| kept.copy_from_slice(values));
        change.notes.clone_from(&self.notes);
        change.start_time = (earlier.start_time).and_then(|at| at.checked_add(earlier.duration));
        change.duration = self.duration.saturating_sub(earlier.duration);
        Ok(change)
    }
}
