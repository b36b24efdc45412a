//! `--symbols`, and `--module` for a `.cpuprofile`: naming the frames of profiles that have been recorded already.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use wasmheat::profile::internal::V8_NAMES_NOTE;
use wasmheat::{Profile, Wasm};
use wasmheat_report::Finder;

use super::Sources;

/// Names the frames of whichever modules a file of symbols describes, in any number of profiles.
pub struct Symbols {
    finder: Finder,
    /// By build id, each module that has been tried, with the symbols if they are its own.
    tried: HashMap<String, Option<Wasm>>,
    /// The recorded path of the first module that they describe.
    described: Option<String>,
    /// Why they do not describe the others.
    mismatch: Option<anyhow::Error>,
    missing: Option<String>,
}

impl Symbols {
    pub fn new(sources: &Sources) -> Self {
        Self {
            finder: sources.finder(),
            tried: HashMap::new(),
            described: None,
            mismatch: None,
            missing: None,
        }
    }

    pub fn apply(&mut self, mut profile: Profile) -> Result<Profile> {
        for module in &self.finder.modules {
            if profile.notes.iter().any(|note| note == V8_NAMES_NOTE) {
                profile = Wasm::from_file(module)?
                    .name_v8_frames(&profile)
                    .unwrap_or(profile);
            }
        }
        let Some(symbols) = &self.finder.symbols else {
            return Ok(profile);
        };
        let mut named = None;
        for (mapping, found) in self.finder.recorded(&profile) {
            if !self.tried.contains_key(&mapping.build_id) {
                let wasm = match found {
                    Ok(recorded) => match recorded.path {
                        Some(path) => Wasm::from_file(path)?,
                        None => Wasm::from_bytes(&mapping.path, recorded.binary.bytes())?,
                    },
                    Err(missing) => {
                        (self.missing)
                            .get_or_insert(format!("{}; {}", missing.cause, missing.help));
                        continue;
                    }
                };
                let wasm = wasm.with_symbols(symbols);
                let wasm = (wasm.map_err(|cause| self.mismatch = Some(cause.into()))).ok();
                if wasm.is_some()
                    && let Some(other) = self.described.replace(mapping.path.clone())
                    && !is_wasm(symbols)
                {
                    bail!(
                        "{} could be the map of {other} or of another build, {}; name each profile \
                         by itself with `wasmheat convert --symbols`, or give a base its own with \
                         --base-symbols FILE",
                        symbols.display(),
                        mapping.path
                    );
                }
                self.tried.insert(mapping.build_id.clone(), wasm);
            }
            if let Some(wasm) = &self.tried[&mapping.build_id] {
                named = Some(wasm.symbolize(named.as_ref().unwrap_or(&profile))?);
            }
        }
        Ok(named.unwrap_or(profile))
    }

    /// Fails if the symbols have described no module of any profile.
    pub fn finish(self) -> Result<()> {
        let Some(symbols) = self.finder.symbols.filter(|_| self.described.is_none()) else {
            return Ok(());
        };
        let symbols = symbols.display();
        Err(match (self.missing, self.mismatch) {
            (Some(problem), _) => {
                anyhow!("cannot tell whether {symbols} belongs to the profile, as {problem}")
            }
            (None, Some(mismatch)) => mismatch,
            (None, None) => anyhow!(
                "cannot use {symbols}: the profile has no addresses in a wasm module; symbols \
                 need the pprof file that wasmheat has recorded"
            ),
        })
    }
}

/// Such symbols are compared with the code. A map has little to compare, and fits similar builds.
fn is_wasm(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\0asm"
}
