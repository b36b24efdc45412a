//! Symbol maps, as `wasm-opt --symbolmap` and Emscripten's `--emit-symbol-map` write them: a line
//! `INDEX:NAME` for each function, imports included.

use std::collections::HashMap;

use wasmheat_wasm::CoreModule;

use crate::text;

const MAX_BYTES: usize = 256 << 20;

/// A map has nothing else to compare with the code, so it must have exactly the module's functions.
pub(crate) fn parse(text: &str, module: &CoreModule) -> Result<HashMap<u32, String>, String> {
    if text.len() > MAX_BYTES {
        return Err("it is larger than a symbol map's limit of 256 MiB".to_owned());
    }
    let functions = module.imports.len() + module.bodies.len();
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let mut names = HashMap::new();
    for (number, line) in (1..).zip(text.split(line_end).map(str::trim)) {
        if line.is_empty() {
            continue;
        }
        let entry = line.split_once(':');
        let (index, name) = (entry
            .and_then(|(index, name)| Some((index.parse::<u32>().ok()?, name))))
        .ok_or_else(|| format!("line {number} of the symbol map is not INDEX:NAME"))?;
        if index as usize >= functions {
            return Err(format!(
                "it names function {index}, and the module has {functions}"
            ));
        }
        if names
            .insert(index, unescape(text::cut(name.trim_start())))
            .is_some()
        {
            return Err(format!("line {number} names function {index} again"));
        }
    }
    if names.len() < functions {
        return Err(format!(
            "it names {} functions, and the module has {functions}",
            names.len()
        ));
    }
    // Binaryen calls a function that has no name by a number.
    names.retain(|_, name| !name.bytes().all(|byte| byte.is_ascii_digit()));
    Ok(names)
}

/// Binaryen writes a byte that the text format allows in no name as `\` and two hex digits.
fn unescape(name: &str) -> String {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut rest, mut bytes) = (name.as_bytes(), Vec::with_capacity(name.len()));
    while let Some(byte) = rest.split_off_first() {
        if let (b'\\', [high, low, after @ ..]) = (byte, rest)
            && let Some((high, low)) = digit(high).zip(digit(low))
        {
            bytes.push((high << 4 | low) as u8);
            rest = after;
        } else {
            bytes.push(*byte);
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
