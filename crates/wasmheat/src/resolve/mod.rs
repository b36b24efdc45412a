//! Turns what any collector recorded into a profile with names and lines.

mod locations;
mod machine_code;
mod markers;

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::RandomState;
use wasmheat_profile::{Label, LabelValue, LocationId, Profile, StackId};

use self::locations::{Exit, Locations, Site};
use self::machine_code::Place;
use crate::Event;
use crate::builder::Settings;
use crate::guest::{GuestId, GuestTable, TextOffset};
use crate::raw::{Marker, RawFrame, RawProfile};
use crate::sync::lock;

type Places = HashMap<(GuestId, TextOffset), Place, RandomState>;

/// A raw stack, as the profile shows it.
#[derive(Clone, Copy)]
struct Resolved {
    /// `None` while no frame is shown.
    stack: Option<StackId>,
    position: Position,
    /// Whether the innermost frame is the one that `stack` ends in.
    is_shown: bool,
    /// One bit for each kind of marker on the stack.
    markers: u16,
}

/// Whose code the innermost frame is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// The host, before it has called the guest.
    Outside,
    /// The guest, at this instruction if that is known.
    Guest(Option<Site>),
    Left(Exit),
}

pub(crate) fn resolve(raw: &RawProfile, guests: &GuestTable, settings: &Settings) -> Profile {
    let mut profile = Profile::new(settings.sample_types());
    if matches!(settings.event, Event::Cpu | Event::Wall) {
        profile.period = Some((profile.sample_types()[1].clone(), settings.period() as i64));
    }
    let places = places(raw, guests);
    let mut locations = Locations::new(profile, guests, &settings.filter);
    let mut nodes = vec![Resolved {
        stack: None,
        position: Position::Outside,
        is_shown: true,
        markers: 0,
    }];
    for (parent, frame) in raw.nodes() {
        nodes.push(nodes[parent.index()].with_frame(frame, &places, &mut locations));
    }

    let mut profile = locations.profile;
    add_samples(&mut profile, raw, &nodes, settings);
    profile.notes.extend(raw.notes.iter().cloned());
    for guest in guests.iter() {
        for warning in lock(&guest.wasm.symbolizer).warnings() {
            if !profile.notes.contains(&warning) {
                profile.notes.push(warning);
            }
        }
    }
    profile
}

fn places(raw: &RawProfile, guests: &GuestTable) -> Places {
    let mut offsets: BTreeMap<GuestId, Vec<TextOffset>> = BTreeMap::new();
    for (_, frame) in raw.nodes() {
        if let RawFrame::Native(guest, offset) = frame {
            offsets.entry(guest).or_default().push(offset);
        }
    }
    let mut places = Places::default();
    for (guest, mut offsets) in offsets {
        offsets.sort_unstable();
        offsets.dedup();
        let found = machine_code::places(guests.get(guest), &offsets);
        places.extend(offsets.iter().map(|offset| (guest, *offset)).zip(found));
    }
    places
}

fn add_samples(profile: &mut Profile, raw: &RawProfile, nodes: &[Resolved], settings: &Settings) {
    let labels = settings.labels.iter();
    let labels = labels.map(|(key, value)| Label::new(key, LabelValue::Text(value.clone())));
    let labels = profile.add_labels(labels.collect());
    let mut total = 0;
    let mut marked = [0; Marker::ALL.len()];
    for (node, values) in nodes.iter().zip(raw.values()) {
        let is_host = matches!(
            node.position,
            Position::Outside | Position::Left(Exit::Host)
        );
        // A hidden function's cost goes to its caller, but its calls are not calls of the caller.
        let values = [
            if node.is_shown || !settings.is_exact() {
                values[0]
            } else {
                0
            },
            values[1],
        ];
        if values == [0, 0] || is_host && !settings.host_time {
            continue;
        }
        let stack = node.stack.unwrap_or_else(|| {
            let location = profile.add_named_location(match node.position {
                Position::Outside => "[outside the guest]",
                _ => "[skipped functions]",
            });
            profile.add_stack(None, location)
        });
        profile.add_sample(
            stack,
            labels,
            &values.map(|v| v.try_into().unwrap_or(i64::MAX)),
        );
        total += values[0];
        for (count, marker) in marked.iter_mut().zip(Marker::ALL) {
            *count += values[0] * u64::from(node.markers >> marker as u16 & 1);
        }
    }

    let notes =
        (Marker::ALL.into_iter().zip(marked)).map(|(marker, count)| marker.note(count, total));
    (profile.notes).extend(
        notes
            .chain([markers::too_few_samples(total, settings)])
            .flatten(),
    );
}

impl Resolved {
    fn with_frame(self, frame: RawFrame, places: &Places, locations: &mut Locations<'_>) -> Self {
        match frame {
            RawFrame::Wasm(guest, offset) => self.with_instruction((guest, offset), locations),
            RawFrame::Exit => self.with_exit(None, locations),
            RawFrame::Marker(marker) => self.with_marker(marker, locations),
            RawFrame::Native(guest, offset) => match &places[&(guest, offset)] {
                Place::Instruction(offset) => self.with_instruction((guest, *offset), locations),
                Place::Adapter => self.with_marker(Marker::Adapter, locations),
                Place::Builtin(name) => self.with_exit(Some(name), locations),
                Place::Trampoline => self.with_exit(None, locations),
            },
        }
    }

    fn with_instruction(self, site: Site, locations: &mut Locations<'_>) -> Self {
        if matches!(self.position, Position::Guest(Some(_))) && locations.is_import_shim(site) {
            return Self {
                is_shown: false,
                ..self
            };
        }
        let location = locations.instruction(site);
        self.with(Position::Guest(Some(site)), location, locations)
    }

    fn with_marker(mut self, marker: Marker, locations: &mut Locations<'_>) -> Self {
        self.markers |= 1 << marker as u16;
        let location = locations.profile.add_named_location(marker.name());
        self.with(Position::Guest(None), Some(location), locations)
    }

    /// Only the first trampoline after guest code is a frame. The others lead back in.
    fn with_exit(self, builtin: Option<&str>, locations: &mut Locations<'_>) -> Self {
        let Position::Guest(site) = self.position else {
            return self;
        };
        let (exit, location) = match builtin {
            Some(name) => (Exit::Engine, locations.builtin(name)),
            None => locations.callee(site),
        };
        self.with(Position::Left(exit), location, locations)
    }

    fn with(
        self,
        position: Position,
        location: Option<LocationId>,
        locations: &mut Locations<'_>,
    ) -> Self {
        let stack = location.map(|location| locations.profile.add_stack(self.stack, location));
        Self {
            stack: stack.or(self.stack),
            is_shown: stack.is_some(),
            position,
            markers: self.markers,
        }
    }
}
