use crate::{Error, Profile};

impl Profile {
    /// What has changed since an `earlier` snapshot of the same recording. What has shrunk, such as
    /// the bytes in use, is negative.
    pub fn since(&self, earlier: &Self) -> Result<Self, Error> {
        let negate = |values: &[i64], negated: &mut [i64]| {
            for (value, negated) in values.iter().zip(negated) {
                *negated = value.saturating_neg();
            }
        };
        let mut sum = self.clone();
        sum.merge(&earlier.with_values(earlier.sample_types().to_vec(), negate))?;
        let types = self.sample_types().to_vec();
        let mut change = sum.with_values(types, |values, kept| kept.copy_from_slice(values));
        change.notes.clone_from(&self.notes);
        change.start_time = (earlier.start_time).and_then(|at| at.checked_add(earlier.duration));
        change.duration = self.duration.saturating_sub(earlier.duration);
        Ok(change)
    }
}
