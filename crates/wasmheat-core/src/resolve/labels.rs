//! The labels of samples.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_profile::internal::SIZE_LABEL;
use wasmheat_profile::{Label, LabelValue, LabelsId, Profile};

use crate::raw::{LabelSet, LabelSets, Labels};

/// Adds the labels of samples to one profile.
pub(super) struct Labeller<'a> {
    fixed: &'a Labels,
    sets: &'a LabelSets,
    added: HashMap<(Option<LabelSet>, Option<u64>), LabelsId, RandomState>,
}

impl<'a> Labeller<'a> {
    pub fn new(fixed: &'a Labels, sets: &'a LabelSets) -> Self {
        Self {
            fixed,
            sets,
            added: HashMap::default(),
        }
    }

    /// `size_limit` is that of a sample of allocations.
    pub fn add(
        &mut self,
        profile: &mut Profile,
        set: Option<LabelSet>,
        size_limit: Option<u64>,
    ) -> LabelsId {
        *self.added.entry((set, size_limit)).or_insert_with(|| {
            let mut pairs = self.fixed.clone();
            pairs.extend(self.sets.pairs(set));
            let texts = pairs
                .into_iter()
                .map(|(key, value)| Label::new(key, LabelValue::Text(value)));
            let size = size_limit.map(|limit| LabelValue::Number(limit as i64, "bytes".to_owned()));
            profile.add_labels(
                texts
                    .chain(size.map(|size| Label::new(SIZE_LABEL, size)))
                    .collect(),
            )
        })
    }
}
