//! Where the bytes of a module or component go, as a profile.
//!
//! Every byte of the file is in exactly one sample. A section's is named for that section, and one
//! of code for its function, inlined frames and line.

mod dominators;
mod never_ran;
mod retainers;
mod sections;

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::size::{NEVER_RAN, Part, SIZE};
use wasmheat_profile::{LabelsId, Location, MappingId, Profile, StackId, ValueType};
use wasmheat_symbols::{Frame, Symbolizer};
use wasmheat_wasm::{CoreModule, FileOffset};

use self::never_ran::NeverRan;
use self::retainers::{Retainer, retainers};
use crate::error::Error;
use crate::resolve::{add_line, mapping_of};
use crate::wasm::Wasm;

/// A file spells out each stack, so a long chain of functions would make it grow as its square.
const MAX_RETAINERS: usize = 128;

/// How the code is shown.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Whether each function lies under those that keep it alive.
    pub by_retainer: bool,
    /// A profile of the same file's coverage. It adds the sample type `never_ran`.
    pub coverage: Option<&'a Profile>,
    /// Gives a function the name that it is shown by.
    pub rename: Option<fn(&str) -> String>,
}

/// A profile whose sample type `size` adds up to the file's length.
pub fn profile(wasm: &Wasm, options: Options<'_>) -> Result<Profile, Error> {
    let never_ran = options.coverage.map(|it| NeverRan::new(wasm, it));
    let never_ran = never_ran.transpose()?;
    let names = [SIZE]
        .into_iter()
        .chain(never_ran.as_ref().map(|_| NEVER_RAN));
    let symbolizer = &mut *wasm.symbolizer();
    let mut builder = Builder {
        profile: Profile::new(names.map(|name| ValueType::new(name, "bytes")).collect()),
        symbolizer,
        never_ran,
        rename: options.rename,
        new_names: HashMap::default(),
    };
    for module in wasm.binary.modules() {
        let mapping = builder.profile.add_mapping(mapping_of(wasm, module));
        let callers = match options.by_retainer {
            true => {
                let retainers = retainers(wasm.bytes(), module);
                let retainers = retainers.map_err(|cause| wasm.error(cause.to_string()))?;
                builder.add_retainers(module, mapping, retainers)
            }
            false => vec![builder.part(Part::Code); module.bodies.len()],
        };
        for (body, caller) in module.bodies.iter().zip(callers) {
            builder.add_function(module, mapping, body, caller);
        }
    }
    // A limit on a part that the file lacks must find that part.
    for part in Part::ALL {
        let (stack, columns) = (builder.part(part), builder.profile.sample_types().len());
        builder
            .profile
            .add_sample(stack, LabelsId::NONE, &[0; 2][..columns]);
    }
    for (part, name, bytes) in sections::outside_bodies(&wasm.binary, builder.symbolizer) {
        let part = builder.part(part);
        let stack = builder.marker(Some(part), &format!("[{name}]"));
        builder.add(stack, bytes, false);
    }
    let mut profile = builder.profile;
    profile.notes.extend(symbolizer.warnings());
    Ok(profile)
}

/// The length of the file without its custom sections, and of that as `gzip` compresses it.
pub fn stripped_lengths(wasm: &Wasm) -> [usize; 2] {
    let stripped = sections::stripped(&wasm.binary);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let compressed = encoder.write_all(&stripped).and_then(|()| encoder.finish());
    [stripped, compressed.expect("writing to memory cannot fail")].map(|bytes| bytes.len())
}

struct Builder<'a> {
    profile: Profile,
    symbolizer: &'a mut Symbolizer,
    never_ran: Option<NeverRan<'a>>,
    rename: Option<fn(&str) -> String>,
    new_names: HashMap<String, String, RandomState>,
}

impl Builder<'_> {
    /// The instructions that have the same frames make one sample, at the first of them.
    fn add_function(
        &mut self,
        module: &CoreModule,
        mapping: MappingId,
        body: &Range<usize>,
        caller: StackId,
    ) {
        let starts = self.symbolizer.row_starts(module.position, body);
        let ends = starts.iter().skip(1).map(|start| start.index());
        let mut rows = IndexMap::<_, _, RandomState>::default();
        for (&start, end) in starts.iter().zip(ends.chain([body.end])) {
            let row = rows.entry(self.symbolizer.line_key(start));
            row.or_insert((start, 0)).1 += end - start.index();
        }
        for (first, bytes) in rows.into_values() {
            let frames = self.symbolizer.frames(first);
            let never_ran = self.never_ran.as_ref().is_some_and(|it| it.has(&frames));
            let stack = self.add_stack(caller, mapping, first, frames);
            self.add(stack, bytes, never_ran);
        }
    }

    /// For each body, the stack of what keeps it alive. A retainer comes before what it retains.
    fn add_retainers(
        &mut self,
        module: &CoreModule,
        mapping: MappingId,
        retainers: Vec<(usize, Retainer)>,
    ) -> Vec<StackId> {
        let code = self.part(Part::Code);
        let mut callers = vec![(code, 0); module.bodies.len()];
        let mut own_stacks = vec![None; callers.len()];
        for (position, retainer) in retainers {
            callers[position] = match retainer {
                Retainer::Root(name) => (self.marker(Some(code), name), 0),
                Retainer::Function(other) => *own_stacks[other].get_or_insert_with(|| {
                    let (caller, depth) = callers[other];
                    if depth == MAX_RETAINERS {
                        let name = "[through more functions]";
                        return (self.marker(Some(caller), name), depth + 1);
                    } else if depth > MAX_RETAINERS {
                        return (caller, depth);
                    }
                    let entry = FileOffset(module.bodies[other].start as u32);
                    let frames = self.symbolizer.frames(entry);
                    (self.add_stack(caller, mapping, entry, frames), depth + 1)
                }),
            };
        }
        callers.into_iter().map(|(stack, _)| stack).collect()
    }

    fn add_stack(
        &mut self,
        caller: StackId,
        mapping: MappingId,
        offset: FileOffset,
        frames: Vec<Frame>,
    ) -> StackId {
        let line = |mut frame: Frame| {
            if let Some(rename) = self.rename {
                let name = self.new_names.entry(frame.name);
                frame.name = name.or_insert_with_key(|name| rename(name)).clone();
                frame.system_name.clear();
            }
            add_line(&mut self.profile, frame)
        };
        let lines = frames.into_iter().map(line).collect();
        let location = Location::new(Some(mapping), offset.0.into(), lines);
        let location = self.profile.add_location(location);
        self.profile.add_stack(Some(caller), location)
    }

    fn part(&mut self, part: Part) -> StackId {
        self.marker(None, part.name())
    }

    fn marker(&mut self, caller: Option<StackId>, name: &str) -> StackId {
        let location = self.profile.add_named_location(name);
        self.profile.add_stack(caller, location)
    }

    fn add(&mut self, stack: StackId, bytes: usize, never_ran: bool) {
        let values = [bytes as i64, if never_ran { bytes as i64 } else { 0 }];
        let columns = self.profile.sample_types().len();
        if bytes > 0 {
            (self.profile).add_sample(stack, LabelsId::NONE, &values[..columns]);
        }
    }
}
