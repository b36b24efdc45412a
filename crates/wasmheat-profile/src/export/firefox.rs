//! The Firefox Profiler's processed format, with lines and inlined frames.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Value, json};

use crate::frame::FunctionKey;
use crate::tree::{CallTree, Step};
use crate::{FrameKind, FunctionId, Profile, printable};

/// The profiler upgrades every older version when it loads it.
const FORMAT_VERSION: u32 = 55;
const CATEGORIES: [(&str, &str); 5] = [
    ("Other", "grey"),
    ("Guest", "orange"),
    ("Interpreted", "green"),
    ("Host", "blue"),
    ("Engine", "purple"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FrameKey<'a> {
    key: FunctionKey<'a>,
    function: FunctionId,
    line: u32,
    column: u32,
    kind: FrameKind,
    inline_depth: usize,
}

/// A time in milliseconds, a node of the tree, and a weight.
type Sample = (f64, usize, i64);

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let tree = CallTree::new(profile, |frame| FrameKey {
        key: frame.key,
        function: frame.line.function,
        line: frame.line.line,
        column: frame.line.column,
        kind: frame.kind,
        inline_depth: frame.inline_depth,
    });
    let column = profile.default_sample_type();
    let timeline = (profile.timeline.as_ref()).filter(|timeline| timeline.sample_type == column);
    let mut threads: BTreeMap<u32, Vec<Sample>> = BTreeMap::new();
    for moment in timeline.iter().flat_map(|timeline| &timeline.moments) {
        let sample = (
            milliseconds(moment.time),
            tree.node_of(moment.stack),
            moment.weight,
        );
        threads.entry(moment.thread).or_default().push(sample);
    }
    for samples in threads.values_mut() {
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    let has_times = !threads.is_empty();
    if !has_times {
        let nodes = tree.walk(|_| Some(())).filter_map(|step| match step {
            Step::Enter(node) if tree.own(node)[column] != 0 => Some(node),
            _ => None,
        });
        let samples = (0_u32..).zip(nodes);
        let samples = samples.map(|(at, node)| (at.into(), node, tree.own(node)[column]));
        threads.insert(1, samples.collect());
    }

    // serde writes a few bytes at a time, which is slow through a `dyn`.
    let mut out = io::BufWriter::new(out);
    let meta = meta(profile, has_times);
    write!(out, r#"{{"meta":{meta},"libs":[],"threads":["#)?;
    let mut stack_of_node = vec![None; tree.node_count()];
    for (position, (id, samples)) in threads.iter().enumerate() {
        out.write_all(if position == 0 { b"" } else { b"," })?;
        let thread = Thread::new(profile, &tree, *id, samples, &mut stack_of_node);
        serde_json::to_writer(&mut out, &thread)?;
    }
    out.write_all(b"]}\n")?;
    out.flush()
}

fn meta(profile: &Profile, has_times: bool) -> Value {
    let entry = |label: &str, text: &str| json!({ "label": label, "format": "string", "value": printable(text) });
    let ty = &profile.sample_types()[profile.default_sample_type()];
    let mut entries = vec![entry("Sample type", &ty.to_string())];
    if !has_times {
        entries.push(entry(
            "Timeline",
            "None: the samples are in the order of their stacks",
        ));
    }
    entries.extend(profile.notes.iter().map(|note| entry("Note", note)));
    let period = (profile.period.as_ref())
        .filter(|(ty, period)| has_times && ty.unit == "nanoseconds" && *period > 0);
    let start = (profile.start_time).and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let categories = CATEGORIES
        .map(|(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] }));
    json!({
        "version": 24,
        "preprocessedProfileVersion": FORMAT_VERSION,
        "product": printable(profile.title()),
        "importedFrom": "wasmheat",
        "interval": period.map_or(1.0, |(_, period)| *period as f64 / 1e6),
        "startTime": start.map_or(0.0, milliseconds),
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": categories,
        "markerSchema": [],
        "extra": [{ "label": "wasmheat", "entries": entries }],
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    samples: Samples,
    stack_table: Stacks,
    #[serde(flatten)]
    small_tables: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    length: usize,
    weight_type: &'static str,
    stack: Vec<Option<u32>>,
    time: Vec<f64>,
    weight: Vec<f64>,
}

#[derive(Default, Serialize)]
struct Stacks {
    length: usize,
    prefix: Vec<Option<u32>>,
    frame: Vec<u32>,
}

impl Thread {
    /// A thread has tables of its own, which hold only what it uses. `stack_of_node` is scratch
    /// space, and is left as empty as it came.
    fn new(
        profile: &Profile,
        tree: &CallTree<FrameKey<'_>>,
        id: u32,
        samples: &[Sample],
        stack_of_node: &mut [Option<u32>],
    ) -> Self {
        let mut frames = IndexSet::with_hasher(RandomState::default());
        let mut stacks = Stacks::default();
        let mut nodes = Vec::new();
        for &(_, node, _) in samples {
            let known = nodes.len();
            let path = std::iter::successors(Some(node), |node| tree.parent(*node));
            nodes.extend(path.take_while(|node| stack_of_node[*node].is_none()));
            for &node in nodes[known..].iter().rev() {
                stack_of_node[node] = Some(stacks.frame.len() as u32);
                (stacks.prefix).push(tree.parent(node).and_then(|parent| stack_of_node[parent]));
                (stacks.frame).push(frames.insert_full(tree.key_of(node)).0 as u32);
            }
        }
        stacks.length = nodes.len();

        let ty = &profile.sample_types()[profile.default_sample_type()];
        let (weight_type, per_unit) = match ty.unit.as_str() {
            "nanoseconds" => ("tracing-ms", 1e6),
            "microseconds" => ("tracing-ms", 1e3),
            "milliseconds" => ("tracing-ms", 1.0),
            "seconds" => ("tracing-ms", 1e-3),
            "bytes" => ("bytes", 1.0),
            _ => ("samples", 1.0),
        };
        let samples = Samples {
            length: samples.len(),
            weight_type,
            stack: samples.iter().map(|each| stack_of_node[each.1]).collect(),
            time: samples.iter().map(|each| each.0).collect(),
            weight: (samples.iter().map(|each| each.2 as f64 / per_unit)).collect(),
        };
        for node in nodes {
            stack_of_node[node] = None;
        }
        let frames = Vec::from_iter(frames.iter().map(|key| tree.keys()[*key]));
        Self {
            samples,
            stack_table: stacks,
            small_tables: small_tables(profile, id, &frames),
        }
    }
}

fn small_tables(profile: &Profile, id: u32, frames: &[FrameKey<'_>]) -> Value {
    let mut functions = IndexMap::with_hasher(RandomState::default());
    let mut function_of = Vec::new();
    let mut places = Vec::new();
    for frame in frames {
        let function = profile.function(frame.function);
        let entry = functions.entry(frame.key);
        function_of.push(entry.index());
        // A function has one file here, so a line that lies in another cannot be given.
        let is_in_file = entry.or_insert(function).file == function.file;
        places.push([frame.line, frame.column].map(|at| (is_in_file && at != 0).then_some(at)));
    }
    let mut strings = IndexSet::with_hasher(RandomState::default());
    let mut string = |text| strings.insert_full(printable(text)).0;
    let names = Vec::from_iter(functions.values().map(|function| string(&function.name)));
    let files = Vec::from_iter(
        (functions.values()).map(|at| (!at.file.is_empty()).then(|| string(&at.file))),
    );
    let start_lines = (functions.keys()).map(|key| (key.line != 0).then_some(key.line));
    let categories = frames.iter().map(|frame| match frame.kind {
        FrameKind::Marker => 0,
        FrameKind::Guest | FrameKind::Inlined => 1,
        FrameKind::Interpreted => 2,
        FrameKind::Host => 3,
        FrameKind::Engine => 4,
    });
    let ty = &profile.sample_types()[profile.default_sample_type()];
    json!({
        "name": printable(&ty.name),
        "processName": printable(profile.title()),
        "processType": "default",
        "isMainThread": false,
        "pid": "1",
        "tid": id,
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
        "frameTable": {
            "length": frames.len(),
            "func": function_of,
            "line": Vec::from_iter(places.iter().map(|[line, _]| line)),
            "column": Vec::from_iter(places.iter().map(|[_, column]| column)),
            "inlineDepth": Vec::from_iter(frames.iter().map(|frame| frame.inline_depth)),
            "category": Vec::from_iter(categories),
            "subcategory": vec![0; frames.len()],
            "address": vec![-1; frames.len()],
            "nativeSymbol": vec![(); frames.len()],
            "innerWindowID": vec![0; frames.len()],
        },
        "funcTable": {
            "length": names.len(),
            "name": names,
            "fileName": files,
            "lineNumber": Vec::from_iter(start_lines),
            "columnNumber": vec![(); names.len()],
            "isJS": vec![false; names.len()],
            "relevantForJS": vec![false; names.len()],
            "resource": vec![-1; names.len()],
        },
        "markers": {
            "length": 0, "category": [], "data": [], "name": [], "phase": [],
            "startTime": [], "endTime": [],
        },
        "nativeSymbols": {
            "length": 0, "address": [], "functionSize": [], "libIndex": [], "name": [],
        },
        "resourceTable": { "length": 0, "lib": [], "name": [], "host": [], "type": [] },
        "stringArray": Vec::from_iter(strings),
    })
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}
