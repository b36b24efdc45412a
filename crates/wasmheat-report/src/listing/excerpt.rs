//! A core module with all but some function bodies taken out.
//!
//! Printing or compiling it takes as long as those few functions do, and not as the whole module.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use wasm_encoder::{CodeSection, DataSection, RawSection, SectionId};
use wasmheat_symbols::demangle;
use wasmheat_wasm::CoreModule;
use wasmparser::{BinaryReader, DataSectionReader, Validator, WasmFeatures};

use super::instruction::{Flow, Instruction};

/// No locals, `unreachable` and `end`, which is valid for any type.
const EMPTY_BODY: [u8; 3] = [0, 0, 0x0b];
/// Each call spells its callee's name out. This leaves room to demangle most.
const MAX_LINE_BYTES: usize = 4096;

pub(super) struct Excerpt {
    pub bytes: Vec<u8>,
    /// In the order of the file.
    pub functions: Vec<Kept>,
}

pub(super) struct Kept {
    pub index: u32,
    /// Where its body starts in the original file.
    pub original: u32,
    /// Its body in the excerpt.
    body: Range<usize>,
}

impl Kept {
    /// The address in the original file of an offset in the excerpt.
    pub fn address(&self, offset: usize) -> u32 {
        self.original + (offset.clamp(self.body.start, self.body.end - 1) - self.body.start) as u32
    }
}

impl Excerpt {
    /// Keeps the bodies that start at `wanted`, of a core module of `file`.
    pub fn new(
        file: &[u8],
        original: &CoreModule,
        wanted: &BTreeSet<u32>,
    ) -> wasmparser::Result<Self> {
        let (mut module, mut functions) = (wasm_encoder::Module::new(), Vec::new());
        for section in &original.sections {
            let (id, data) = (section.id, &file[section.content.clone()]);
            if id == u8::from(SectionId::Code) {
                functions = add_code(&mut module, file, original, wanted);
            } else if id == u8::from(SectionId::Data) {
                let mut empty = DataSection::new();
                for segment in DataSectionReader::new(BinaryReader::new(data, 0))? {
                    segment?;
                    empty.passive([]);
                }
                module.section(&empty);
            } else if section.name.as_ref().is_none_or(|name| name == "name") {
                module.section(&RawSection { id, data });
            }
        }
        let bytes = module.finish();
        // The printer panics on some invalid modules.
        Validator::new_with_features(WasmFeatures::all()).validate_all(&bytes)?;
        Ok(Self { bytes, functions })
    }

    /// The instructions of each kept function.
    pub fn print(&self) -> Result<Vec<Vec<Instruction>>, String> {
        let mut lines = Lines {
            functions: &self.functions,
            printed: vec![Vec::new(); self.functions.len()],
            current: None,
        };
        let mut config = wasmprinter::Config::new();
        (config.indent_text(" ").print(&self.bytes, &mut lines))
            .map_err(|cause| cause.to_string())?;
        lines.printed.iter_mut().for_each(|body| describe(body));
        Ok(lines.printed)
    }
}

/// Adds the code section, with every body empty but those that start at `wanted`.
fn add_code(
    module: &mut wasm_encoder::Module,
    file: &[u8],
    original: &CoreModule,
    wanted: &BTreeSet<u32>,
) -> Vec<Kept> {
    let (mut code, mut functions) = (CodeSection::new(), Vec::new());
    for (index, body) in (original.imports.len() as u32..).zip(&original.bodies) {
        let original = body.start as u32;
        if wanted.contains(&original) {
            code.raw(&file[body.clone()]);
            let body = code.byte_len() - body.len()..code.byte_len();
            functions.push(Kept {
                index,
                original,
                body,
            });
        } else {
            code.raw(&EMPTY_BODY);
        }
    }
    let start = module.section(&code).len() - code.byte_len();
    for kept in &mut functions {
        kept.body = start + kept.body.start..start + kept.body.end;
    }
    functions
}

/// Takes the lines of the kept functions, and drops all others.
struct Lines<'a> {
    functions: &'a [Kept],
    printed: Vec<Vec<Instruction>>,
    current: Option<usize>,
}

impl wasmprinter::Print for Lines<'_> {
    fn write_str(&mut self, text: &str) -> io::Result<()> {
        if let Some(line) = self.current.and_then(|at| self.printed[at].last_mut()) {
            let room = MAX_LINE_BYTES.saturating_sub(line.text.len());
            line.text.push_str(&text[..text.floor_char_boundary(room)]);
        }
        Ok(())
    }

    fn newline(&mut self) -> io::Result<()> {
        self.current = None;
        Ok(())
    }

    fn start_line(&mut self, offset: Option<usize>) {
        let Some(offset) = offset else {
            return;
        };
        let position = (self.functions).partition_point(|kept| kept.body.end <= offset);
        if let Some(kept) =
            (self.functions.get(position)).filter(|kept| kept.body.contains(&offset))
        {
            self.current = Some(position);
            self.printed[position].push(Instruction {
                offset: kept.address(offset),
                origin: kept.address(offset),
                ..Instruction::default()
            });
        }
    }

    fn print_custom_section(&mut self, _: &str, _: usize, _: &[u8]) -> io::Result<bool> {
        Ok(true)
    }
}

fn describe(body: &mut [Instruction]) {
    let mut follows_a_label = false;
    for instruction in body {
        let text = &mut instruction.text;
        instruction.depth = text.len() - text.trim_start().len();
        text.drain(..instruction.depth);
        if text == ")" {
            *text = "end".to_owned();
        } else if text.contains(['$', ';']) {
            *text = demangled(&text.replace(";; label = ", ";; "));
        }
        instruction.flow = match instruction.opcode() {
            "br" | "br_table" | "return" | "unreachable" | "else" => Flow::Leave,
            "if" => Flow::Branch,
            opcode if opcode.starts_with("return_") || opcode.contains("throw") => Flow::Leave,
            opcode if opcode.starts_with("br_") => Flow::Branch,
            opcode if opcode.starts_with("call") => Flow::Call,
            _ => Flow::Next,
        };
        instruction.is_target = follows_a_label;
        follows_a_label = matches!(instruction.opcode(), "loop" | "end");
    }
}

fn demangled(line: &str) -> String {
    let words = line.split(' ').map(|word| match word.strip_prefix('$') {
        Some(name) if name.starts_with("_R") || name.starts_with("_Z") => {
            format!("${}", demangle(name))
        }
        _ => word.to_owned(),
    });
    Vec::from_iter(words).join(" ")
}
