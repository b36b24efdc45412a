//! The labels of samples.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_profile::internal::{SIZE_LABEL, TYPE_LABEL};
use wasmheat_profile::{Label, LabelValue, LabelsId, Profile};

use crate::raw::{LabelSet, LabelSets, Labels};

/// What the blocks of one sample have in common.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Blocks {
    pub size_limit: Option<u64>,
    /// Only an object of the GC proposal has one.
    pub ty: Option<String>,
}

/// Adds the labels of samples to one profile.
pub(super) struct Labeller<'a> {
    fixed: &'a Labels,
    sets: &'a LabelSets,
    added: HashMap<(Option<LabelSet>, Blocks), LabelsId, RandomState>,
}

impl<'a> Labeller<'a> {
    pub fn new(fixed: &'a Labels, sets: &'a LabelSets) -> Self {
        Self {
            fixed,
            sets,
            added: HashMap::default(),
        }
    }

    /// `blocks` is for a sample of allocations.
    pub fn add(
        &mut self,
        profile: &mut Profile,
        set: Option<LabelSet>,
        blocks: Blocks,
    ) -> LabelsId {
        *self
            .added
            .entry((set, blocks))
            .or_insert_with_key(|(_, blocks)| {
                let note = set.and_then(LabelSets::note);
                let note = note.filter(|it| !profile.notes.contains(it));
                profile.notes.extend(note);
                let mut pairs = self.fixed.clone();
                pairs.extend(self.sets.pairs(set));
                pairs.extend(blocks.ty.clone().map(|name| (TYPE_LABEL.to_owned(), name)));
                let texts = pairs
                    .into_iter()
                    .map(|(key, value)| Label::new(key, LabelValue::Text(value)));
                let size =
                    (blocks.size_limit).map(|it| LabelValue::Number(it as i64, "bytes".to_owned()));
                profile.add_labels(
                    texts
                        .chain(size.map(|size| Label::new(SIZE_LABEL, size)))
                        .collect(),
                )
            })
    }
}
