//! A heap profile in plain words, for the terminal and the page alike.

use std::fmt::Write;

use wasmheat_profile::{Allocations, HeapSummary};

use crate::units::format_value;

const BAR_WIDTH: usize = 24;
/// Runtimes keep about this much for themselves, so less is no sign of a leak.
const LEAK_BYTES: i64 = 64 << 10;
const SPIKE_BYTES: i64 = 1 << 20;

/// Each is a sample type, its plain name, and what it shows.
pub(crate) const VIEWS: [(&str, &str, &str); 6] = [
    (
        "inuse_space",
        "Never freed",
        "what was still in use at the end, such as leaks and caches",
    ),
    (
        "peak_space",
        "At the peak",
        "what was in use at the moment when the most was",
    ),
    (
        "alloc_space",
        "All allocated",
        "every byte that was asked for, freed or not",
    ),
    (
        "grown_space",
        "Growth",
        "the calls that made linear memory grow, which never shrinks",
    ),
    (
        "inuse_objects",
        "Blocks never freed",
        "how many blocks were still in use at the end",
    ),
    (
        "alloc_objects",
        "Blocks allocated",
        "how many blocks were asked for, freed or not",
    ),
];

/// The sample type to look at first, and why.
pub(crate) fn pointer(heap: &HeapSummary) -> (&'static str, String) {
    let allocated = heap.allocated.map_or(0, |it| it.bytes);
    let (in_use, peak) = (heap.in_use.map_or(0, |it| it.bytes), heap.peak.unwrap_or(0));
    if in_use >= peak / 2 && (in_use >= LEAK_BYTES || in_use > allocated / 2) {
        ("inuse_space", format!("{} was never freed", bytes(in_use)))
    } else if peak >= SPIKE_BYTES || peak > allocated / 10 {
        let in_use = if in_use == 0 {
            "nothing".to_owned()
        } else {
            bytes(in_use)
        };
        let peak = bytes(peak);
        (
            "peak_space",
            format!("{peak} was in use at the peak, and {in_use} at the end"),
        )
    } else if allocated > 0 {
        ("alloc_space", format!("{} was allocated", bytes(allocated)))
    } else if heap.grown == 0 {
        (
            "grown_space",
            match heap.allocated {
                Some(_) => "no allocation and no growth was seen".to_owned(),
                None => "no allocator was found, and no growth was seen".to_owned(),
            },
        )
    } else {
        (
            "grown_space",
            format!("{} was added to linear memory", bytes(heap.grown)),
        )
    }
}

/// A histogram of the sizes of blocks.
pub(crate) fn sizes(heap: &HeapSummary) -> String {
    let Some(most) = heap.sizes.values().map(|blocks| blocks.objects).max() else {
        return String::new();
    };
    let mut text = format!(
        "\n{:>10}  {:>13}  {:>9}\n",
        "size up to", "objects", "bytes"
    );
    for (
        limit,
        Allocations {
            objects,
            bytes: space,
        },
    ) in &heap.sizes
    {
        let share = *objects as f64 / most.max(1) as f64;
        let bar = "█".repeat((share * BAR_WIDTH as f64).round() as usize);
        let (limit, objects, space) = (bytes(*limit), count(*objects), bytes(*space));
        let row = format!("{limit:>10}  {objects:>13}  {space:>9}  {bar}");
        let _ = writeln!(text, "{}", row.trim_end());
    }
    text
}

/// The figures that belong to no one stack, each with its name.
pub(crate) fn totals(heap: &HeapSummary) -> Vec<(&'static str, String)> {
    let against_memory = |live: i64| match heap.linear_memory {
        Some(memory @ 1..) => format!(
            ", {:.1}% of linear memory",
            100.0 * live as f64 / memory as f64
        ),
        _ => String::new(),
    };
    let blocks = |Allocations {
                      objects,
                      bytes: space,
                  }| {
        let noun = if objects == 1 { "object" } else { "objects" };
        format!("{} in {} {noun}", bytes(space), count(objects))
    };
    // Growth adds up over instances that come and go, so it is no part of the memory's size.
    let memory = |memory: i64| format!("{} at its largest", bytes(memory));
    let grown = (heap.grown > 0).then(|| format!("{} in all", bytes(heap.grown)));
    let stack = |depth: i64| match heap.rate.is_some() {
        true => format!("{} or more", bytes(depth)),
        false => format!("{} at its deepest", bytes(depth)),
    };
    let rows = [
        ("allocated", heap.allocated.map(blocks)),
        (
            "at the peak",
            heap.peak.map(|peak| bytes(peak) + &against_memory(peak)),
        ),
        (
            "at the end",
            heap.in_use
                .map(|live| blocks(live) + &against_memory(live.bytes)),
        ),
        (
            "linear memory",
            Some(heap.linear_memory.map_or("never grown".to_owned(), memory)),
        ),
        ("grown", grown),
        ("shadow stack", heap.shadow_stack.map(stack)),
        (
            "estimated from",
            heap.rate
                .map(|rate| format!("one sample in {}", bytes(rate))),
        ),
    ];
    let rows = rows.into_iter();
    rows.filter_map(|(name, figure)| Some((name, figure?)))
        .collect()
}

fn bytes(value: i64) -> String {
    format_value(value, "bytes")
}

fn count(value: i64) -> String {
    format_value(value, "count")
}
