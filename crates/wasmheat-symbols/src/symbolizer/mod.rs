//! Describing an instruction, from the best source that knows it.

mod carry;
mod search;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use wasmheat_wasm::{Binary, CoreModule, FileOffset, read_body};

pub use self::carry::{Carried, NewSourceMap};
use crate::demangle::demangle;
use crate::error::Error;
use crate::external::{self, Supplied};
use crate::frame::Frame;
use crate::languages::{self, Language};
use crate::line_breaks::LineBreaks;
use crate::links::{self, Links};
use crate::scaffolding::Scaffolding;
use crate::sources::Sources;
use crate::warnings::Warnings;

/// Equal for two instructions of one function if their frames are, columns apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LineKey {
    inlined_call: usize,
    file_hash: u64,
    line: u32,
}

impl LineKey {
    /// That of a function's locals, whose frames are like no instruction's.
    const ENTRY: Self = Self {
        inlined_call: usize::MAX,
        file_hash: 0,
        line: 0,
    };
}

/// Describes the instructions of one [`Binary`]. Each source is read when it is first needed.
pub struct Symbolizer {
    binary: Binary,
    line_breaks: LineBreaks,
    links: Links,
    supplied: HashMap<usize, Supplied>,
    sources: HashMap<usize, Sources>,
    demangled: HashMap<String, String>,
    /// `None` until it has been looked for.
    language: Option<Option<Arc<dyn Language>>>,
    warnings: Warnings,
}

impl Symbolizer {
    /// `path` is where the binary was read from. Links to other files start there.
    pub fn new(binary: Binary, path: Option<&Path>) -> Self {
        Self {
            line_breaks: LineBreaks::of(&binary),
            binary,
            links: Links::new(path),
            supplied: HashMap::new(),
            sources: HashMap::new(),
            demangled: HashMap::new(),
            language: None,
            warnings: Warnings::default(),
        }
    }

    /// Takes symbols from an unstripped build, a file of debug sections, a package of split DWARF,
    /// a source map or a symbol map.
    ///
    /// Fails if the file does not describe this binary's code.
    pub fn use_symbols_file(&mut self, path: &Path) -> Result<(), Error> {
        let bytes = links::read(path)?;
        self.supplied =
            external::supply(&self.binary, bytes, path).map_err(|reason| Error::Mismatch {
                path: path.to_owned(),
                reason,
            })?;
        self.sources.clear();
        self.language = None;
        Ok(())
    }

    /// The frames of the instruction at `offset`, from the innermost inlined function to the wasm
    /// function itself. Empty if `offset` lies in no function.
    ///
    /// The start of a body stands for the function's entry, where calls and prologues are charged.
    /// Nothing is inlined there, whatever the debug information says.
    pub fn frames(&mut self, offset: FileOffset) -> Vec<Frame> {
        let binary = self.binary.clone();
        let Some((core, function, body)) = function_at(&binary, offset) else {
            return Vec::new();
        };
        let module = core.position;
        self.open_sources(module);
        let first_instruction = core.first_instruction(binary.bytes(), body);
        if let Some(mut frames) =
            (self.sources[&module].tables.as_ref()).and_then(|tables| tables.frames(offset))
        {
            self.warnings.named = true;
            if offset < first_instruction && frames.len() > 1 {
                frames.drain(..frames.len() - 1);
                frames[0].line = frames[0].start_line;
            }
            return frames;
        }

        let mut frames = self.dwarf_frames(module, offset, first_instruction);
        let mut outermost = frames.pop().unwrap_or_default();
        let mut mapped_name = String::new();
        if outermost.file.is_empty()
            && let Some(mapped) = self.mapped_frame(module, offset, body)
        {
            mapped_name = mapped.system_name;
            outermost.file = mapped.file;
            (outermost.line, outermost.column) = (mapped.line, mapped.column);
        }
        let dwarf_name = std::mem::take(&mut outermost.system_name);
        outermost.system_name = self.function_name(module, function, dwarf_name, mapped_name);
        frames.push(outermost);

        for frame in &mut frames {
            frame.name = match frame.system_name.as_str() {
                "" => "[inlined function]".to_owned(),
                mangled => self.demangle(mangled),
            };
        }
        frames
    }

