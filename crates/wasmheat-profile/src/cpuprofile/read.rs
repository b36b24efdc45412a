//! Reading a `.cpuprofile`.

use std::collections::HashMap;
use std::time::Duration;

use foldhash::fast::RandomState;
use percent_encoding::percent_decode_str;

use super::{CallFrame, CpuProfile, ROOT};
use crate::limits::{DEPTH, FIELD_BYTES, SAMPLES, check_memory};
use crate::load::Loader;
use crate::{
    Error, Function, LabelsId, Line, Location, LocationId, Mapping, Moment, Profile, StackId,
    Timeline, ValueType,
};

/// The note of a profile whose wasm frames are as V8 has named them.
pub const V8_NAMES_NOTE: &str = "some wasm frames have only the names that V8 gave them; give the very build that ran with --module FILE";
/// The mapping of JavaScript that V8 has run. Unlike a guest's script, that is no part of the wasm.
pub const V8_MAPPING: &str = "[v8]";
/// The thread was waiting for its next event.
const IDLE: &str = "(idle)";
/// The trampolines between JavaScript and wasm have one of these in their names.
const WRAPPERS: [&str; 4] = ["js-to-wasm", "wasm-to-js", "JSToWasm", "WasmToJs"];
/// A few bytes of JSON can stand for a node, which takes so many times as much.
const MEMORY_PER_BYTE: usize = 8;
/// A sample is sorted by its time, and then kept for the timeline.
const MEMORY_PER_SAMPLE: usize = 128;

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    check_memory(text.len().saturating_mul(MEMORY_PER_BYTE))?;
    let file: CpuProfile =
        serde_json::from_str(text).map_err(|cause| malformed(&cause.to_string()))?;
    SAMPLES.check(file.samples.len())?;
    check_memory(file.samples.len().saturating_mul(MEMORY_PER_SAMPLE))?;
    let positions: HashMap<_, _, RandomState> = (file.nodes.iter().enumerate())
        .map(|(at, it)| (it.id, at))
        .collect();
    let position = |id: &u64| {
        (positions.get(id).copied()).ok_or_else(|| malformed(&format!("it has no node {id}")))
    };
    if positions.len() < file.nodes.len() {
        return Err(malformed("two nodes have the same id"));
    }
    let mut parents = vec![None; file.nodes.len()];
    for (at, node) in file.nodes.iter().enumerate() {
        if let Some(parent) = &node.parent {
            parents[at] = Some(position(parent)?);
        }
        for child in &node.children {
            parents[position(child)?] = Some(at);
        }
    }

    let moments = moments(&file)?;
    let mut values = vec![[0_i64; 2]; file.nodes.len()];
    for (id, _, nanoseconds) in &moments {
        let [samples, time] = &mut values[position(id)?];
        (*samples, *time) = (*samples + 1, time.saturating_add(*nanoseconds));
    }
    let duration = nanoseconds(file.end_time - file.start_time);
    if moments.is_empty() {
        let hits = file
            .nodes
            .iter()
            .map(|node| node.hit_count as f64)
            .sum::<f64>();
        for (values, node) in values.iter_mut().zip(&file.nodes) {
            let share = node.hit_count as f64 / hits;
            *values = [
                node.hit_count.try_into().unwrap_or(i64::MAX),
                (duration as f64 * share) as i64,
            ];
        }
    }

    let types = vec![
        ValueType::new("samples", "count"),
        ValueType::new("cpu", "nanoseconds"),
    ];
    let mut loader = Loader::new(Profile::new(types));
    let (mut locations, mut paths) = (
        vec![None; file.nodes.len()],
        vec![Vec::new(); file.nodes.len()],
    );
    let mut frames = 0;
    for (leaf, values) in values.iter().enumerate() {
        if values[0] == 0 || file.nodes[leaf].call_frame.function_name == IDLE {
            continue;
        }
        for (depth, at) in std::iter::successors(Some(leaf), |at| parents[*at]).enumerate() {
            // A circle ends here too.
            DEPTH.check(depth)?;
            frames += 1;
            crate::limits::FRAMES.check(frames)?;
            let frame = &file.nodes[at].call_frame;
            if at == leaf
                || !(frame.function_name == ROOT && parents[at].is_none() || frame.is_wrapper())
            {
                paths[leaf].push(match locations[at] {
                    Some(known) => known,
                    None => *locations[at].insert(add_location(&mut loader, frame)?),
                });
            }
        }
        paths[leaf].reverse();
        loader.add_sample(&paths[leaf], LabelsId::NONE, values)?;
    }

    let mut profile = loader.finish()?;
    let stack_of = |path: &Vec<LocationId>| {
        path.iter()
            .fold(None, |caller, it| Some(profile.add_stack(caller, *it)))
    };
    let stacks: Vec<Option<StackId>> = paths.iter().map(stack_of).collect();
    let moments = moments.iter().filter_map(|(id, time, weight)| {
        Some(Moment::new(
            Duration::from_nanos(*time as u64),
            0,
            stacks[positions[id]]?,
            *weight,
        ))
    });
    profile.timeline =
        Some(Timeline::new(1, moments.collect())).filter(|it| !it.moments.is_empty());
    profile.duration = Duration::from_nanos(duration as u64);
    profile.set_default_sample_type(1);
    if profile.mappings().any(|(_, it)| !it.path.starts_with('[')) {
        profile.notes.push(V8_NAMES_NOTE.to_owned());
    }
    Ok(profile)
}

