//! From dumps to a profile.

use std::collections::HashMap;
use std::sync::Arc;

use wasmheat_profile::{InstructionSet, Profile};
use wasmheat_rewrite::probes::abi::HEAP;
use wasmheat_rewrite::standalone::abi::DUMP_EXPORT;

use super::dump::{damaged, read_image, words_of};
use super::heap::Heaps;
use super::manifest::{Counts, Manifest, fingerprint_of};
use super::module::Module;
use crate::code_map::CodeMap;
use crate::coverage::RawCoverage;
use crate::error::Error;
use crate::event::Event;
use crate::exact::{Image, Totals, Tree};
use crate::guest::{Guest, GuestId, GuestMap};
use crate::raw::LabelSets;
use crate::resolve::{Options, Recorded, resolve};
use crate::wasm::Wasm;

/// Adds the dumps of any number of instances up, and names their frames.
pub struct Resolver {
    guests: GuestMap,
    /// By fingerprint.
    ids: HashMap<String, GuestId>,
    modules: HashMap<(GuestId, Counts), Module>,
    event: Option<Event>,
    max_stacks: usize,
    fuel: Totals,
    coverage: RawCoverage,
    heaps: Heaps,
    stray_calls: u64,
    lacks_stacks: bool,
}

impl Resolver {
    /// For the dumps of these modules, as they were before they were instrumented. A build that
    /// differs only in its custom sections will do, such as one that is not stripped.
    pub fn new(modules: impl IntoIterator<Item = Wasm>) -> Self {
        let (mut guests, mut ids) = (GuestMap::new(), HashMap::new());
        for (id, wasm) in (0..).map(GuestId).zip(modules) {
            ids.entry(fingerprint_of(&wasm)).or_insert(id);
            let code = CodeMap::new([], InstructionSet::HOST);
            guests.insert(
                id,
                Arc::new(Guest {
                    wasm,
                    code,
                    notes: Vec::new(),
                }),
            );
        }
        Self {
            guests,
            ids,
            modules: HashMap::new(),
            event: None,
            max_stacks: 0,
            fuel: Totals::default(),
            coverage: RawCoverage::default(),
            heaps: Heaps::default(),
            stray_calls: 0,
            lacks_stacks: false,
        }
    }

    /// Adds a dump, or several in a row, or a log that has them as text. The bytes may be untrusted.
    ///
    /// A dump has all that its instance has counted so far, so add only the last of each instance.
    /// One that is cut, damaged, of another module or of another event is refused, and adds nothing.
    pub fn add(&mut self, dumps: &[u8]) -> Result<(), Error> {
        let words = words_of(dumps)?;
        // Images can be large, so each is read again and none is kept.
        let (mut rest, mut event) = (words.as_slice(), self.event);
        while !rest.is_empty() {
            let own = self.identify(&read_image(&mut rest)?)?.1.counts.event();
            if let Some(earlier) = event.replace(own).filter(|earlier| *earlier != own) {
                let message = format!("the dump is of {own:?}, and those before it of {earlier:?}");
                return Err(Error::Dump(message.to_lowercase()));
            }
        }
        rest = words.as_slice();
        while !rest.is_empty() {
            self.add_image(&read_image(&mut rest)?)?;
        }
        Ok(())
    }

    /// The sum of all that was added.
    pub fn profile(&self) -> Result<Profile, Error> {
        self.profile_with(|_| {})
    }

