//! Finding CPython's runtime in a module, or among the shared libraries of a component.

use memchr::memmem;
use wasmheat_wasm::{Binary, CoreModule};

use super::layout::{COOKIE, FILES, Layout};
use crate::image::{Read, initial_memory};
use crate::languages::Symbols;

const MINOR_VERSIONS: std::ops::RangeInclusive<u32> = 11..=14;
pub(super) const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

pub(super) struct Located {
    /// The core module with the interpreter's code.
    pub module: usize,
    pub runtime: u64,
    pub layout: Layout,
    /// The address of its version, and that.
    pub version: (u64, u32),
}

/// `None` unless the guest has CPython in it.
pub(super) fn locate(symbols: &mut dyn Symbols) -> Option<Result<Located, String>> {
    let binary = symbols.binary().clone();
    // A component's linker also exports the interpreter's functions, from a small module.
    let library = library_base(&binary);
    let candidates =
        (0..binary.module_count()).filter(|module| has_python(&binary, *module, library.is_some()));
    let module = candidates.max_by_key(|module| binary.modules()[*module].code.len())?;
    let types = symbols.dwarf(module).map(|dwarf| dwarf.types(&FILES));

    let (memory_module, base) = library.unwrap_or((module, 0));
    let Some(image) = initial_memory(&binary, memory_module) else {
        return Some(Err("there is not enough memory for its data".to_owned()));
    };
    let address = |name: &str| {
        let exported = exported_constant(&binary.modules()[module], |it| it == name);
        let address = exported.map(|offset| base + offset);
        address.or_else(|| {
            types
                .as_ref()?
                .variable(name)
                .filter(|at| *at <= u32::MAX.into())
        })
    };
    // The cookie is in the interpreter's strings too, but with no version after it.
    let with_cookie = || {
        let mut found = memmem::find_iter(&image, COOKIE).map(|at| at as u64);
        found.find(|at| {
            image
                .u64_at(at + 8)
                .is_some_and(|version| version >> 24 == 3)
        })
    };
    let locate = || {
        if binary.modules()[module].memories.iter().any(|it| it.shared) {
            return Err("its CPython has threads".to_owned());
        }
        const HELP: &str =
            "build it with DWARF, or give such a build as its symbols (--symbols FILE)";
        let runtime = (address("_PyRuntime").or_else(with_cookie))
            .ok_or_else(|| format!("CPython's runtime state was not found; {HELP}"))?;
        let has_cookie = image.bytes_at(runtime, 8) == Some(COOKIE);
        let version = if has_cookie {
            Some(runtime + 8)
        } else {
            address("Py_Version")
        };
        let version = (version.and_then(|at| Some((at, image.u32_at(at)?))))
            .filter(|(_, version)| version >> 24 == 3)
            .ok_or("it has a CPython older than 3.11, or one that is linked only when it runs")?;
        let minor = version.1 >> 16 & 0xff;
        if !MINOR_VERSIONS.contains(&minor) {
            let (oldest, newest) = MINOR_VERSIONS.into_inner();
            return Err(format!(
                "it has CPython 3.{minor}, and only 3.{oldest} to 3.{newest} are known"
            ));
        }
        let layout = (has_cookie
            .then(|| Layout::from_debug_offsets(&image, runtime, minor))
            .flatten())
        .or_else(|| Layout::from_dwarf(types.as_ref()?))
        .ok_or_else(|| format!("the structs of this CPython 3.{minor} are not known; {HELP}"))?;
        Ok(Located {
            module,
            runtime,
            layout,
            version,
        })
    };
    Some(locate())
}

/// Cheap enough to ask of every module.
fn has_python(binary: &Binary, module: usize, has_library: bool) -> bool {
    /// The start of a message that every CPython has, stripped or not.
    const MESSAGE: &[u8] = b"Python runtime state: ";
    let core = &binary.modules()[module];
    let holds = |bytes: &[u8], text: &[u8]| memmem::find(bytes, text).is_some();
    let exports = |(index, name)| name == EVALUATOR && core.body(index).is_some();
    !core.bodies.is_empty()
        && (core.exported_functions().any(exports)
            || !has_library && holds(&binary.bytes()[core.data.clone()], MESSAGE))
}

/// A component's linker keeps the memory in a module of its own, which says where each library is.
fn library_base(binary: &Binary) -> Option<(usize, u64)> {
    let is_base = |name: &str| name.starts_with("libpython") && name.ends_with(":memory_base");
    let mut modules = binary.modules().iter().enumerate();
    modules.find_map(|(index, module)| Some((index, exported_constant(module, is_base)?)))
}

fn exported_constant(module: &CoreModule, is_wanted: impl Fn(&str) -> bool) -> Option<u64> {
    let mut wanted = module.linked_globals().filter(|(_, name)| is_wanted(name));
    let value = wanted.find_map(|(index, _)| module.globals.get(index as usize)?.initial);
    value.filter(|value| *value <= u32::MAX.into())
}