/// For each sample, its node's id, and its start and its length in nanoseconds.
fn moments(file: &CpuProfile) -> Result<Vec<(u64, i64, i64)>, Error> {
    if file.samples.len() != file.time_deltas.len() {
        return Err(malformed("it does not have a time for each sample"));
    }
    let times = file.time_deltas.iter().scan(0.0, |time, delta| {
        *time += delta;
        Some(nanoseconds(*time))
    });
    // V8 may write a sample after a later one.
    let mut samples = Vec::from_iter(times.zip(file.samples.iter().copied()));
    samples.sort_by_key(|(time, _)| *time);
    let ends = (samples.iter().skip(1).map(|(time, _)| *time))
        .chain([nanoseconds(file.end_time - file.start_time)]);
    Ok(Vec::from_iter(samples.iter().zip(ends).map(
        |((time, id), end)| (*id, *time, (end - time).max(0)),
    )))
}

fn nanoseconds(microseconds: f64) -> i64 {
    ((microseconds * 1000.0).round() as i64).max(0)
}

fn add_location(loader: &mut Loader, frame: &CallFrame) -> Result<LocationId, Error> {
    let bytes = frame.function_name.len() + frame.url.len();
    FIELD_BYTES.check(bytes)?;
    loader.make_room(3 * bytes)?;
    let mut function = Function::new(match frame.function_name.as_str() {
        "" => "(anonymous)",
        name => name,
    });
    let (mapping, address) = if frame.is_engine() {
        ("[engine]", 0)
    } else if frame.is_in_module() {
        (frame.url.as_str(), frame.column_number as u64)
    } else {
        function.file = match frame.url.strip_prefix("file://") {
            Some(path) => percent_decode_str(path).decode_utf8_lossy().into_owned(),
            None => frame.url.clone(),
        };
        function.start_line = frame.line_number.saturating_add(1).try_into().unwrap_or(0);
        (V8_MAPPING, 0)
    };
    let start_line = function.start_line;
    let line = Line::new(loader.add_function(function)?, start_line, 0);
    let mapping = loader.add_mapping(Mapping::new(mapping))?;
    loader.add_location(Location::new(Some(mapping), address, vec![line]))
}

impl CallFrame {
    fn is_in_module(&self) -> bool {
        let path = self.url.split(['?', '#']).next().unwrap_or_default();
        path.starts_with("wasm://") || path.ends_with(".wasm")
    }

    /// V8 gives the code that it generates for a module that module's URL, and the offset 0, at
    /// which no function can start.
    fn is_engine(&self) -> bool {
        self.url.is_empty() || self.is_in_module() && self.column_number <= 0
    }

    fn is_wrapper(&self) -> bool {
        self.is_engine() && WRAPPERS.iter().any(|it| self.function_name.contains(it))
    }
}

fn malformed(problem: &str) -> Error {
    Error::Malformed(format!("it is no valid .cpuprofile: {problem}"))
}
