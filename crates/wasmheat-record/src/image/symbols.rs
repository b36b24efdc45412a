//! The symbols of an image, which say where each function lies and which one it is.

use std::ops::Range;

use wasmheat_core::code_map::{BUILTIN_PREFIX, TextOffset};

use crate::elf::Symbols;

/// Wasm allows a module a million functions. An outline has a body for each index, used or not.
const MAX_INDICES: u64 = 2_000_000;
const MAX_MODULES: usize = 10_000;
/// Wasmtime cuts a function's name in its symbol to this many bytes.
pub const MAX_NAME_BYTES: usize = 96;

/// A function that was compiled from wasm.
pub struct Function {
    pub text: Range<TextOffset>,
    /// Its core module. Wasmtime numbers its adapters after the modules of the file.
    pub module: usize,
    /// With the imports counted.
    pub index: u32,
    pub name: Option<String>,
}

/// Each helper's trampoline, with the helper's name.
pub type Builtins = Vec<(Range<TextOffset>, String)>;

/// The functions are in the order of the text.
pub fn read(
    symbols: &Symbols,
    text_bytes: u64,
    is_component: bool,
) -> Result<(Vec<Function>, Builtins), &'static str> {
    let (mut functions, mut builtins, mut end) = (Vec::new(), Vec::new(), 0);
    let mut index_counts = Vec::<u64>::new();
    for (range, name) in symbols.iter() {
        if range.start < end || range.end > text_bytes {
            return Err("its functions overlap, or lie outside its code");
        }
        end = range.end;
        let text = TextOffset(range.start as u32)..TextOffset(range.end as u32);
        let name = String::from_utf8_lossy(&name[..name.len().min(2 * MAX_NAME_BYTES)]);
        if let Some(helper) = name.strip_prefix(BUILTIN_PREFIX) {
            builtins.push((text, helper.to_owned()));
        } else if let Some((module, index, name)) = parse(&name, is_component) {
            if module >= if is_component { MAX_MODULES } else { 1 } {
                return Err("it has too many core modules");
            }
            index_counts.resize(index_counts.len().max(module + 1), 0);
            index_counts[module] = index_counts[module].max(u64::from(index) + 1);
            functions.push(Function {
                text,
                module,
                index,
                name: name.map(str::to_owned),
            });
        }
    }
    let mut keys = Vec::from_iter(functions.iter().map(|it| (it.module, it.index)));
    keys.sort_unstable();
    if keys.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err("it has a function twice");
    }
    match index_counts.iter().sum::<u64>() <= MAX_INDICES && builtins.len() < MAX_MODULES {
        true => Ok((functions, builtins)),
        false => Err("it has too many functions"),
    }
}

/// `wasm[M]::function[N]`, which `::NAME` may follow. Before version 9 it was `_wasm_function_N`,
/// which does not tell a component's modules apart.
fn parse(symbol: &str, is_component: bool) -> Option<(usize, u32, Option<&str>)> {
    if let Some(index) = symbol.strip_prefix("_wasm_function_") {
        return (!is_component).then_some((0, index.parse().ok()?, None));
    }
    let (module, rest) = symbol.strip_prefix("wasm[")?.split_once("]::function[")?;
    let (index, rest) = rest.split_once(']')?;
    Some((
        module.parse().ok()?,
        index.parse().ok()?,
        rest.strip_prefix("::"),
    ))
}
