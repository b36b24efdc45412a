//! Labels that differ from one call of a guest to the next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use wasmheat_profile::{Label, LabelValue, LabelsId, Profile};

use crate::heap::SIZE_LABEL;
use crate::sync::lock;

const MAX_SETS: usize = 10_000;

type Pairs = BTreeMap<String, String>;

/// One of a profiler's [`LabelSets`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LabelSet(pub u32);

#[derive(Default)]
pub(crate) struct LabelSets(Mutex<IndexSet<Pairs, RandomState>>);

impl LabelSets {
    /// The set that has `pairs` on top of those of `base`.
    pub fn intern(&self, base: Option<LabelSet>, pairs: &[(&str, &str)]) -> LabelSet {
        let mut all = self.pairs(base);
        let named = pairs.iter().filter(|(key, _)| !key.is_empty());
        all.extend(named.map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
        let mut sets = lock(&self.0);
        if sets.len() >= MAX_SETS && !sets.contains(&all) {
            all = Pairs::from([("labels".to_owned(), "other".to_owned())]);
        }
        LabelSet(sets.insert_full(all).0 as u32)
    }

    fn pairs(&self, set: Option<LabelSet>) -> Pairs {
        set.map_or_else(Pairs::new, |set| lock(&self.0)[set.0 as usize].clone())
    }
}

/// Adds the labels of samples to one profile.
pub(crate) struct Labeller<'a> {
    fixed: &'a Pairs,
    sets: &'a LabelSets,
    added: HashMap<(Option<LabelSet>, Option<u64>), LabelsId, RandomState>,
}

impl<'a> Labeller<'a> {
    pub fn new(fixed: &'a Pairs, sets: &'a LabelSets) -> Self {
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
