//! Naming the wasm frames of a profile that V8 has recorded.

use wasmheat_profile::internal::V8_NAMES_NOTE;
use wasmheat_profile::{Location, Mapping, Profile};
use wasmheat_wasm::FileOffset;

use crate::wasm::Wasm;

const FIRST_LINES_NOTE: &str = "each function's time lies on its first line, as V8's samples have no \
    lines; record with -e fuel to see lines";

impl Wasm {
    /// A copy of a `.cpuprofile` in which this module's frames have our names and files. `None` if
    /// it has no such frames.
    ///
    /// V8 does not say which file a module came from. It is taken to be this one if each of its
    /// frames lies at the very start of a function.
    #[doc(hidden)]
    pub fn name_v8_frames(&self, profile: &Profile) -> Option<Profile> {
        let is_unnamed = |it: &Mapping| it.build_id.is_empty() && !it.path.starts_with('[');
        let module = self
            .binary
            .modules()
            .first()
            .filter(|_| !self.is_component())?;
        let fits = |location: &Location| {
            let offset = FileOffset(location.address.try_into().ok()?);
            let (index, body) = module.function_at(offset)?;
            let name = &profile.function(location.lines.first()?.function).name;
            let is_numbered = name.starts_with("wasm-function[");
            (body.start == offset.index()
                && (!is_numbered || *name == format!("wasm-function[{index}]")))
            .then_some(())
        };
        let mut is_ours = Vec::from_iter(profile.mappings().map(|(_, it)| is_unnamed(it)));
        for (_, location) in profile.locations() {
            if let Some(mapping) = location.mapping.filter(|it| is_ours[it.index()]) {
                is_ours[mapping.index()] = fits(location).is_some();
            }
        }
        if !is_ours.contains(&true) || !profile.notes.iter().any(|note| note == V8_NAMES_NOTE) {
            return None;
        }

        let mut claimed = profile.clone();
        for (id, old) in profile.mappings().filter(|(id, _)| is_ours[id.index()]) {
            let mut mapping = Mapping::new(self.location());
            (mapping.build_id, mapping.end) = (self.build_id().to_owned(), module.range.end as u64);
            if !claimed.replace_mapping(id, mapping.clone()) {
                // The module was loaded from two places.
                mapping.path.clone_from(&old.path);
                claimed.replace_mapping(id, mapping);
            }
        }
        if !claimed.mappings().any(|(_, it)| is_unnamed(it)) {
            claimed.notes.retain(|note| note != V8_NAMES_NOTE);
        }
        let mut named = self.symbolize(&claimed).ok()?;
        let is_wasm_line = |it: &Location| {
            it.mapping
                .is_some_and(|it| is_ours.get(it.index()) == Some(&true))
                && it.lines.iter().any(|it| it.line != 0)
        };
        let is_noted = named.notes.iter().any(|note| note == FIRST_LINES_NOTE);
        if !is_noted && named.locations().any(|(_, it)| is_wasm_line(it)) {
            named.notes.push(FIRST_LINES_NOTE.to_owned());
        }
        Some(named)
    }
}
