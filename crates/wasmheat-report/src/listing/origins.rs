//! Which source functions and lines each wasm instruction belongs to.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_profile::internal::FunctionKey;
use wasmheat_profile::{Location, Profile};
use wasmheat_wasm::FileOffset;

use super::bodies::{Bodies, BodyKey};
use super::index::Index;

/// A line of a function, which is given by its position in the [`Index`].
pub(super) struct Site {
    pub function: usize,
    pub file: String,
    pub line: u32,
}

/// For one body.
#[derive(Default)]
pub(super) struct Origins {
    /// Each has the outermost function first. Functions without any cost are left out.
    pub chains: Vec<Vec<Site>>,
    /// In order, each address at which the chain changes, and the position of the new one.
    changes: Vec<(u32, Option<usize>)>,
}

impl Origins {
    pub fn new(
        key: BodyKey,
        profile: &Profile,
        index: &Index<'_>,
        bodies: &mut Bodies<'_>,
    ) -> Self {
        let mut origins = Self::default();
        let body = bodies.get(key);
        let machine = body.machine.iter().flat_map(|each| &each.instructions);
        let mut addresses = Vec::from_iter(body.wasm.iter().chain(machine).map(|at| at.origin));
        addresses.sort_unstable();
        addresses.dedup();
        let mapping = match key {
            BodyKey::Wasm((mapping, _)) => mapping,
            BodyKey::Code(code) => match profile.code(code).mapping {
                Some(mapping) => mapping,
                None => return origins,
            },
        };
        let mut module = bodies.file_mut(mapping);
        let mut known = HashMap::with_hasher(RandomState::default());
        for address in addresses {
            // The profile goes first, as it may have lines that the module's symbols lack.
            let chain = if let Some(entry) = index.addresses.get(&(mapping, address)) {
                Some(origins.add(recorded(entry.location, profile, index)))
            } else if let Some(module) = &mut module {
                let offset = FileOffset(address);
                let chain =
                    (known.entry(module.symbolizer.line_key(offset))).or_insert_with(|| {
                        let frames = module.symbolizer.frames(offset).into_iter().rev();
                        let sites = frames.filter_map(|frame| {
                            let (name, line) = (frame.name.as_str(), frame.start_line);
                            // Older profiles have no declaring files, and an unnamed function has its module's.
                            let files = [&frame.declaring_file, "", &profile.mapping(mapping).path];
                            let function = (files.into_iter()).find_map(|file| {
                                index.position_of(FunctionKey { name, file, line })
                            })?;
                            let (file, line) = (frame.file, frame.line);
                            Some(Site {
                                function,
                                file,
                                line,
                            })
                        });
                        origins.add(sites.collect())
                    });
                Some(*chain)
            } else {
                None
            };
            if origins
                .changes
                .last()
                .is_none_or(|(_, last)| *last != chain)
            {
                origins.changes.push((address, chain));
            }
        }
        origins
    }

    /// The position in `chains` for the instruction at `address`.
    pub fn chain_at(&self, address: u32) -> Option<usize> {
        let after = (self.changes).partition_point(|(start, _)| *start <= address);
        self.changes[after.checked_sub(1)?].1
    }

    fn add(&mut self, chain: Vec<Site>) -> usize {
        self.chains.push(chain);
        self.chains.len() - 1
    }
}

fn recorded(location: &Location, profile: &Profile, index: &Index<'_>) -> Vec<Site> {
    let sites = profile.frames(location).filter_map(|frame| {
        Some(Site {
            function: index.position_of(frame.key)?,
            file: frame.function.file.clone(),
            line: frame.line.line,
        })
    });
    sites.collect()
}
