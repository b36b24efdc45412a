//! Writing the default sample type as a `.cpuprofile`.

use std::collections::HashMap;
use std::io::{self, Write};

use super::{CallFrame, CpuProfile, Node, ROOT};
use crate::export::unsigned_columns;
use crate::tree::{CallTree, Step};
use crate::{Profile, printable};

/// The format has only time. Of any other sample type, one unit is written as a microsecond.
pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let column = unsigned_columns(profile, "a .cpuprofile")?[0];
    // One function can have lines in several files. It is shown in the first.
    let mut files = HashMap::new();
    let tree = CallTree::new(profile, |frame| {
        files
            .entry(frame.key)
            .or_insert(frame.function.file.as_str());
        frame.key
    });
    let id = |node: Option<usize>| node.map_or(1, |node| node as u64 + 2);
    let mut scripts = HashMap::from([("", 0)]);
    let mut node_of = |id, name: &str, file, line: u32| {
        let next = scripts.len();
        let call_frame = CallFrame {
            function_name: printable(name).into(),
            script_id: scripts.entry(file).or_insert(next).to_string(),
            url: printable(file).into(),
            line_number: i64::from(line) - 1,
            column_number: if line == 0 { -1 } else { 0 },
        };
        Node {
            id,
            call_frame,
            hit_count: 0,
            children: Vec::new(),
            parent: None,
        }
    };
    let mut nodes = vec![node_of(id(None), ROOT, "", 0)];
    for node in 0..tree.node_count() {
        let key = &tree.keys()[tree.key_of(node)];
        nodes.push(node_of(id(Some(node)), key.name, files[key], key.line));
        nodes[id(tree.parent(node)) as usize - 1]
            .children
            .push(id(Some(node)));
    }

    let timeline = (profile.timeline.iter()).filter(|it| it.sample_type == column);
    let mut moments = Vec::from_iter(timeline.flat_map(|it| &it.moments));
    moments.sort_by_key(|it| (it.thread, it.time));
    let mut samples = Vec::from_iter(moments.iter().map(|it| (tree.node_of(it.stack), it.weight)));
    // A timeline that has been cut short leaves some of the weight out.
    if samples
        .iter()
        .map(|(_, weight)| i128::from(*weight))
        .sum::<i128>()
        != profile.total(column).into()
    {
        samples = Vec::from_iter(tree.walk(|_| Some(())).filter_map(|step| match step {
            Step::Enter(node) if tree.own(node)[column] > 0 => Some((node, tree.own(node)[column])),
            _ => None,
        }));
    }
    let microseconds_per_unit = match profile.sample_types()[column].unit.as_str() {
        "nanoseconds" => 1e-3,
        "milliseconds" => 1e3,
        "seconds" => 1e6,
        _ => 1.0,
    };
    let lengths = || {
        samples
            .iter()
            .map(|(_, weight)| *weight as f64 * microseconds_per_unit)
    };
    (samples.iter()).for_each(|(node, _)| nodes[node + 1].hit_count += 1);
    let file = CpuProfile {
        nodes,
        start_time: 0.0,
        end_time: lengths().fold(0.0, |sum, length| sum + length),
        samples: samples.iter().map(|(node, _)| id(Some(*node))).collect(),
        time_deltas: [0.0]
            .into_iter()
            .chain(lengths())
            .take(samples.len())
            .collect(),
    };
    // serde writes a few bytes at a time, which is slow through a `dyn`.
    let mut out = io::BufWriter::new(out);
    serde_json::to_writer(&mut out, &file)?;
    out.write_all(b"\n").and_then(|()| out.flush())
}
