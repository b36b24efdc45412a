//! Naming frames, once each.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_profile::{Function, Line, Location, LocationId, Mapping, MappingId, Profile};
use wasmheat_rewrite::heap::Construction;
use wasmheat_symbols::Frame;
use wasmheat_wasm::{Callee, CoreModule, FileOffset};

use super::Options;
use super::recorded::HostFunction;
use crate::code_map::{Origin, TextOffset};
use crate::guest::{GuestId, GuestMap};
use crate::wasm::Wasm;
use wasmheat_profile::internal::Filter;

/// An instruction of a guest.
pub(super) type Instruction = (GuestId, FileOffset);

/// What ran after a guest left its own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Host,
    /// The host, through an import that cannot be told.
    UnnamedHost,
    Engine,
}

/// Adds locations to a profile. `None` stands for one that the filter hides.
pub(super) struct Locations<'a> {
    pub profile: Profile,
    guests: &'a GuestMap,
    host_functions: &'a [HostFunction],
    pub shows_host_frames: bool,
    filter: &'a Filter,
    origins: HashMap<(GuestId, TextOffset), Origin<'a>, RandomState>,
    instructions: HashMap<Instruction, Option<LocationId>, RandomState>,
    interpreted: HashMap<(GuestId, u32), Option<LocationId>, RandomState>,
    calls: HashMap<Instruction, (Exit, Option<LocationId>), RandomState>,
    shims: HashMap<Instruction, bool, RandomState>,
    mappings: HashMap<(GuestId, usize), MappingId, RandomState>,
}

impl<'a> Locations<'a> {
    pub fn new(
        profile: Profile,
        guests: &'a GuestMap,
        host_functions: &'a [HostFunction],
        options: &'a Options,
    ) -> Self {
        Self {
            profile,
            guests,
            host_functions,
            shows_host_frames: options.host_frames,
            filter: &options.filter,
            origins: HashMap::default(),
            instructions: HashMap::default(),
            interpreted: HashMap::default(),
            calls: HashMap::default(),
            shims: HashMap::default(),
            mappings: HashMap::default(),
        }
    }

    /// The other methods must only be given a guest that is known.
    pub fn knows(&self, guest: GuestId) -> bool {
        self.guests.contains_key(&guest)
    }

