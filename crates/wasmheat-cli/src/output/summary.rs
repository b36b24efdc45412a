//! What `run` prints of the profile that it has made.

use std::fmt::Write;

use wasmheat::{Allocations, HeapSummary, Profile};
use wasmheat_report::{Grouping, Top, format_value};

use crate::terminal;

const ROWS: usize = 15;
const HEAP_ROWS: usize = 5;
const BAR_WIDTH: usize = 24;

pub fn render(profile: &Profile) -> String {
    let folder = std::env::current_dir().ok();
    let table = |top: Top<'_>, rows: usize| {
        let table = top.render(rows, terminal::stderr_width(), folder.as_deref());
        format!("\n{table}")
    };
    let by_function = |column| table(Top::new(profile, column, Grouping::Function), ROWS);
    let Some(heap) = HeapSummary::of(profile) else {
        return by_function(profile.default_sample_type());
    };
    let columns = |names: &[&str]| {
        let columns = names.iter().filter_map(|name| profile.sample_type(name));
        Vec::from_iter(columns.filter(|column| profile.total(*column) != 0))
    };
    let mut text = String::new();
    for column in columns(&["cpu", "wall"]) {
        text += &by_function(column);
    }
    for column in columns(&["alloc_space", "peak_space", "inuse_space", "grown_space"]) {
        let mut top = Top::new(profile, column, Grouping::Line);
        // These tables are short, and callers would fill them.
        top.rows.retain(|row| row.own != 0);
        text += &table(top, HEAP_ROWS);
    }
    text + &sizes(&heap) + &totals(&heap)
}

fn sizes(heap: &HeapSummary) -> String {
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

fn totals(heap: &HeapSummary) -> String {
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
    let mut text = String::from("\n");
    for (name, figure) in rows {
        if let Some(figure) = figure {
            let _ = writeln!(text, "{name:<14}  {figure}");
        }
    }
    text
}

fn bytes(value: i64) -> String {
    format_value(value, "bytes")
}

fn count(value: i64) -> String {
    format_value(value, "count")
}
