//! Laying one function out in each language.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use wasmheat_profile::internal::FunctionKey;
use wasmheat_profile::{FrameKind, Location, LocationId};

use super::bodies::BodyKey;
use super::instruction::{Costs, Instruction};
use super::origins::Origins;
use super::pane::{Line, Pane, Part, Row, shown};
use super::placing::Placed;
use super::{Listing, Listings};
use crate::names::shortened;
use crate::table::{MAX_NAME_WIDTH, format_place};

/// A declaration further above a function's first line than this lies in another file.
const MAX_HEADER_LINES: u32 = 500;
const MAX_TRAILING_LINES: usize = 60;
const MAX_INDENT: usize = 4;

const COMPILED: &str = "compiled anew for this listing, as the profile does not hold the code that \
    ran, and each cost is that of a wasm instruction";
const EXACT: &str = "probes count for a stretch of instructions, whose cost is shown at its first";

impl<'a> Listings<'a> {
    /// Without `has_instructions` only the source is filled in. Otherwise it must be loaded.
    pub(crate) fn listing(&mut self, function: usize, has_instructions: bool) -> Listing<'a> {
        let column = self.profile.default_sample_type();
        let mut files = Vec::from_iter(&self.index.functions[function].lines);
        files.sort_by_key(|(file, lines)| {
            let sizes = lines
                .values()
                .map(|costs| u128::from(costs[column].total.unsigned_abs()));
            (file.is_empty(), Reverse(sizes.sum::<u128>()))
        });
        let mut listing = Listing {
            files: files.into_iter().map(|(file, _)| *file).collect(),
            source: Pane::new("source"),
            wasm: Pane::new("wasm"),
            machine: Pane::new("machine code"),
        };
        let absence = match self.index.functions[function].kind {
            FrameKind::Host => Some("this is an imported function, which runs in the host"),
            FrameKind::Engine => Some("this is a helper of the engine"),
            FrameKind::Marker if self.bodies_of(function).is_empty() => {
                Some("this frame is a remark, and no function")
            }
            _ => None,
        };
        if let Some(absence) = absence {
            for pane in [&mut listing.source, &mut listing.wasm, &mut listing.machine] {
                pane.remark(absence);
            }
            return listing;
        }
        if has_instructions {
            self.add_instructions(function, &mut listing);
        }
        self.add_source(function, &mut listing);
        listing
    }

    fn add_instructions(&mut self, function: usize, listing: &mut Listing<'a>) {
        let bodies = self.bodies_of(function);
        for (key, locations) in &bodies {
            (self.origins.entry(*key))
                .or_insert_with(|| Origins::new(*key, self.profile, &self.index, &mut self.bodies));
            self.add_body(function, *key, locations, bodies.len() > 1, listing);
        }
        let costs = &self.index.functions[function];
        let problems =
            (costs.locations.iter()).filter_map(|(_, at)| self.bodies.module_problem(at));
        for problem in BTreeSet::from_iter(problems) {
            listing.wasm.remark(problem);
        }
        let absence = match costs.kind {
            FrameKind::Interpreted => {
                "the guest interprets this function, so it has no code of its own"
            }
            _ => "the profile does not say which instructions ran",
        };
        for pane in [&mut listing.wasm, &mut listing.machine] {
            match pane.rows.is_empty() {
                true if pane.remarks.is_empty() => pane.remark(absence),
                false if self.is_exact() => pane.remark(EXACT),
                _ => {}
            }
        }
    }

    fn add_body(
        &self,
        function: usize,
        key: BodyKey,
        locations: &[(LocationId, &Location)],
        has_others: bool,
        listing: &mut Listing<'a>,
    ) {
        let (body, origins) = (self.bodies.get(key), &self.origins[&key]);
        let outermost = locations
            .iter()
            .filter_map(|(_, at)| self.profile.frames(at).next());
        let hosts = BTreeSet::from_iter(outermost.map(|frame| frame.key));
        let is_whole = (hosts.iter()).any(|host| self.index.position_of(*host) == Some(function));
        let heading = hosts.first().filter(|_| has_others || !is_whole).map(
            |FunctionKey { name, .. }| {
                let name = shortened(name, MAX_NAME_WIDTH);
                shown(&if is_whole {
                    name.into_owned()
                } else {
                    format!("inlined in {name}")
                })
            },
        );

        // For each chain: whether the function is in it, and at which of the listing's lines.
        let places = Vec::from_iter(origins.chains.iter().map(|chain| {
            let site = chain.iter().find(|site| site.function == function)?;
            let file = listing.files.get_index_of(site.file.as_str());
            Some(file.zip(Some(site.line).filter(|line| *line != 0)))
        }));
        let place_at = |origin: u32| {
            let place = origins.chain_at(origin).and_then(|at| places[at]);
            place.or(is_whole.then_some(None))
        };
        let place_of = |instruction: &Instruction| place_at(instruction.origin);
        if !body.wasm.is_empty() {
            let placed = self.place_on_wasm(function, locations, &body.wasm);
            add_rows(
                &body.wasm,
                heading.as_ref(),
                place_of,
                placed,
                &mut listing.wasm,
            );
        }
        for (position, disassembly) in body.machine.iter().enumerate() {
            let placed =
                self.place_on_machine(function, locations, (disassembly, position == 0), place_at);
            listing.machine.title = disassembly.instruction_set.to_string();
            add_rows(
                &disassembly.instructions,
                heading.as_ref(),
                place_of,
                placed,
                &mut listing.machine,
            );
            if disassembly.recorded.is_none() {
                listing.machine.remark(COMPILED);
            }
        }
        body.wasm_problem
            .iter()
            .for_each(|at| listing.wasm.remark(at));
        body.machine_problem
            .iter()
            .for_each(|at| listing.machine.remark(at));
    }

    fn add_source(&mut self, function: usize, listing: &mut Listing<'a>) {
        let (
            &FunctionKey {
                line: start_line, ..
            },
            costs,
        ) = (self.index.functions.get_index(function)).expect("the function comes from the index");
        let pane = &mut listing.source;
        let mut parts: HashMap<_, Vec<_>> = HashMap::new();
        for (id, location) in &costs.locations {
            let frames = self.profile.frames(location);
            let own = Vec::from_iter(
                frames.filter(|it| self.index.position_of(it.key) == Some(function)),
            );
            for (position, frame) in own.iter().enumerate() {
                let file = listing.files.get_index_of(frame.function.file.as_str());
                let parts = parts.entry((file, frame.line.line)).or_default();
                match position + 1 == own.len() {
                    true => parts.extend([(*id, Part::Leaf), (*id, Part::Callees)]),
                    false => parts.push((*id, Part::Outer)),
                }
            }
        }
        let line = |number: u32, file: usize, text: &str, costs: Option<&Costs>| {
            Row::Line(Line {
                label: if number == 0 {
                    String::new()
                } else {
                    number.to_string()
                },
                text: shown(text),
                place: (number != 0).then_some((file, number)),
                origin: 0,
                costs: costs.cloned().unwrap_or_default(),
                parts: parts
                    .get(&(Some(file), number))
                    .cloned()
                    .unwrap_or_default(),
                base_parts: Vec::new(),
            })
        };
        if costs
            .lines
            .values()
            .all(|lines| lines.keys().all(|line| *line == 0))
        {
            let mapping = costs.locations.first().and_then(|(_, at)| at.mapping);
            let help = match mapping.is_some_and(|it| self.profile.mapping(it).is_outline) {
                true => "record it again, with its .wasm file as --symbols",
                false => "build with debug information (Cargo: debug = 1, Clang: -g)",
            };
            return pane.remark(&format!(
                "the profile has no lines for this function; {help}"
            ));
        }
        let compiled = BTreeSet::from_iter(listing.wasm.lines().filter_map(|line| line.place));
        for (position, file) in listing.files.iter().enumerate() {
            let lines = &costs.lines[file];
            let sampled = lines.keys().copied().filter(|line| *line != 0);
            let compiled = compiled.range((position, 0)..=(position, u32::MAX));
            let numbers = BTreeSet::from_iter(compiled.map(|(_, line)| *line).chain(sampled));
            if let Some((&first, &last)) = numbers.first().zip(numbers.last()) {
                let folder = self.finder.folders.first().map(PathBuf::as_path);
                pane.rows
                    .push(Row::Heading(shown(&format_place(file, 0, folder))));
                let mapping = costs.locations.first().and_then(|(_, at)| at.mapping);
                let embedded =
                    mapping.and_then(|at| Some((at, self.bodies.embedded_source(at, file)?)));
                let source = self.sources.get(file, embedded);
                let mut end = 0;
                match source {
                    Ok(source) => {
                        let is_declared = (1..first).contains(&start_line)
                            && first - start_line < MAX_HEADER_LINES;
                        let first = if is_declared && position == 0 {
                            start_line
                        } else {
                            first
                        };
                        end = last_line(&source.lines, first, last);
                        for number in first..=end {
                            let text = &source.lines[number as usize - 1];
                            pane.rows
                                .push(line(number, position, text, lines.get(&number)));
                        }
                        let recorded = self.profile.start_time;
                        if end < last || source.modified.zip(recorded).is_some_and(|(a, b)| a > b) {
                            pane.remark(&format!(
                                "{file} has changed since the recording, so its lines may not match"
                            ));
                        }
                    }
                    Err(problem) => pane.remark(problem),
                }
                let without_text = lines.range(end + 1..);
                pane.rows
                    .extend(without_text.map(|(at, costs)| line(*at, position, "", Some(costs))));
            }
            let unplaced = lines.get(&0);
            pane.rows
                .extend(unplaced.map(|costs| line(0, position, "[no line]", Some(costs))));
        }
    }
}

