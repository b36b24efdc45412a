//! From raw stacks to the stacks of a profile, a frame at a time.

use wasmheat_profile::{LocationId, Profile, StackId};

use super::locations::{Exit, Instruction, Locations};
use crate::code_map::Origin;
use crate::raw::{LabelSet, Marker, RawFrame, RawProfile};

/// A raw stack, as the profile shows it.
#[derive(Clone, Copy)]
pub(super) struct ResolvedStack {
    /// `None` while no frame is shown.
    pub stack: Option<StackId>,
    pub position: Position,
    /// Whether the innermost frame is the one that `stack` ends in.
    pub is_shown: bool,
    /// Whether the innermost frame is a heap probe, which `stack` leaves out.
    pub is_in_probe: bool,
    pub labels: Option<LabelSet>,
    /// One bit for each kind of marker on the stack.
    markers: u16,
}

/// Whose code the innermost frame is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    /// The host, before it has called the guest.
    Outside,
    /// The guest, at this instruction if that is known.
    Guest(Option<Instruction>),
    Left(Exit),
}

/// Every node of `raw`, in the order of their ids.
pub(super) fn resolve_stacks(
    raw: &RawProfile,
    locations: &mut Locations<'_>,
) -> Vec<ResolvedStack> {
    let mut nodes = vec![ResolvedStack {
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

impl ResolvedStack {
    pub fn is_host(&self) -> bool {
        matches!(
            self.position,
            Position::Outside | Position::Left(Exit::Host | Exit::UnnamedHost)
        )
    }

    /// Adds `count` for each kind of marker on the stack.
    pub fn count_markers(&self, marked: &mut [u64; Marker::ALL.len()], count: u64) {
        for (sum, marker) in marked.iter_mut().zip(Marker::ALL) {
            *sum = sum.saturating_add(count * u64::from(self.markers >> marker as u16 & 1));
        }
    }

    /// The stack that a sample here is shown at.
    pub fn stack_in(&self, profile: &mut Profile) -> StackId {
        let name = match (self.stack, self.position) {
            _ if self.is_in_probe => Marker::HeapProbes.name(),
            (Some(stack), _) => return stack,
            (None, Position::Outside) => "[outside the guest]",
            (None, _) => wasmheat_profile::internal::SKIPPED_FRAME,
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
            RawFrame::Host(function) => {
                (self.with_exit(None, locations)).with_host(function, locations)
            }
            RawFrame::Marker(marker) => self.with_marker(marker, locations),
            RawFrame::Native(guest, offset) => match locations.origin(guest, offset) {
                Origin::Instruction(offset) => self.with_instruction((guest, offset), locations),
                Origin::Adapter => self.with_marker(Marker::Adapter, locations),
                Origin::Builtin(name) => self.with_exit(Some(name), locations),
                Origin::Trampoline => self.with_exit(None, locations),
                Origin::Probe => Self {
                    is_in_probe: true,
                    ..self
                },
            },
        }
    }

    fn with_instruction(self, site: Instruction, locations: &mut Locations<'_>) -> Self {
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
        let position = match marker {
            Marker::Kernel | Marker::Uncertain => self.position,
            _ => Position::Guest(None),
        };
        self.with(position, Some(location), locations)
    }

    fn with_host(mut self, function: u32, locations: &mut Locations<'_>) -> Self {
        let exit = match self.position {
            // The native name says more than `[host function]`, and so takes its place.
            Position::Left(Exit::UnnamedHost) => {
                if self.is_shown {
                    self.stack = (self.stack).and_then(|it| locations.profile.stack(it).caller);
                }
                Exit::Host
            }
            Position::Left(exit) if locations.shows_host_frames => exit,
            _ => return self,
        };
        let location = locations.native(function, exit);
        self.with(Position::Left(exit), location, locations)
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
