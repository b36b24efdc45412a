//! Turns what any collector recorded into a profile with names and lines.

mod code;
mod heap;
mod locations;
mod machine_code;
mod markers;
mod plumbing;

use std::collections::BTreeSet;

use wasmheat_profile::{LocationId, Profile, StackId};

use self::locations::{Exit, Locations, Site};
use self::machine_code::Place;
use crate::Event;
use crate::guests::GuestTable;
use crate::heap::RawHeap;
use crate::labels::{LabelSet, LabelSets, Labeller};
use crate::raw::{Marker, RawFrame, RawProfile};
use crate::settings::Settings;
use crate::sync::lock;

/// A raw stack, as the profile shows it.
#[derive(Clone, Copy)]
struct Resolved {
    /// `None` while no frame is shown.
    stack: Option<StackId>,
    position: Position,
    /// Whether the innermost frame is the one that `stack` ends in.
    is_shown: bool,
    /// Whether the innermost frame is a heap probe, which `stack` leaves out.
    is_in_probe: bool,
    labels: Option<LabelSet>,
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

/// What the collectors of one recording yield.
pub(crate) struct Recorded {
    pub stacks: Option<RawProfile>,
    pub heap: Option<RawHeap>,
}

pub(crate) fn resolve(
    raw: &Recorded,
    guests: &GuestTable,
    sets: &LabelSets,
    settings: &Settings,
) -> Profile {
    let mut sample_types = (raw.stacks.as_ref()).map_or(Vec::new(), |_| settings.sample_types());
    sample_types.extend(raw.heap.iter().flat_map(RawHeap::sample_types));
    let mut profile = Profile::new(sample_types);
    if raw.stacks.is_some() && matches!(settings.event, Event::Cpu | Event::Wall) {
        profile.period = Some((profile.sample_types()[1].clone(), settings.period() as i64));
    }
    let mut labels = Labeller::new(&settings.labels, sets);
    let mut locations = Locations::new(profile, guests, &settings.filter);
    if let Some(raw) = &raw.heap {
        let nodes = resolve_stacks(&raw.stacks, &mut locations);
        heap::add_samples(&mut locations.profile, raw, &nodes, &mut labels);
    }
    if let Some(raw) = &raw.stacks {
        let mut nodes = resolve_stacks(raw, &mut locations);
        code::attach(raw, &mut nodes, guests, settings, &mut locations.profile);
        add_samples(&mut locations.profile, raw, &nodes, &mut labels, settings);
        locations.profile.notes.extend(raw.notes.iter().cloned());
        locations.profile.set_default_sample_type(1);
    }

    let mut profile = locations.profile;
    // A profiler may know many guests, and the warnings of the others would only mislead.
    let stacks = raw
        .stacks
        .iter()
        .chain(raw.heap.iter().map(|it| &it.stacks));
    let shown = BTreeSet::from_iter(stacks.flat_map(RawProfile::guests));
    for guest in shown.into_iter().filter_map(|id| guests.find(id)) {
        let warnings = lock(&guest.wasm.symbolizer).warnings();
        for warning in warnings
            .into_iter()
            .chain(markers::about_language(guest, settings))
        {
            if !profile.notes.contains(&warning) {
                profile.notes.push(warning);
            }
        }
    }
    profile
}

/// Every node of `raw`, in the order of their ids.
fn resolve_stacks(raw: &RawProfile, locations: &mut Locations<'_>) -> Vec<Resolved> {
    let mut nodes = vec![Resolved {
        stack: None,
        position: Position::Outside,
        is_shown: true,
        is_in_probe: false,
        labels: None,
        markers: 0,
    }];
    for (parent, frame) in raw.nodes() {
        let mut caller = nodes[parent.index()];
        caller.is_in_probe = false;
        nodes.push(caller.with_frame(frame, locations));
    }
    nodes
}

fn add_samples(
    profile: &mut Profile,
    raw: &RawProfile,
    nodes: &[Resolved],
    labels: &mut Labeller<'_>,
    settings: &Settings,
) {
    let mut row = vec![0; profile.sample_types().len()];
    let mut total = 0;
    let mut marked = [0; Marker::ALL.len()];
    for (node, values) in nodes.iter().zip(raw.values()) {
        // A hidden function's cost goes to its caller, but its calls are not calls of the caller.
        let values = [
            if node.is_shown || !settings.is_exact() {
                values[0]
            } else {
                0
            },
            values[1],
        ];
        if values == [0, 0] || node.is_host() && !settings.host_time {
            continue;
        }
        let stack = node.stack_in(profile);
        row[..2].copy_from_slice(&values.map(|value| value.try_into().unwrap_or(i64::MAX)));
        let labels = labels.add(profile, node.labels, None);
        profile.add_sample(stack, labels, &row);
        total += values[0];
        node.count_markers(&mut marked, values[0]);
    }

    profile.timeline = raw.timeline.as_ref().map(|timeline| {
        timeline.resolve(|node| {
            let node = &nodes[node.index()];
            (settings.host_time || !node.is_host()).then(|| node.stack_in(profile))
        })
    });

    let notes = (Marker::ALL.into_iter().zip(marked))
        .map(|(marker, count)| marker.note(count, total, "samples"));
    (profile.notes).extend(
        notes
            .chain([markers::too_few_samples(total, settings)])
            .flatten(),
    );
}

impl Resolved {
    fn is_host(&self) -> bool {
        matches!(
            self.position,
            Position::Outside | Position::Left(Exit::Host)
        )
    }

    /// Adds `count` for each kind of marker on the stack.
    fn count_markers(&self, marked: &mut [u64; Marker::ALL.len()], count: u64) {
        for (sum, marker) in marked.iter_mut().zip(Marker::ALL) {
            *sum = sum.saturating_add(count * u64::from(self.markers >> marker as u16 & 1));
        }
    }

    /// The stack that a sample here is shown at.
    fn stack_in(&self, profile: &mut Profile) -> StackId {
        let name = match (self.stack, self.position) {
            _ if self.is_in_probe => Marker::HeapProbes.name(),
            (Some(stack), _) => return stack,
            (None, Position::Outside) => "[outside the guest]",
            (None, _) => "[skipped functions]",
        };
        let location = profile.add_named_location(name);
        profile.add_stack(None, location)
    }

    fn with_frame(self, frame: RawFrame, locations: &mut Locations<'_>) -> Self {
        match frame {
            RawFrame::Wasm(guest, _)
            | RawFrame::Interpreted(guest, _)
            | RawFrame::Native(guest, _)
                if !locations.knows(guest) =>
            {
                self.with_marker(Marker::Unregistered, locations)
            }
            RawFrame::Wasm(guest, offset) => self.with_instruction((guest, offset), locations),
            RawFrame::Interpreted(guest, frame) => {
                let location = locations.interpreted(guest, frame);
                self.with(Position::Guest(None), location, locations)
            }
            RawFrame::Labels(set) => Self {
                labels: Some(set),
                ..self
            },
            RawFrame::Exit => self.with_exit(None, locations),
            RawFrame::Marker(marker) => self.with_marker(marker, locations),
            RawFrame::Native(guest, offset) => match locations.place(guest, offset) {
                Place::Instruction(offset) => self.with_instruction((guest, offset), locations),
                Place::Adapter => self.with_marker(Marker::Adapter, locations),
                Place::Builtin(name) => self.with_exit(Some(&name), locations),
                Place::Trampoline => self.with_exit(None, locations),
                Place::Probe => Self {
                    is_in_probe: true,
                    ..self
                },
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
            ..self
        }
    }
}