    /// The same, with the filter and the labels that `choose` sets.
    #[doc(hidden)]
    pub fn profile_with(&self, choose: impl FnOnce(&mut Options)) -> Result<Profile, Error> {
        let mut options = Options {
            host_time: true,
            ..Options::default()
        };
        choose(&mut options);
        options.event = self
            .event
            .ok_or_else(|| Error::Dump("there is no dump".to_owned()))?;
        let mut raw = Recorded::default();
        let sum = match options.event {
            Event::Fuel => {
                let stacks = raw.stacks.insert(self.fuel.clone().finish(self.max_stacks));
                stacks
                    .values()
                    .iter()
                    .flatten()
                    .map(|it| u128::from(*it))
                    .sum()
            }
            Event::Heap => raw
                .heap
                .insert(self.heaps.clone().finish(&self.guests))
                .sum(),
            _ => {
                let counters = raw
                    .coverage
                    .insert(self.coverage.clone())
                    .0
                    .values()
                    .flatten();
                // A counter stands for any number of lines.
                counters.map(|it| u128::from(*it) << 12).sum()
            }
        };
        if sum > i64::MAX as u128 {
            return Err(Error::Dump(
                "the counts are too large for a profile".to_owned(),
            ));
        }
        let mut profile = resolve(&raw, &self.guests, &LabelSets::default(), &options);
        profile.notes.extend((self.stray_calls > 0).then(|| {
            format!(
                "{} calls from the host are shown without callers, as an earlier one had ended in \
                 a trap, an exception or a tail call, or an import had not returned; each function's own \
                 cost is still exact",
                self.stray_calls
            )
        }));
        profile.notes.extend(self.lacks_stacks.then(|| {
            "fuel was counted without stacks, so each function has only its own; stacks need an engine \
             with multi-memory, such as Node 22".to_owned()
        }));
        Ok(profile)
    }

    fn identify(&self, image: &Image) -> Result<(GuestId, Manifest), Error> {
        let manifest = Manifest::read(image).ok_or_else(damaged)?;
        let guest = self.ids.get(&manifest.module);
        Ok((*guest.ok_or_else(|| self.other_module())?, manifest))
    }

    fn add_image(&mut self, image: &Image) -> Result<(), Error> {
        let (guest, manifest) = self.identify(image)?;
        let counts = manifest.counts;
        let module = (self.modules.entry((guest, counts)))
            .or_insert_with(|| Module::new(guest, &self.guests[&guest].wasm, counts.measure()));
        match counts {
            Counts::Fuel | Counts::Heap => {
                let function = |id: u32| module.function(id.wrapping_sub(1));
                let mut tree = Tree::read(image, &function, false);
                if !tree.is_whole {
                    return Err(damaged());
                }
                self.stray_calls = self
                    .stray_calls
                    .saturating_add(tree.detach_stray_calls(image));
                match manifest.heap {
                    Some(heap) => self.heaps.add(guest, heap, &tree, image),
                    None => self.fuel.add_instance(&tree, image, &function),
                }
            }
            Counts::FuelByLine => {
                for (node, function) in module.nodes(image).ok_or_else(damaged)? {
                    if image.long(node) > 0 {
                        self.fuel.add_function(image, node, &function);
                    }
                }
                self.lacks_stacks = true;
            }
            Counts::Coverage => {
                // Only the first dump of a module has to show that it has the right length.
                let length = image.end().saturating_sub(HEAP.start) as usize / 8;
                let expected = match self.coverage.0.get(&guest) {
                    Some(counters) => Some(counters.len() as u64),
                    None => counts
                        .measure()
                        .id_count(&self.guests[&guest].wasm.binary)
                        .ok()
                        .map(|it| it - 1),
                };
                if expected != Some(length as u64) {
                    return Err(damaged());
                }
                let counters = (HEAP.start..image.end())
                    .step_by(8)
                    .map(|it| image.long(it));
                let added = RawCoverage([(guest, counters.collect())].into());
                self.coverage.add(&added, &RawCoverage::default());
            }
        }
        self.event = Some(counts.event());
        self.max_stacks = self.max_stacks.max(manifest.max_stacks);
        Ok(())
    }

    fn other_module(&self) -> Error {
        let modules = || self.guests.values().map(|guest| &guest.wasm);
        let is_instrumented = |wasm: &&Wasm| {
            (wasm.binary.modules().iter().flat_map(|it| &it.exports))
                .any(|it| it.name == DUMP_EXPORT)
        };
        Error::Dump(match modules().find(is_instrumented) {
            Some(wasm) => format!(
                "{} has probes; give the module as it was before it was instrumented",
                wasm.name
            ),
            None => {
                let names = Vec::from_iter(modules().map(Wasm::name)).join(" or ");
                format!(
                    "the dump is of another module than {names}, or of another build of it; give \
                     the very file that was instrumented"
                )
            }
        })
    }
}