/// `place_of` gives `None` for an instruction of another function.
fn add_rows(
    instructions: &[Instruction],
    heading: Option<&String>,
    place_of: impl Fn(&Instruction) -> Option<Option<(usize, u32)>>,
    mut placed: Placed,
    pane: &mut Pane,
) {
    // A sample in a spill counts as the instruction before, and so may lie among another's.
    let own = instructions.iter().enumerate().filter_map(|(at, each)| {
        let place = place_of(each).or(placed.contains_key(&Some(at)).then_some(None));
        Some((at, each, place?))
    });
    let own = Vec::from_iter(own);
    let elsewhere = placed.remove(&None);
    let elsewhere = elsewhere.filter(|(costs, _)| costs.iter().any(|it| it.total != 0));
    if own.is_empty() && elsewhere.is_none() {
        return;
    }
    pane.rows.extend(heading.cloned().map(Row::Heading));
    let shallowest = own.iter().map(|(_, each, _)| each.depth).min().unwrap_or(0);
    let mut next = own.first().map_or(0, |(position, ..)| *position);
    for (position, instruction, place) in own {
        if position > next {
            pane.skip(position - next, &[]);
        }
        next = position + 1;
        let indent = " ".repeat((instruction.depth - shallowest).min(MAX_INDENT));
        let (costs, parts) = placed.remove(&Some(position)).unwrap_or_default();
        pane.rows.push(Row::Line(Line {
            label: format!("{:x}", instruction.offset),
            text: indent + &shown(&instruction.text),
            place,
            origin: instruction.origin,
            costs,
            parts,
            base_parts: Vec::new(),
        }));
    }
    pane.rows.extend(elsewhere.map(|(costs, parts)| {
        Row::Line(Line {
            text: "[no instruction of its own]".to_owned(),
            costs,
            parts,
            ..Line::default()
        })
    }));
}

/// A function's last lines may have left no code. They are those that are indented deeper than its
/// first, and then its closing bracket. The result is within the file.
fn last_line(lines: &[String], first: u32, last: u32) -> u32 {
    let indent = |line: &String| line.len() - line.trim_start().len();
    let outer = lines.get(first as usize - 1).map_or(0, indent);
    let mut end = lines.len().min(last as usize);
    let is_closing = |line: &String| indent(line) <= outer && line.trim().starts_with(['}', ')']);
    if end > 0 && is_closing(&lines[end - 1]) {
        return end as u32;
    }
    for (position, line) in lines.iter().enumerate().skip(end).take(MAX_TRAILING_LINES) {
        if line.trim().is_empty() {
            continue;
        }
        if indent(line) <= outer {
            return if is_closing(line) { position + 1 } else { end } as u32;
        }
        end = position + 1;
    }
    end as u32
}
