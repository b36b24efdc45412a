//! An address of its own for each location that is served or pushed, the same every time.
//!
//! Grafana Alloy tells the stacks of two scrapes apart by their addresses alone. A recorded address
//! will not do: it is 0 for interpreted and host frames, two modules have the same offsets, and
//! one instruction is two locations where a heap stack leaves some of its inlined frames out.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use wasmheat_core::guest::{Guest, GuestMap};
use wasmheat_profile::{Location, Mapping, Profile, printable};
use wasmheat_wasm::FileOffset;

/// Set in each address that is no offset. The sign bit stays clear, for readers that have one.
const MADE_UP: u64 = 1 << 62;

/// The addresses that have been given out.
///
/// The first location at an offset of the main module keeps that offset, which listings need. The
/// main module is the one that was added last, as it imports the others.
#[derive(Default)]
pub(super) struct Addresses {
    given: HashMap<u64, Owner>,
    /// The address of each location, by its fingerprint.
    by_location: HashMap<u64, u64>,
    main_module: Option<u64>,
}

struct Owner {
    /// The fingerprint of its module, if it lies in one.
    module: Option<u64>,
    function: Box<str>,
}

impl Addresses {
    /// Takes note of the main module, and forgets the modules that no profile can show any more.
    pub fn follow(&mut self, guests: &GuestMap) {
        let module =
            |guest: &Arc<Guest>| module_fingerprint(&guest.wasm.location(), guest.wasm.build_id());
        self.main_module = guests.values().last().map(module);
        let known: HashSet<_> = guests.values().map(module).collect();
        (self.given).retain(|_, owner| owner.module.is_none_or(|it| known.contains(&it)));
        (self.by_location).retain(|_, address| self.given.contains_key(address));
    }

    /// The address for a location of `profile`.
    pub fn of(&mut self, profile: &Profile, location: &Location) -> u64 {
        let mapping = location.mapping.map(|id| profile.mapping(id));
        let lines = location.lines.iter();
        let lines = lines.map(|it| (profile.function(it.function), it.line, it.column));
        let identity = fingerprint((mapping, location.address, Vec::from_iter(lines)));
        *self.by_location.entry(identity).or_insert_with(|| {
            let module = (mapping.filter(|it| !it.build_id.is_empty()))
                .map(|Mapping { path, build_id, .. }| module_fingerprint(path, build_id));
            let mut address = location.address;
            if address == 0 || module != self.main_module || self.given.contains_key(&address) {
                address = MADE_UP | (identity % MADE_UP);
            }
            let function = &profile.function(location.lines[0].function).name;
            let function = function.as_str().into();
            self.given.insert(address, Owner { module, function });
            address
        })
    }

    /// The answer of the route `symbol` to addresses that are joined by `+`. One that was never
    /// given out is taken for an offset in the main module.
    pub fn symbols(&self, guests: &GuestMap, addresses: &str) -> String {
        let at_offset = |address: u64| {
            let offset = FileOffset(address.try_into().ok()?);
            let frames = guests.values().last()?.wasm.symbolizer().frames(offset);
            Some(frames.into_iter().next()?.name)
        };
        let mut text = String::from("num_symbols: 1\n");
        for word in addresses.split('+').map(str::trim) {
            let Ok(address) = (word.strip_prefix("0x"))
                .map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16))
            else {
                continue;
            };
            let given = self.given.get(&address).map(|it| it.function.to_string());
            if let Some(name) = given.or_else(|| at_offset(address)) {
                let _ = writeln!(text, "{address:#x} {}", printable(&name));
            }
        }
        text
    }
}

fn module_fingerprint(path: &str, build_id: &str) -> u64 {
    fingerprint((path, build_id))
}

/// It has no random seed, so replicas of a service agree on it.
fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use wasmheat_profile::{Function, Line};

    use super::*;

    #[test]
    fn one_instruction_with_and_without_its_inlined_frames_has_two_lasting_addresses() {
        let mut addresses = Addresses {
            main_module: Some(module_fingerprint("app.wasm", "1")),
            ..Addresses::default()
        };
        let mut address_of = |path: &str, names: &[&str]| {
            let mut profile = Profile::from_bytes(b"main 1\n").unwrap();
            let mut mapping = Mapping::new(path);
            mapping.build_id = "1".to_owned();
            let mapping = profile.add_mapping(mapping);
            let line = |name: &&str| Line::new(profile.add_function(Function::new(*name)), 1, 1);
            let location = Location::new(Some(mapping), 100, names.iter().map(line).collect());
            addresses.of(&profile, &location)
        };
        let other_module = address_of("lib.wasm", &["inner", "outer"]);
        let whole = address_of("app.wasm", &["inner", "outer"]);
        let trimmed = address_of("app.wasm", &["outer"]);
        assert_eq!(whole, 100);
        assert!(trimmed > MADE_UP && other_module > MADE_UP && trimmed != other_module);
        assert_eq!(address_of("app.wasm", &["outer"]), trimmed);
        assert_eq!(address_of("app.wasm", &["inner", "outer"]), whole);
    }
}