    /// The same frames, for code that no profile need show. Damaged DWARF there earns no warning.
    pub fn peek_frames(&mut self, offset: FileOffset) -> Vec<Frame> {
        let warning = self.warnings.partial_dwarf.clone();
        let frames = self.frames(offset);
        self.warnings.partial_dwarf = warning;
        frames
    }

    /// Tells which instructions of a function share a source line, without naming anything.
    pub fn line_key(&mut self, offset: FileOffset) -> LineKey {
        let binary = self.binary.clone();
        let Some((core, _, body)) = function_at(&binary, offset) else {
            return LineKey::default();
        };
        let module = core.position;
        if offset < core.first_instruction(binary.bytes(), body) {
            return LineKey::ENTRY;
        }
        self.open_sources(module);
        let key = |(inlined_call, file, line): (usize, &str, u32)| LineKey {
            inlined_call,
            file_hash: xxhash_rust::xxh3::xxh3_64(file.as_bytes()),
            line: self.line_breaks.original(line, 0).0,
        };
        let sources = &self.sources[&module];
        let from_dwarf =
            (sources.dwarf.as_ref()).and_then(|dwarf| dwarf.innermost(offset).map(key));
        let from_map = || {
            let frame = self.mapped_frame(module, offset, body)?;
            Some(key((0, &frame.file, frame.line)))
        };
        let from_tables = || {
            let (inlined_call, file, line) = sources.tables.as_ref()?.innermost(offset)?;
            Some(key((inlined_call, &file, line)))
        };
        (from_dwarf.or_else(from_tables).or_else(from_map)).unwrap_or_default()
    }

    /// The code of a function that belongs to none of its lines, if its language has such.
    pub fn scaffolding(&mut self, module: usize, body: &Range<usize>) -> Option<Scaffolding> {
        self.open_sources(module);
        self.sources[&module].tables.as_ref()?.scaffolding(body)
    }

