//! The figures of a heap profile that belong to no one stack.

use std::collections::BTreeMap;

use crate::{Label, LabelValue, Profile};

/// On each sample of allocations: the power of two that their sizes round up to.
pub const SIZE_LABEL: &str = "size_up_to";
/// On each sample of objects of the GC proposal: the name of their type.
pub const TYPE_LABEL: &str = "gc_type";
const MEMORY_LABEL: &str = "linear_memory";
const STACK_LABEL: &str = "shadow_stack";
const RATE_LABEL: &str = "heap_rate";
const MEMORY_FRAME: &str = "[linear memory]";

/// Some blocks of the heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocations {
    /// How many there are.
    pub objects: i64,
    /// The sum of their sizes.
    pub bytes: i64,
}

/// A heap profile, summed up. What could not be seen is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapSummary {
    /// All that was allocated.
    pub allocated: Option<Allocations>,
    /// What was in use at the end.
    pub in_use: Option<Allocations>,
    /// The most bytes that were in use at once.
    pub peak: Option<i64>,
    /// The bytes that `memory.grow` added.
    pub grown: i64,
    /// The most bytes that the linear memories of all stores held at once.
    pub linear_memory: Option<i64>,
    /// The most bytes that a shadow stack held. In a sampled profile, the most that were seen.
    pub shadow_stack: Option<i64>,
    /// The mean bytes between two samples. `None` if every allocation was recorded.
    pub rate: Option<i64>,
    /// What was allocated, by the power of two that the sizes round up to.
    pub sizes: BTreeMap<i64, Allocations>,
}

impl HeapSummary {
    /// `None` unless `profile` is one of the heap. It may have been stored and opened again.
    pub fn of(profile: &Profile) -> Option<Self> {
        let total = |name| Some(profile.total(profile.sample_type(name)?));
        let blocks = |objects, bytes| {
            Some(Allocations {
                objects: total(objects)?,
                bytes: total(bytes)?,
            })
        };
        let mut summary = Self {
            allocated: blocks("alloc_objects", "alloc_space"),
            in_use: blocks("inuse_objects", "inuse_space"),
            peak: total("peak_space"),
            grown: total("grown_space")?,
            linear_memory: None,
            shadow_stack: None,
            rate: None,
            sizes: BTreeMap::new(),
        };
        let columns =
            (profile.sample_type("alloc_objects")).zip(profile.sample_type("alloc_space"));
        for sample in profile.samples() {
            for label in profile.labels(sample.labels) {
                let LabelValue::Number(number, _) = label.value else {
                    continue;
                };
                match (label.key.as_str(), columns) {
                    (MEMORY_LABEL, _) => {
                        summary.linear_memory = summary.linear_memory.max(Some(number))
                    }
                    (STACK_LABEL, _) => {
                        summary.shadow_stack = summary.shadow_stack.max(Some(number))
                    }
                    (RATE_LABEL, _) => summary.rate = summary.rate.max(Some(number)),
                    (SIZE_LABEL, Some((objects, bytes))) => {
                        let class = summary.sizes.entry(number).or_default();
                        class.objects = class.objects.saturating_add(sample.values[objects]);
                        class.bytes = class.bytes.saturating_add(sample.values[bytes]);
                    }
                    _ => {}
                }
            }
        }
        Some(summary)
    }
}

/// pprof has no place for figures that do not add up, so they are labels of a sample of nothing.
/// They are the bytes of linear memory, of the shadow stack, and between two samples.
pub fn add_memory_sample(profile: &mut Profile, bytes: [u64; 3]) {
    let figures = [MEMORY_LABEL, STACK_LABEL, RATE_LABEL]
        .into_iter()
        .zip(bytes);
    let labels = figures.filter(|(_, bytes)| *bytes > 0).map(|(key, bytes)| {
        let bytes = bytes.try_into().unwrap_or(i64::MAX);
        Label::new(key, LabelValue::Number(bytes, "bytes".to_owned()))
    });
    let labels: Vec<_> = labels.collect();
    if !labels.is_empty() {
        let location = profile.add_named_location(MEMORY_FRAME);
        let (stack, labels) = (
            profile.add_stack(None, location),
            profile.add_labels(labels),
        );
        profile.add_sample(stack, labels, &vec![0; profile.sample_types().len()]);
    }
}
