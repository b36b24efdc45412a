//! Labels that differ from one call of a guest to the next.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::sync::lock;

const MAX_SETS: usize = 10_000;
/// The one label of all sets beyond those.
const OVERFLOW: [&str; 2] = ["labels", "other"];

/// Keys and their values.
pub type Labels = BTreeMap<String, String>;

/// One of a profiler's [`LabelSets`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelSet(pub(super) u32);

impl LabelSet {
    /// Tells it from its profiler's others.
    pub fn number(self) -> u32 {
        self.0
    }

    pub(crate) fn of_number(number: u32) -> Self {
        Self(number)
    }
}

/// Holds a [`LabelSet`] or none, for a signal handler to read.
#[derive(Default)]
pub struct LabelCell(AtomicU32);

impl LabelCell {
    /// What was set last.
    #[inline]
    pub fn get(&self) -> Option<LabelSet> {
        self.0.load(Relaxed).checked_sub(1).map(LabelSet)
    }

    /// Replaces what it holds.
    pub fn set(&self, labels: Option<LabelSet>) {
        self.0.store(labels.map_or(0, |set| set.0 + 1), Relaxed);
    }
}

/// Numbers the distinct sets of labels, so that a stack's root frame can stand for one.
#[derive(Default)]
pub struct LabelSets(Mutex<IndexSet<Labels, RandomState>>);

impl LabelSets {
    /// The set that has `pairs` on top of those of `base`.
    pub fn intern(&self, base: Option<LabelSet>, pairs: &[(&str, &str)]) -> LabelSet {
        let mut all = self.pairs(base);
        let named = pairs.iter().filter(|(key, _)| !key.is_empty());
        all.extend(named.map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
        let mut sets = lock(&self.0);
        if sets.len() >= MAX_SETS && !sets.contains(&all) {
            all = Labels::from([(OVERFLOW[0].to_owned(), OVERFLOW[1].to_owned())]);
        }
        LabelSet(sets.insert_full(all).0 as u32)
    }

    /// What a profile must say if it has samples with `set`.
    pub(crate) fn note(set: LabelSet) -> Option<String> {
        let [key, value] = OVERFLOW;
        (set.0 as usize == MAX_SETS).then(|| {
            format!(
                "some samples have {key}={value} in place of their labels, as a profiler keeps \
                 {MAX_SETS} sets of labels in its life; leave out labels that differ for each call"
            )
        })
    }

    pub(crate) fn pairs(&self, set: Option<LabelSet>) -> Labels {
        set.map_or_else(Labels::new, |set| lock(&self.0)[set.0 as usize].clone())
    }
}
