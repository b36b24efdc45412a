//! V8's `.cpuprofile`, which Node, Chrome's DevTools and VS Code read and write.
//!
//! It is a tree of functions, and the node and the time of each sample. Times are in microseconds,
//! and a sample lasts until the next.

mod read;
mod write;

use serde::{Deserialize, Serialize};

pub(crate) use self::read::read;
pub use self::read::{V8_MAPPING, V8_NAMES_NOTE};
pub(crate) use self::write::write;

const ROOT: &str = "(root)";

/// Whether a text is meant to be one, by its first key.
pub(crate) fn is_one(text: &str) -> bool {
    let first_key = text.trim_start().strip_prefix('{').map(str::trim_start);
    let keys = [
        "\"nodes\"",
        "\"startTime\"",
        "\"endTime\"",
        "\"samples\"",
        "\"timeDeltas\"",
    ];
    first_key.is_some_and(|rest| keys.iter().any(|key| rest.starts_with(key)))
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CpuProfile {
    nodes: Vec<Node>,
    start_time: f64,
    end_time: f64,
    #[serde(default)]
    samples: Vec<u64>,
    /// From the sample before, or from the start.
    #[serde(default)]
    time_deltas: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: u64,
    call_frame: CallFrame,
    #[serde(default)]
    hit_count: u64,
    #[serde(default)]
    children: Vec<u64>,
    /// Traces have this in place of `children`.
    #[serde(default, skip_serializing)]
    parent: Option<u64>,
}

/// Lines and columns count from 0, and -1 is none. A wasm function's column is its offset.
#[derive(Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct CallFrame {
    function_name: String,
    #[serde(skip_deserializing)]
    script_id: String,
    url: String,
    line_number: i64,
    column_number: i64,
}
