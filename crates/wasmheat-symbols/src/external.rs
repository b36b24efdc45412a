//! Symbols that live in another file: telling its kind, and checking that it fits.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use wasmheat_wasm::input::decode_text;
use wasmheat_wasm::{Binary, MAGIC};

use crate::dwarf::{Dwarf, SplitFiles};
use crate::links::Links;
use crate::source_map::SourceMap;
use crate::symbol_map;

/// Symbols that the user has supplied for a core module.
pub(crate) enum Supplied {
    Module(Holder),
    /// A `.dwp` file.
    Package(Binary),
    SourceMap(SourceMap),
    /// The names of functions, by index.
    SymbolMap(HashMap<u32, String>),
}

/// A core module that has sections of symbols.
pub(crate) struct Holder {
    pub file: Binary,
    pub module: usize,
    /// `None` for the module that is described, and for one that is no file.
    pub path: Option<PathBuf>,
}

/// What the file at `path` has for each core module of `binary`, or why it is not that binary's.
pub(crate) fn supply(
    binary: &Binary,
    bytes: Vec<u8>,
    path: &Path,
) -> Result<HashMap<usize, Supplied>, String> {
    // A component's shims match any other's, so it is the largest module that must match.
    let modules = binary.modules().iter().enumerate();
    let (main, core) = modules
        .max_by_key(|(_, module)| module.code.len())
        .ok_or("the component holds no code")?;
    if !bytes.starts_with(MAGIC) {
        let (text, _) = decode_text(&bytes);
        let supplied = match text.as_bytes().trim_ascii_start() {
            [b'{', ..] => Supplied::SourceMap(SourceMap::parse(&text, core)?),
            [b'0'..=b'9', ..] => Supplied::SymbolMap(symbol_map::parse(&text, core)?),
            _ => return Err("it is not WebAssembly, a source map or a symbol map".to_owned()),
        };
        return Ok(HashMap::from([(main, supplied)]));
    }
    let symbols = Binary::parse(bytes).map_err(|cause| cause.to_string())?;
    if SplitFiles::is_package(&symbols) {
        check_package(binary, main, &symbols)?;
        return Ok(HashMap::from([(main, Supplied::Package(symbols))]));
    }
    let mut supplied = HashMap::new();
    for module in 0..binary.module_count() {
        match matching_module(binary, module, &symbols) {
            Ok(index) => {
                let holder = Holder {
                    file: symbols.clone(),
                    module: index,
                    path: Some(path.to_owned()),
                };
                supplied.insert(module, Supplied::Module(holder));
            }
            Err(reason) if module == main => return Err(reason.to_owned()),
            Err(_) => {}
        }
    }
    Ok(supplied)
}

fn check_package(binary: &Binary, module: usize, package: &Binary) -> Result<(), &'static str> {
    if !Dwarf::is_present(binary, module) {
        return Err(
            "a .dwp file only completes DWARF, and the module has none; give the \
                    unstripped build, with the .dwp file beside it",
        );
    }
    let mut links = Links::closed();
    let mut files = SplitFiles::new(&mut links, None, Some(package.clone()));
    match Dwarf::load((binary, module), (binary, module), &mut files) {
        Ok(dwarf) if dwarf.has_split_units() => Ok(()),
        _ => Err("it has none of the module's units"),
    }
}

/// The core module of `symbols` that describes `module` of `binary`, or why none does.
pub(crate) fn matching_module(
    binary: &Binary,
    module: usize,
    symbols: &Binary,
) -> Result<usize, &'static str> {
    let mut reason = "it holds no core module";
    // Modules with equal code can have different names, so the same position goes first.
    let count = symbols.module_count();
    for candidate in (module..count).chain(0..module.min(count)) {
        match compare(binary, module, symbols, candidate) {
            Ok(()) => return Ok(candidate),
            Err(difference) => reason = difference,
        }
    }
    Err(reason)
}

fn compare(
    binary: &Binary,
    module: usize,
    symbols: &Binary,
    candidate: usize,
) -> Result<(), &'static str> {
    let build_ids = (binary.custom_section(module, "build_id"))
        .zip(symbols.custom_section(candidate, "build_id"));
    if build_ids.is_some_and(|(ours, theirs)| ours != theirs) {
        return Err("its build id differs");
    }
    let our_code = &binary.bytes()[binary.modules()[module].code.clone()];
    let their_code = &symbols.bytes()[symbols.modules()[candidate].code.clone()];
    if !their_code.is_empty() {
        return (our_code == their_code)
            .then_some(())
            .ok_or("its code differs");
    }
    if build_ids.is_some() || dwarf_lines_up(binary, module, symbols, candidate) {
        return Ok(());
    }
    Err("it has no code, build id or DWARF that matches")
}

/// Whether the candidate's DWARF knows some of the module's functions and misplaces none.
fn dwarf_lines_up(binary: &Binary, module: usize, symbols: &Binary, candidate: usize) -> bool {
    let mut links = Links::closed();
    let mut files = SplitFiles::new(&mut links, None, None);
    Dwarf::load((symbols, candidate), (binary, module), &mut files).is_ok_and(|it| it.lines_up())
}
