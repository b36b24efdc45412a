//! Adding functions that are written in the text format to a module.

use std::collections::HashMap;
use std::convert::Infallible;

use wasm_encoder::ValType;
use wasm_encoder::reencode::{self, Reencode};
use wasmheat_wasm::constant;
use wasmparser::{Parser, Payload, TypeRef};

use super::editor::ModuleEditor;

/// Pairs each constant's path with its value, for [`fill_in`].
macro_rules! constants {
    ($($name:path),* $(,)?) => { [$((stringify!($name), $name.to_string())),*] };
}
pub(crate) use constants;

/// Replaces each `{name}` in `text` by its value.
pub(crate) fn fill_in(text: &str, values: &[(&str, String)]) -> String {
    let mut parts = text.split('{');
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').expect("our text closes its braces");
        let value = values.iter().find(|(known, _)| *known == name);
        filled += &value.unwrap_or_else(|| panic!("{name} has no value")).1;
        filled += rest;
    }
    filled
}

pub(crate) fn assemble(fields: &str) -> Vec<u8> {
    wat::parse_str(format!("(module {fields})")).expect("our text is well formed")
}

/// Appends the functions and globals of `fields`, and returns the indices of its exports.
///
/// `imports` has the index in the module for each function or memory that they import, in order.
pub(crate) fn link(
    editor: &mut ModuleEditor<'_>,
    fields: &str,
    imports: &[u32],
) -> HashMap<String, u32> {
    let linked = Indices::default().link(editor, &assemble(fields), imports);
    linked.expect("our text is valid")
}

/// By an index in the text, that in the module.
#[derive(Default)]
struct Indices {
    functions: Vec<u32>,
    globals: Vec<u32>,
    memories: Vec<u32>,
}

impl Indices {
    fn link(
        mut self,
        editor: &mut ModuleEditor<'_>,
        wasm: &[u8],
        imports: &[u32],
    ) -> Result<HashMap<String, u32>, reencode::Error> {
        let (mut types, mut exports, mut next_body) = (Vec::new(), HashMap::new(), 0);
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::TypeSection(section) => {
                    for ty in section.into_iter_err_on_gc_types() {
                        let ty = self.func_type(ty?)?;
                        types.push(editor.add_type(ty.params(), ty.results()));
                    }
                }
                Payload::ImportSection(section) => {
                    for (import, index) in section.into_imports().zip(imports) {
                        match import?.ty {
                            TypeRef::Memory(_) => self.memories.push(*index),
                            _ => self.functions.push(*index),
                        }
                    }
                    next_body = self.functions.len();
                }
                Payload::FunctionSection(section) => {
                    for ty in section {
                        self.functions
                            .push(editor.declare_function(types[ty? as usize]));
                    }
                }
                Payload::GlobalSection(section) => {
                    for global in section {
                        let global = global?;
                        let ty: ValType = self.val_type(global.ty.content_type)?;
                        let initial = constant(&global.init_expr).unwrap_or(0);
                        self.globals.push(editor.add_global(ty, initial));
                    }
                }
                Payload::ExportSection(section) => {
                    for export in section {
                        let export = export?;
                        exports.insert(
                            export.name.to_owned(),
                            self.functions[export.index as usize],
                        );
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    let mut function = self.new_function_with_parsed_locals(&body)?;
                    let mut operators = body.get_operators_reader()?;
                    while !operators.eof() {
                        function.instruction(&self.parse_instruction(&mut operators)?);
                    }
                    editor.set_body(self.functions[next_body], function.into());
                    next_body += 1;
                }
                _ => {}
            }
        }
        Ok(exports)
    }
}

impl Reencode for Indices {
    type Error = Infallible;

    fn function_index(&mut self, index: u32) -> Result<u32, reencode::Error> {
        Ok(self.functions[index as usize])
    }

    fn global_index(&mut self, index: u32) -> Result<u32, reencode::Error> {
        Ok(self.globals[index as usize])
    }

    fn memory_index(&mut self, index: u32) -> Result<u32, reencode::Error> {
        Ok(self.memories[index as usize])
    }
}
