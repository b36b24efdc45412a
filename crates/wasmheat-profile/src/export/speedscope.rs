//! speedscope's own format, with one of its profiles for each sample type.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::json;

use crate::tree::{CallTree, Step};
use crate::{Profile, printable};

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let columns = super::unsigned_columns(profile, "speedscope")?;
    // One function can have lines in several files. It is shown in the first.
    let mut files = HashMap::new();
    let tree = CallTree::new(profile, |frame| {
        let key = frame.key;
        files.entry(key).or_insert(frame.function.file.as_str());
        key
    });
    let frames = tree.keys().iter().map(|key| {
        let mut frame = json!({ "name": printable(key.name) });
        if !files[key].is_empty() {
            frame["file"] = printable(files[key]).into();
        }
        if key.line != 0 {
            frame["line"] = key.line.into();
        }
        frame
    });
    write!(
        out,
        r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"wasmheat@{}","name":{},"activeProfileIndex":0,"shared":{{"frames":{}}},"profiles":["#,
        env!("CARGO_PKG_VERSION"),
        json!(printable(profile.title())),
        serde_json::Value::from_iter(frames),
    )?;
    for (position, column) in columns.into_iter().enumerate() {
        out.write_all(if position == 0 { b"" } else { b"," })?;
        write_sample_type(profile, &tree, column, out)?;
    }
    out.write_all(b"]}\n")
}

fn write_sample_type<Key>(
    profile: &Profile,
    tree: &CallTree<Key>,
    column: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let ty = &profile.sample_types()[column];
    let unit = match ty.unit.as_str() {
        unit @ ("nanoseconds" | "microseconds" | "milliseconds" | "seconds" | "bytes") => unit,
        _ => "none",
    };
    write!(
        out,
        r#"{{"type":"sampled","name":{},"unit":"{unit}","startValue":0,"endValue":{},"samples":["#,
        json!(printable(&ty.name)),
        profile.total(column),
    )?;
    let numbers = Vec::from_iter((0..tree.keys().len()).map(|key| key.to_string()));
    let mut weights = Vec::new();
    // Each sample spells its whole stack out, and shares most of that text with the one before.
    let mut stack = Vec::new();
    for step in tree.walk(|_| Some(())) {
        match step {
            Step::Enter(node) => {
                stack.push(if stack.is_empty() { b'[' } else { b',' });
                stack.extend_from_slice(numbers[tree.key_of(node)].as_bytes());
                if let weight @ 1.. = tree.own(node)[column] {
                    out.write_all(if weights.is_empty() { b"" } else { b"]," })?;
                    out.write_all(&stack)?;
                    weights.push(weight);
                }
            }
            Step::Leave(node) => stack.truncate(stack.len() - numbers[tree.key_of(node)].len() - 1),
        }
    }
    out.write_all(if weights.is_empty() { b"" } else { b"]" })?;
    write!(out, r#"],"weights":{}}}"#, serde_json::to_string(&weights)?)
}