    pub fn origin(&mut self, guest: GuestId, offset: TextOffset) -> Origin<'a> {
        let guests = self.guests;
        *(self.origins.entry((guest, offset))).or_insert_with(|| guests[&guest].code.origin(offset))
    }

    pub fn instruction(&mut self, site: Instruction) -> Option<LocationId> {
        if let Some(known) = self.instructions.get(&site) {
            return *known;
        }
        let (guest, offset) = site;
        let frames = self.guests[&guest].wasm.symbolizer().frames(offset);
        let is_hidden = !frames.is_empty() && !frames.iter().any(|at| self.filter.shows(&at.name));
        let shown = frames
            .into_iter()
            .filter(|frame| self.filter.shows(&frame.name));
        let lines = shown
            .map(|frame| add_line(&mut self.profile, frame))
            .collect();
        let location = (!is_hidden).then(|| {
            let location = Location::new(self.mapping(site), offset.0.into(), lines);
            self.profile.add_location(location)
        });
        self.instructions.insert(site, location);
        location
    }

    /// A line that stands for all its instructions, in the core module of `site`. It has no address.
    pub fn source_line(&mut self, site: Instruction, frame: Frame) -> Option<LocationId> {
        self.filter.shows(&frame.name).then(|| {
            let line = add_line(&mut self.profile, frame);
            let location = Location::new(self.mapping(site), 0, vec![line]);
            self.profile.add_location(location)
        })
    }

    pub fn interpreted(&mut self, guest: GuestId, id: u32) -> Option<LocationId> {
        *self.interpreted.entry((guest, id)).or_insert_with(|| {
            let language = self.guests[&guest].wasm.symbolizer().language()?;
            let frame = Some(language.describe(id)).filter(|it| self.filter.shows(&it.name))?;
            let mapping =
                (self.profile).add_mapping(Mapping::new(mapping_of_language(language.name())));
            let line = add_line(&mut self.profile, frame);
            Some((self.profile).add_location(Location::new(Some(mapping), 0, vec![line])))
        })
    }

    /// The type of the object that the instruction at `site` makes, if it makes one.
    pub fn type_made_at(&self, (guest, offset): Instruction) -> Option<String> {
        let wasm = &self.guests[&guest].wasm;
        let made = Construction::of(&wasm.binary.instruction_at(offset)?)?;
        Some(
            wasm.symbolizer()
                .type_name(wasm.binary.module_at(offset)?.position, made.ty),
        )
    }

    pub fn is_import_shim(&mut self, site: Instruction) -> bool {
        let binary = &self.guests[&site.0].wasm.binary;
        binary.is_component()
            && *(self.shims.entry(site)).or_insert_with(|| binary.is_import_shim(site.1))
    }

    /// The frame for what the instruction at `site` called outside the guest.
    pub fn callee(&mut self, site: Option<Instruction>) -> (Exit, Option<LocationId>) {
        let Some(site) = site else {
            return (Exit::UnnamedHost, self.host_function("[host function]", ""));
        };
        if let Some(known) = self.calls.get(&site) {
            return *known;
        }
        let callee = match self.guests[&site.0].wasm.binary.host_callee(site.1) {
            Callee::Import { module, name } => (Exit::Host, self.host_function(name, module)),
            Callee::Unknown => self.callee(None),
            Callee::NotACall => (Exit::Engine, self.outside("[engine]", "[engine]", "")),
        };
        self.calls.insert(site, callee);
        callee
    }

    pub fn builtin(&mut self, name: &str) -> Option<LocationId> {
        self.outside("[engine]", &format!("[engine] {name}"), "")
    }

    /// A native function, which belongs to the engine if that was called.
    pub fn native(&mut self, function: u32, exit: Exit) -> Option<LocationId> {
        let HostFunction { name, binary } = &self.host_functions[function as usize];
        match exit {
            Exit::Engine => self.outside("[engine]", name, binary),
            Exit::Host | Exit::UnnamedHost => self.host_function(name, binary),
        }
    }

    /// An import has no source, so the name of its module takes the place of the file.
    fn host_function(&mut self, name: &str, module: &str) -> Option<LocationId> {
        self.outside("[host]", name, module)
    }

    fn outside(&mut self, mapping: &str, name: &str, file: &str) -> Option<LocationId> {
        self.filter.shows(name).then(|| {
            let mapping = self.profile.add_mapping(Mapping::new(mapping));
            let mut function = Function::new(name);
            function.file = file.to_owned();
            let line = Line::new(self.profile.add_function(function), 0, 0);
            (self.profile).add_location(Location::new(Some(mapping), 0, vec![line]))
        })
    }

    fn mapping(&mut self, (guest, offset): Instruction) -> Option<MappingId> {
        let wasm = &self.guests[&guest].wasm;
        let module = wasm.binary.module_at(offset)?;
        let known = self.mappings.entry((guest, module.position));
        Some(*known.or_insert_with(|| self.profile.add_mapping(mapping_of(wasm, module))))
    }
}

/// Each language's frames have a mapping of their own, such as `[python]`.
pub(super) fn mapping_of_language(name: &str) -> String {
    format!("[{name}]")
}

/// Each core module is one mapping, whose addresses are its offsets in the file.
pub(crate) fn mapping_of(wasm: &Wasm, module: &CoreModule) -> Mapping {
    let mut mapping = Mapping::new(wasm.location());
    mapping.build_id = wasm.build_id().to_owned();
    (mapping.start, mapping.end) = (module.range.start as u64, module.range.end as u64);
    mapping.file_offset = mapping.start;
    mapping.is_outline = wasm.binary().is_outline();
    mapping
}

pub(crate) fn add_line(profile: &mut Profile, frame: Frame) -> Line {
    let mut function = Function::new(frame.name);
    function.system_name = frame.system_name;
    function.file = frame.file;
    function.declaring_file = frame.declaring_file;
    function.start_line = frame.start_line;
    Line::new(profile.add_function(function), frame.line, frame.column)
}
