//! The interner of stacks: it numbers the distinct pairs of a parent and a key.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;

use foldhash::fast::RandomState;

const NONE: u32 = u32::MAX;
const CROWDED: u32 = u32::MAX - 1;
/// A parent with more pairs than this has them hashed.
const MAX_CHAIN: usize = 8;

/// Parents are small numbers, and most have few keys. Their pairs are chained rather than hashed,
/// so that work which follows the tree stays in the processor's cache, however large the tree is.
#[derive(Clone)]
pub struct Pairs<Key = u32> {
    entries: Vec<Entry<Key>>,
    /// By parent: its newest pair, `NONE` or `CROWDED`.
    newest: Vec<u32>,
    crowded: HashMap<(u32, Key), u32, RandomState>,
}

#[derive(Clone, Copy)]
struct Entry<Key> {
    parent: u32,
    key: Key,
    older_sibling: u32,
}

impl<Key> Default for Pairs<Key> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            newest: Vec::new(),
            crowded: HashMap::default(),
        }
    }
}

impl<Key: Copy + Eq + Hash> Pairs<Key> {
    /// The pair's number, if it has one.
    #[inline]
    pub fn find(&self, parent: u32, key: Key) -> Option<u32> {
        match *self.newest.get(parent as usize)? {
            CROWDED => self.crowded.get(&(parent, key)).copied(),
            newest => Some(
                chain(&self.entries, newest)
                    .find(|(_, entry)| entry.key == key)?
                    .0,
            ),
        }
    }

    /// The pair's number. A new one gets the next.
    #[inline]
    pub fn intern(&mut self, parent: u32, key: Key) -> u32 {
        let new = u32::try_from(self.entries.len()).ok();
        let new = (new.filter(|new| *new < CROWDED)).expect("memory ends before 2^32 pairs");
        if self.newest.len() <= parent as usize {
            self.newest.resize(parent as usize + 1, NONE);
        }
        let newest = self.newest[parent as usize];
        if newest == CROWDED {
            let number = *self.crowded.entry((parent, key)).or_insert(new);
            if number != new {
                return number;
            }
        } else {
            let mut length = 0;
            for (number, entry) in chain(&self.entries, newest) {
                if entry.key == key {
                    return number;
                }
                length += 1;
            }
            self.newest[parent as usize] = new;
            if length == MAX_CHAIN {
                let keys = chain(&self.entries, newest).map(|(number, entry)| (entry.key, number));
                let pairs = keys
                    .chain([(key, new)])
                    .map(|(key, at)| ((parent, key), at));
                self.crowded.extend(pairs);
                self.newest[parent as usize] = CROWDED;
            }
        }
        self.entries.push(Entry {
            parent,
            key,
            older_sibling: newest,
        });
        new
    }

    /// For a tree, whose parents are the pairs themselves. `None` is above the roots.
    #[inline]
    pub fn intern_child(&mut self, parent: Option<u32>, key: Key) -> u32 {
        self.intern(parent.map_or(0, |parent| parent + 1), key)
    }

    /// The pair that has this number.
    #[inline]
    pub fn get(&self, number: usize) -> (u32, Key) {
        let Entry { parent, key, .. } = self.entries[number];
        (parent, key)
    }

    /// What [`intern_child`](Self::intern_child) was given.
    #[inline]
    pub fn child(&self, number: usize) -> (Option<u32>, Key) {
        let (parent, key) = self.get(number);
        (parent.checked_sub(1), key)
    }

    /// How many pairs there are.
    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }
}

fn chain<Key>(entries: &[Entry<Key>], newest: u32) -> impl Iterator<Item = (u32, &Entry<Key>)> {
    let at = |number: u32| Some((number, entries.get(number as usize)?));
    std::iter::successors(at(newest), move |(_, entry)| at(entry.older_sibling))
}

impl<Key: Copy + Eq + Hash + fmt::Debug> fmt::Debug for Pairs<Key> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = (0..self.len()).map(|number| self.get(number));
        f.debug_list().entries(pairs).finish()
    }
}

#[cfg(test)]
mod tests {
    use indexmap::IndexSet;

    use super::Pairs;

    #[test]
    fn numbers_pairs_as_a_set_does_whether_chained_or_hashed() {
        let (mut pairs, mut set) = (Pairs::default(), IndexSet::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let parent = random.u32(..30);
            let pair = (parent, random.u32(..=parent));
            let known = pairs.find(pair.0, pair.1).map(|number| number as usize);
            assert_eq!(known, set.get_index_of(&pair));
            let number = pairs.intern(pair.0, pair.1) as usize;
            assert_eq!((number, pairs.get(number)), (set.insert_full(pair).0, pair));
        }
    }
}
