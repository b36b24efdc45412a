//! What to do about imports that nothing provides.

use std::fmt;

use wasmtime::{Linker, Module, Store};

use crate::runner::guest::program::listing;
use crate::runner::guest::wasi::Host;

/// The modules and names of the imports that are missing. There is at least one.
#[derive(Debug)]
pub struct Missing(Vec<(String, String)>);

pub fn check(
    linker: &Linker<Host>,
    store: &mut Store<Host>,
    module: &Module,
) -> Result<(), Missing> {
    let missing = (module.imports())
        .filter(|import| linker.get_by_import(&mut *store, import).is_none())
        .map(|import| (import.module().to_owned(), import.name().to_owned()));
    let missing = Vec::from_iter(missing);
    if missing.is_empty() {
        Ok(())
    } else {
        Err(Missing(missing))
    }
}

const BROWSER: &str = "a browser or another JavaScript host";

/// The host that a toolchain expects, by an import that it adds, and how to build for WASI instead.
fn origin(module: &str, name: &str) -> Option<(&'static str, &'static str)> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    Some(match (module, name) {
        _ if starts(&["__wbindgen_", "__wbg_"]) => (
            BROWSER,
            "build with --target wasm32-wasip1, without wasm-bindgen",
        ),
        ("gojs" | "go", _) => (BROWSER, "build with GOOS=wasip1"),
        ("env", _) if starts(&["emscripten_", "_emscripten_", "__syscall_", "_embind_"]) => {
            (BROWSER, "build with Emscripten's -sSTANDALONE_WASM")
        }
        // Emscripten shortens the names when it optimizes.
        ("a", "a") => (BROWSER, "build with Emscripten's -sSTANDALONE_WASM"),
        ("env", "abort") => (
            BROWSER,
            "for AssemblyScript, build with @assemblyscript/wasi-shim",
        ),
        ("wasm:js-string", _) => (BROWSER, "build for WASI"),
        _ if module.ends_with(".js") => (BROWSER, "build for WASI"),
        ("wasi", "thread-spawn") => ("a host with wasi-threads", "build without threads"),
        _ if module.starts_with("wasi:") => {
            ("a component", "wrap it with `wasm-tools component new`")
        }
        _ => return None,
    })
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = listing(
            self.0
                .iter()
                .map(|(module, name)| format!("{module}.{name}")),
        );
        match self
            .0
            .iter()
            .find_map(|(module, name)| origin(module, name))
        {
            Some((BROWSER, remedy)) => write!(
                f,
                "the module is made for {BROWSER}, and imports {names}; {remedy}, or run it \
                 under `wasmheat record -- node`, or call a part that needs none of them with \
                 --stub-imports --invoke FUNCTION"
            ),
            None if self.0.iter().any(|(_, name)| name == "__linear_memory") => {
                write!(f, "it is an object file; link it into a module first")
            }
            Some((host, remedy)) => write!(
                f,
                "the module is made for {host}, and imports {names}; {remedy}, or call a part \
                 that needs none of them with --stub-imports --invoke FUNCTION"
            ),
            None => write!(
                f,
                "the module imports what WASI does not have: {names}; give it with --preload \
                 NAME=FILE, stand in for it with --stub-imports, or profile it in its own host \
                 with the library"
            ),
        }
    }
}

impl std::error::Error for Missing {}