    /// Where the frames can change within a body, in order. The first is the body's start.
    pub fn row_starts(&mut self, module: usize, body: &Range<usize>) -> Vec<FileOffset> {
        self.open_sources(module);
        let (core, sources) = (&self.binary.modules()[module], &self.sources[&module]);
        let file = self.binary.bytes();
        let mut starts = vec![
            FileOffset(body.start as u32),
            core.first_instruction(file, body),
        ];
        starts.extend((sources.dwarf.iter()).flat_map(|dwarf| dwarf.row_starts(body)));
        starts.extend((sources.source_map.iter()).flat_map(|map| map.row_starts(core, body)));
        if let Some(tables) = &sources.tables
            && let Ok(operators) = read_body(file, body).get_operators_reader()
        {
            let instructions = operators.into_iter_with_offsets().map_while(Result::ok);
            let mut instructions = instructions.map(|(_, at)| FileOffset(at as u32)).collect();
            tables.drop_repeats(&mut instructions);
            starts.append(&mut instructions);
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    /// The text of a source `file` of the core module around `offset`, if its source map holds it.
    pub fn embedded_source(&mut self, offset: FileOffset, file: &str) -> Option<&str> {
        let module = self.binary.module_at(offset)?.position;
        // Opening the sources also reads all DWARF, which a listing of source alone can do without.
        if self.supplied.contains_key(&module)
            || self
                .binary
                .custom_section(module, "sourceMappingURL")
                .is_some()
        {
            self.open_sources(module);
        }
        self.sources
            .get(&module)?
            .source_map
            .as_ref()?
            .content(file)
    }

    /// The language whose own stacks tell more than the wasm stack, if it is one that we know.
    pub fn language(&mut self) -> Option<Arc<dyn Language>> {
        if self.language.is_none() {
            let found = languages::detect(self).unwrap_or_else(|cause| {
                self.warnings.language = Some(cause);
                None
            });
            self.language = Some(found);
        }
        self.language.clone().flatten()
    }

    /// What was wrong with the sources that have been used so far, and what the user can do.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.sentences(self.links.module_path())
    }

    fn open_sources(&mut self, module: usize) {
        self.sources.entry(module).or_insert_with(|| {
            let supplied = self.supplied.remove(&module);
            let mut warn = |source: &str, cause: &str| self.warnings.note_broken(source, cause);
            Sources::open(&self.binary, module, &mut self.links, supplied, &mut warn)
        });
    }

    fn dwarf_frames(
        &mut self,
        module: usize,
        offset: FileOffset,
        first_instruction: FileOffset,
    ) -> Vec<Frame> {
        let sources = self.sources.get_mut(&module);
        let Some(dwarf) = sources.and_then(|sources| sources.dwarf.as_mut()) else {
            return Vec::new();
        };
        let found = match offset < first_instruction {
            true => dwarf.entry(offset, first_instruction).map(Vec::from_iter),
            false => dwarf.frames(offset),
        };
        // A rejected unit is worth a warning only once a frame may be missing it.
        let missed = match &found {
            Ok(frames) if frames.is_empty() => dwarf.rejected_units(),
            Ok(_) => None,
            Err(fault) => Some(("some functions".to_owned(), fault)),
        };
        if let Some((part, fault)) = missed {
            (self.warnings.partial_dwarf).get_or_insert_with(|| (part, fault.to_string()));
        }
        let mut frames = found.unwrap_or_default();
        let breaks = &self.line_breaks;
        for frame in &mut frames {
            (frame.line, frame.column) = breaks.original(frame.line, frame.column);
            frame.start_line = breaks.original(frame.start_line, 0).0;
        }
        frames
    }

    fn mapped_frame(
        &self,
        module: usize,
        offset: FileOffset,
        body: &Range<usize>,
    ) -> Option<Frame> {
        let start = self.binary.modules()[module].range.start;
        let map = self.sources[&module].source_map.as_ref()?;
        map.frame(offset.index() - start, body.start - start..body.end - start)
    }

    fn function_name(
        &mut self,
        module: usize,
        function: u32,
        dwarf_name: String,
        mapped_name: String,
    ) -> String {
        let sources = &self.sources[&module];
        let section_name = sources.function_names.get(&function).map(String::as_str);
        // The assembler of the text format makes this name up for a function that has none.
        let dwarf_name = Some(dwarf_name.as_str())
            .filter(|name| !name.is_empty() && !name.starts_with("wasm-function["));
        // Reduced DWARF has only a name's last part, where the name section has its whole path.
        let is_qualified =
            |name: &&str| name.contains("::") || name.starts_with("_Z") || name.starts_with("_R");
        // A source map's names may be those of variables, so the name section goes first.
        let candidates = [
            dwarf_name.filter(|name| name.starts_with("_Z") || name.starts_with("_R")),
            section_name.filter(is_qualified),
            dwarf_name,
            section_name,
            Some(mapped_name.as_str()),
        ];
        if let Some(name) = candidates.into_iter().flatten().find(|at| !at.is_empty()) {
            self.warnings.named = true;
            return name.to_owned();
        }
        let export_name = self.binary.modules()[module].export_name(function);
        if let Some(name) = export_name.filter(|name| !name.is_empty()) {
            return name.to_owned();
        }
        self.warnings.numbered = true;
        match &sources.module_name {
            _ if self.binary.module_count() == 1 => format!("func[{function}]"),
            Some(name) => format!("{name}.func[{function}]"),
            None => format!("module[{module}].func[{function}]"),
        }
    }

    fn demangle(&mut self, mangled: &str) -> String {
        if let Some(name) = self.demangled.get(mangled) {
            return name.clone();
        }
        let name = demangle(mangled);
        self.demangled.insert(mangled.to_owned(), name.clone());
        name
    }
}

/// The module, the index and the body of the function that holds `offset`.
fn function_at(binary: &Binary, offset: FileOffset) -> Option<(&CoreModule, u32, &Range<usize>)> {
    let module = binary.module_at(offset)?;
    let (index, body) = module.function_at(offset)?;
    Some((module, index, body))
}
