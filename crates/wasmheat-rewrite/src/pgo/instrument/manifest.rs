//! What an instrumented module says about its own counters, in a custom section of JSON.

use serde::{Deserialize, Serialize};
use wasmheat_wasm::{CoreModule, Index};

use super::counters::{SITE_WORDS, SLOTS, UNSLOTTED};
use super::{Strategy, winliner};
use crate::edit::output::Output;
use crate::pgo::profile::{Executions, three_global_names};
use crate::pgo::{Error, Profile};

const SECTION: &str = "wasmheat.pgo";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    strategy: Strategy,
    /// The fingerprint of the original.
    module: String,
    slots: u32,
    /// The numbers of its indirect calls.
    pub sites: Vec<u32>,
    pub first_function: u32,
    /// For each body, the offsets of its counted instructions.
    pub functions: Vec<Vec<u32>>,
    /// The limits of the counters' memory.
    pub pages: Option<(u64, u64)>,
}

impl Manifest {
    pub fn new(strategy: Strategy, fingerprint: String) -> Self {
        Self {
            strategy,
            module: fingerprint,
            slots: SLOTS,
            sites: Vec::new(),
            first_function: 0,
            functions: Vec::new(),
            pages: None,
        }
    }

    pub fn words(&self) -> u64 {
        let places: usize = self.functions.iter().map(Vec::len).sum();
        self.sites.len() as u64 * u64::from(SITE_WORDS) + places as u64
    }

    pub fn write(&self, out: &mut Output<'_>) -> Result<(), Error> {
        let json = serde_json::to_vec(self).map_err(|cause| Error::Output(cause.to_string()))?;
        out.push_custom(SECTION, json);
        Ok(())
    }

    fn parse(json: &[u8]) -> Result<Self, Error> {
        let refuse = |cause: &str| Error::Counters(format!("its {SECTION} section {cause}"));
        let manifest: Self =
            serde_json::from_slice(json).map_err(|cause| refuse(&format!("is broken: {cause}")))?;
        if manifest.slots != SLOTS || manifest.words() > u32::MAX.into() {
            return Err(refuse("is from another version of wasmheat"));
        }
        Ok(manifest)
    }

    fn read(
        &self,
        profile: &mut Profile,
        mut read: impl FnMut(u32) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        let mut word = 0;
        for &site in &self.sites {
            let (mut total, mut callees) = (read(word + UNSLOTTED)?, Vec::new());
            for key in (0..SLOTS).map(|slot| word + 2 * slot) {
                let count = read(key + 1)?;
                total = total.saturating_add(count);
                callees.push((read(key)? as u32, count));
            }
            profile.add_site(site, total, callees);
            word += SITE_WORDS;
        }
        for (function, places) in (self.first_function..=u32::MAX).zip(&self.functions) {
            if !places.is_empty() && read(word)? > 0 {
                let counts = places.iter().zip(word..);
                let counts = counts.map(|(&offset, word)| Ok((offset, read(word)?)));
                let executions = counts.collect::<Result<Executions, Error>>()?;
                profile.functions.insert(function, executions);
            }
            word += places.len() as u32;
        }
        Ok(())
    }
}

/// How a file is instrumented, and the way from its counters to a [`Profile`].
#[derive(Clone, Debug)]
pub struct Instrumentation {
    strategy: Strategy,
    /// One for each core module. None if winliner instrumented it.
    manifests: Vec<Manifest>,
}

impl Instrumentation {
    /// With [`Strategy::Counters`], a core module exports a function of this name. It takes the
    /// `i32` index of a counter and returns its `i64` value.
    pub const READER: &str = "__wasmheat_pgo_read";

    /// `None` unless the file comes from an [`Instrumenter`](super::Instrumenter) or winliner.
    pub fn find(wasm: &[u8]) -> Result<Option<Self>, Error> {
        let modules = Index::parse(wasm).map_err(Error::unindexed)?.modules;
        let of_winliner = modules.iter().rev().find_map(winliner_strategy);
        let sections = modules.iter().filter_map(|it| it.custom_section(SECTION));
        let manifests = sections.map(|data| Manifest::parse(&wasm[data]));
        let manifests = manifests.collect::<Result<Vec<_>, _>>()?;
        let ours = manifests.first().map(|manifest| manifest.strategy);
        Ok((ours.or(of_winliner)).map(|strategy| Self {
            strategy,
            manifests,
        }))
    }

    /// What it counts.
    pub fn strategy(&self) -> Strategy {
        self.strategy
    }

    /// For each core module, the least and most pages of its counters' memory, if it has one.
    ///
    /// These limits tell the memory from all others. Counter `n` is the little-endian `u64` at
    /// address `8 * n`. That is the way to the counters inside a component.
    pub fn memories(&self) -> impl Iterator<Item = Option<(u64, u64)>> {
        self.manifests.iter().map(|manifest| manifest.pages)
    }

    /// The profile of [`Strategy::Counters`]. `read_counter` takes the position of a core module
    /// in the file and the index of one of its counters. See [`Self::READER`].
    pub fn read(
        &self,
        mut read_counter: impl FnMut(usize, u32) -> Option<u64>,
    ) -> Result<Profile, Error> {
        if self.strategy != Strategy::Counters {
            return Err(Error::Counters("it has another strategy".to_owned()));
        }
        let mut profile = Profile::default();
        for (module, manifest) in self.manifests.iter().enumerate() {
            manifest.read(&mut profile, |word| {
                let missing = || format!("counter {word} of module {module} is missing");
                read_counter(module, word).ok_or_else(|| Error::Counters(missing()))
            })?;
        }
        Ok(self.stamp(profile))
    }

    /// Marks a profile as being of this file's original, so that it is refused for any other.
    pub fn stamp(&self, mut profile: Profile) -> Profile {
        profile.module = (self.manifests.first()).map(|manifest| manifest.module.clone());
        profile
    }
}

/// The strategy that winliner's import or globals give away.
fn winliner_strategy(module: &CoreModule) -> Option<Strategy> {
    let [first_global, ..] = three_global_names(0);
    let mut imports = module.imports.iter();
    if module.exports.iter().any(|it| it.name == first_global) {
        Some(Strategy::ThreeGlobals)
    } else {
        (imports.any(|it| (&*it.module, &*it.name) == winliner::IMPORT))
            .then_some(Strategy::HostCalls)
    }
}
