//! From an image to a guest: with its original if one matches, and else with its own names alone.

mod inlining;
mod matching;
mod search;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use wasmheat_core::code_map::AddressEntry;
use wasmheat_core::guest::{Guest, GuestId};
use wasmheat_core::wasm::Wasm;
use wasmheat_symbols::languages;

use self::matching::{Shape, compare};
pub use self::search::Search;
use self::search::{Candidate, Rank};
use crate::image::Image;

/// A module or component that some process has loaded.
pub struct Loaded {
    pub id: GuestId,
    pub image: Image,
    /// What profiles call it if it has no original.
    name: String,
    candidates: Vec<(Rank, Arc<Candidate>)>,
    /// When its process was started, if that ran before the recording.
    process_start: Option<SystemTime>,
    pub is_sampled: AtomicBool,
    guest: OnceLock<Option<Arc<Guest>>>,
}

impl Loaded {
    pub fn new(
        id: GuestId,
        image: Image,
        name: String,
        candidates: Vec<(Rank, Arc<Candidate>)>,
        process_start: Option<SystemTime>,
    ) -> Self {
        Self {
            id,
            image,
            name,
            candidates,
            process_start,
            is_sampled: AtomicBool::new(false),
            guest: OnceLock::new(),
        }
    }

    /// The first call reads files, which can take a while. `given` are the user's own.
    pub fn guest(&self, given: &[Wasm]) -> Option<Arc<Guest>> {
        self.guest
            .get_or_init(|| self.make_guest(given).map(Arc::new))
            .clone()
    }

    fn make_guest(&self, given: &[Wasm]) -> Option<Guest> {
        let (image, name) = (&self.image, &self.name);
        let mut notes = image.notes.clone();
        let map = image.address_map();
        let original = match &map {
            Some(map) => self.original(given, map),
            None => Err("as its address map has a format that is not known".to_owned()),
        };
        let (wasm, map) = match original {
            Ok(wasm) => (wasm, map.unwrap_or_default()),
            Err(cause) => {
                // An image without functions has only the trampolines of the host's own.
                let note = format!("{name} has no lines, and its imports no names, {cause}");
                notes.extend((!image.functions.is_empty()).then_some(note));
                (
                    Wasm::from_binary(name.clone(), Some(name.into()), image.outline().ok()?),
                    Vec::new(),
                )
            }
        };
        if map.is_empty() && !wasm.binary().is_outline() {
            notes.push(format!(
                "each function of {} lies on its first line, as the host makes no address map; have \
                 it leave Config::generate_address_map on",
                wasm.name()
            ));
        }
        notes.extend(inlining::note(&wasm, &map));
        if !wasm.binary().is_outline() && self.is_newer_than_process(&wasm) {
            notes.push(format!(
                "{} was written after its host was started, so its lines may be those of another \
                 build; if it has been rebuilt, give the build that runs with --module",
                wasm.name()
            ));
        }
        let names = image.functions.iter().filter_map(|it| it.name.as_deref());
        notes.extend(wasm.language().or_else(|| languages::by_function_names(names)).map(|language| {
            format!(
                "{} is a {language} guest, and `record` shows only its wasm stacks; use `wasmheat \
                 run` to see those of its language",
                wasm.name()
            )
        }));
        let code = image.code_map(wasm.binary(), map);
        Some(Guest { wasm, code, notes })
    }

    /// A new build that differs only in its lines or its constants matches the image too.
    fn is_newer_than_process(&self, wasm: &Wasm) -> bool {
        /// The start of a process is known only to a tick or two.
        const MARGIN: Duration = Duration::from_millis(50);
        let modified = std::fs::metadata(wasm.location()).and_then(|it| it.modified());
        (self.process_start.zip(modified.ok()))
            .is_some_and(|(start, modified)| modified > start + MARGIN)
    }

    /// The error is a clause that says why there is none.
    fn original(&self, given: &[Wasm], map: &[AddressEntry]) -> Result<Wasm, String> {
        let matches = |wasm: &Wasm| compare(&self.image, map, wasm.binary()).is_ok();
        let mut matching = Vec::from_iter(given.iter().filter(|it| matches(it)).cloned());
        // With neither of these, too little is compared to tell a file that was only found.
        if !map.is_empty() || !self.image.names.is_empty() {
            for equals in self.candidates.chunk_by(|a, b| a.0 == b.0) {
                if matching.is_empty() {
                    matching.extend(
                        equals
                            .iter()
                            .filter_map(|it| it.1.if_matching(&self.image, matches)),
                    );
                }
            }
        }
        let other = |first: &Wasm| matching.iter().find(|it| it.build_id() != first.build_id());
        match matching.first().map(|first| (first, other(first))) {
            Some((only, None)) => Ok(only.clone()),
            Some((first, Some(second))) => Err(format!(
                "as {} and {} both fit its code; give the right one alone with --module",
                first.name(),
                second.name()
            )),
            None => Err(
                "as its .wasm file was not found; record again, and give that file with --module"
                    .to_owned(),
            ),
        }
    }
}

/// A warning for a file that the user has given, unless one of the images was compiled from it.
pub fn note_on_unused(given: &Wasm, sampled: &[Arc<Loaded>]) -> Option<String> {
    let shape = Shape::of(given.binary());
    let mut cause = "it has other functions";
    for loaded in sampled.iter().filter(|it| shape.fits(&it.image)) {
        let is_its = |guest: &Arc<Guest>| guest.wasm.build_id() == given.build_id();
        if loaded
            .guest
            .get()
            .and_then(Option::as_ref)
            .is_some_and(is_its)
        {
            return None;
        }
        // A file that matches and is not used has been explained with its image.
        cause = compare(&loaded.image, &loaded.image.address_map()?, given.binary()).err()?;
    }
    (!sampled.is_empty()).then(|| {
        format!(
            "{} is not the original of any code that was sampled, as {cause}; give the very file \
             that the host has loaded",
            given.name()
        )
    })
}
