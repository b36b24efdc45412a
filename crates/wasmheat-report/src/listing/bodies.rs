//! The instructions of wasm functions, with their costs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use wasmheat_profile::{Code, CodeId, InstructionSet, Location, MappingId, Profile};
use wasmheat_wasm::FileOffset;

use super::excerpt::Excerpt;
use super::finder::{Finder, Module, is_wasm};
use super::index::{Address, Index, address};
use super::instruction::{Instruction, add_costs, position_of};
use super::machine;

/// Where a body starts, or its recorded code if its module is not at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum BodyKey {
    Wasm(Address),
    Code(CodeId),
}

pub(super) struct Disassembly {
    pub instruction_set: InstructionSet,
    /// `None` if it was compiled for the listing.
    pub recorded: Option<CodeId>,
    pub instructions: Vec<Instruction>,
}

#[derive(Default)]
pub(super) struct Body {
    pub wasm: Vec<Instruction>,
    /// A sum of profiles can hold several compilations.
    pub machine: Vec<Disassembly>,
    /// Why either is missing.
    pub wasm_problem: Option<String>,
    pub machine_problem: Option<String>,
}

struct CoreModule {
    /// Its position among the files.
    file: usize,
    range: Range<usize>,
}

pub(super) struct Bodies<'a> {
    profile: &'a Profile,
    finder: &'a Finder,
    files: Vec<Module>,
    modules: HashMap<MappingId, Result<CoreModule, String>>,
    code_names: HashMap<(Option<MappingId>, u64), &'a str>,
    is_own_pulley: bool,
    loaded: HashMap<BodyKey, Body>,
}

impl<'a> Bodies<'a> {
    pub fn new(profile: &'a Profile, finder: &'a Finder) -> Self {
        let (mut files, mut opened, mut modules) = (Vec::new(), HashMap::new(), HashMap::new());
        let mut bytes_read = 0;
        for (id, mapping) in profile.mappings().filter(|(_, at)| is_wasm(at)) {
            let file = opened
                .entry((&mapping.path, &mapping.build_id))
                .or_insert_with(|| {
                    files.push(finder.module(mapping, &mut bytes_read)?);
                    Ok::<_, String>(files.len() - 1)
                });
            let module = file.clone().and_then(|file| {
                let binary = &files[file].binary;
                let range = u32::try_from(mapping.start).ok().map(FileOffset);
                let range = range.and_then(|start| binary.module_range(start));
                let range = range.ok_or_else(|| format!("{} has no such module", mapping.path))?;
                let range = range.start.0 as usize..range.end.0 as usize;
                Ok(CoreModule { file, range })
            });
            modules.insert(id, module);
        }
        let codes = profile.codes().map(|(_, code)| code);
        Self {
            profile,
            finder,
            files,
            modules,
            code_names: (codes.map(|at| ((at.mapping, at.address), at.name.as_str()))).collect(),
            is_own_pulley: machine::is_own_pulley(profile),
            loaded: HashMap::new(),
        }
    }

    /// Why a location's module cannot be used.
    pub fn module_problem(&self, location: &Location) -> Option<&String> {
        self.modules.get(&location.mapping?)?.as_ref().err()
    }

    pub fn module_problems(&self) -> BTreeSet<String> {
        let modules = self.modules.values();
        modules
            .filter_map(|at| at.as_ref().err().cloned())
            .collect()
    }

    pub fn key_of(&self, location: &Location) -> Option<BodyKey> {
        let in_wasm = address(location).and_then(|at| Some((at.0, self.range_at(at)?.start)));
        (in_wasm.map(BodyKey::Wasm)).or(location.machine.map(|(code, _)| BodyKey::Code(code)))
    }

    /// In bytes.
    pub fn size_of(&self, key: BodyKey) -> usize {
        match key {
            BodyKey::Wasm(start) => self.range_at(start).map_or(0, |range| range.len()),
            BodyKey::Code(code) => self.profile.code(code).bytes.len(),
        }
    }

    pub fn file_mut(&mut self, mapping: MappingId) -> Option<&mut Module> {
        let module = self.modules.get(&mapping)?.as_ref().ok()?;
        Some(&mut self.files[module.file])
    }

    /// The text of a source `file`, if the source map of a mapping's module holds it.
    pub fn embedded_source(&mut self, mapping: MappingId, file: &str) -> Option<&str> {
        let module = self.modules.get(&mapping)?.as_ref().ok()?;
        let start = FileOffset(module.range.start as u32);
        self.files[module.file]
            .symbolizer
            .embedded_source(start, file)
    }

    /// A body that has been loaded.
    pub fn get(&self, key: BodyKey) -> &Body {
        &self.loaded[&key]
    }

    /// Each module is read once for all of `keys`, which replace those loaded before.
    pub fn load(&mut self, keys: &BTreeSet<BodyKey>, index: &Index<'_>, may_compile: bool) {
        let mut loaded = HashMap::new();
        let mut by_module: BTreeMap<MappingId, BTreeSet<u32>> = BTreeMap::new();
        for key in keys {
            let mut body = Body::default();
            match *key {
                BodyKey::Wasm((mapping, start)) => {
                    by_module.entry(mapping).or_default().insert(start);
                }
                BodyKey::Code(code) => self.add_recorded(code, index, &mut body),
            }
            loaded.insert(*key, body);
        }
        for (mapping, starts) in by_module {
            let bodies = self.read_module(mapping, &starts, index, may_compile);
            let keys = starts.iter().map(|start| BodyKey::Wasm((mapping, *start)));
            loaded.extend(keys.zip(bodies));
        }
        self.loaded = loaded;
    }

    fn range_at(&self, (mapping, address): Address) -> Option<Range<u32>> {
        let module = self.modules.get(&mapping)?.as_ref().ok()?;
        let body = (self.files[module.file].binary).function_range_at(FileOffset(address))?;
        (module.range.contains(&(address as usize))).then_some(body.start.0..body.end.0)
    }

    fn excerpt(&self, mapping: MappingId, starts: &BTreeSet<u32>) -> Result<Excerpt, String> {
        let module = self.modules[&mapping].as_ref()?;
        let binary = &self.files[module.file].binary;
        let core = binary.module_at(FileOffset(module.range.start as u32));
        let core = core.ok_or("the profile's mapping is no core module of the file")?;
        Excerpt::new(binary.bytes(), core, starts).map_err(|cause| cause.message().to_owned())
    }

    fn read_module(
        &self,
        mapping: MappingId,
        starts: &BTreeSet<u32>,
        index: &Index<'_>,
        may_compile: bool,
    ) -> Vec<Body> {
        let mut bodies = Vec::from_iter(starts.iter().map(|_| Body::default()));
        match self
            .excerpt(mapping, starts)
            .and_then(|excerpt| excerpt.print())
        {
            Ok(printed) => {
                (bodies.iter_mut().zip(printed)).for_each(|(body, wasm)| body.wasm = wasm)
            }
            Err(cause) => (bodies.iter_mut()).for_each(|body| {
                body.wasm_problem = Some(format!("the module cannot be printed: {cause}"))
            }),
        }
        let costs_in = |start: u32| {
            let end = self
                .range_at((mapping, start))
                .map_or(start, |range| range.end);
            index.addresses.range((mapping, start)..(mapping, end))
        };
        for (start, body) in starts.iter().zip(&mut bodies) {
            for ((_, address), entry) in costs_in(*start) {
                if let Some(position) = position_of(&body.wasm, *address) {
                    add_costs(&mut body.wasm[position].costs, &entry.costs);
                }
            }
            let codes = costs_in(*start).flat_map(|(_, entry)| &entry.codes);
            for code in BTreeSet::from_iter(codes) {
                self.add_recorded(*code, index, body);
            }
        }
        if may_compile {
            let lacks_code =
                |body: &Body| body.machine.is_empty() && body.machine_problem.is_none();
            let lacking = starts.iter().copied().zip(&mut bodies);
            self.add_compiled(
                mapping,
                lacking.filter(|(_, body)| lacks_code(body)).collect(),
            );
        }
        bodies
    }

    fn add_recorded(&self, id: CodeId, index: &Index<'_>, body: &mut Body) {
        let code = self.profile.code(id);
        if code.instruction_set == InstructionSet::Pulley(None) && !self.is_own_pulley {
            body.machine_problem = Some(machine::FOREIGN_PULLEY.to_owned());
            return;
        }
        let name_at = |address| self.code_names.get(&(code.mapping, address)).copied();
        let disassembled = machine::disassemble(code, name_at).map(|mut instructions| {
            for ((_, offset), costs) in index.machine.range((id, 0)..=(id, u32::MAX)) {
                if let Some(position) = position_of(&instructions, *offset) {
                    add_costs(&mut instructions[position].costs, costs);
                }
            }
            instructions
        });
        body.add_machine(code, Some(id), disassembled);
    }

    fn add_compiled(&self, mapping: MappingId, bodies: BTreeMap<u32, &mut Body>) {
        let Some(toolchain) = self
            .finder
            .toolchain
            .as_ref()
            .filter(|_| !bodies.is_empty())
        else {
            return;
        };
        let target = match self
            .profile
            .codes()
            .any(|(_, at)| at.instruction_set.is_pulley())
        {
            true => InstructionSet::PULLEY,
            false => InstructionSet::HOST,
        };
        let compiled = self
            .excerpt(mapping, &bodies.keys().copied().collect())
            .and_then(|excerpt| {
                let functions = Vec::from_iter(excerpt.functions.iter().map(|kept| kept.index));
                let mut codes = toolchain.compile(&excerpt.bytes, &functions, target)?;
                for (code, kept) in codes.iter_mut().zip(&excerpt.functions) {
                    for (_, origin) in &mut code.origins {
                        *origin = kept.address(*origin as usize);
                    }
                    code.origins.insert(0, (0, kept.original));
                }
                Ok(codes)
            });
        match compiled {
            Ok(codes) => {
                for (body, code) in bodies.into_values().zip(codes) {
                    body.add_machine(&code, None, machine::disassemble(&code, |_| None));
                }
            }
            Err(cause) => (bodies.into_values()).for_each(|body| {
                body.machine_problem = Some(format!("the module does not compile: {cause}"))
            }),
        }
    }
}

impl Body {
    fn add_machine(
        &mut self,
        code: &Code,
        recorded: Option<CodeId>,
        disassembled: Result<Vec<Instruction>, String>,
    ) {
        match disassembled {
            Ok(instructions) => self.machine.push(Disassembly {
                instruction_set: code.instruction_set,
                recorded,
                instructions,
            }),
            Err(problem) => self.machine_problem = Some(problem),
        }
    }
}
