//! Where stored profiles get their symbols, and listings their source, modules and machine code.

mod symbols;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use wasmheat::Wasm;
use wasmheat::profile::{Code, InstructionSet};
use wasmheat_report::{Finder, Toolchain};
use wasmtime::{Engine, Module};

pub use self::symbols::Symbols;
use crate::engine::Backend;

const HEADING: &str = "Listing options";
const MODULE_HELP: &str =
    "The module that was profiled, if it has moved or the profile is a .cpuprofile. Repeatable";
const SYMBOLS_HELP: &str = "Name the frames of a stripped module from its unstripped build, debug file, source map or symbol map";
pub const BASE_SYMBOLS_HELP: &str = "The same as --symbols, for a base of another build";

#[derive(Args, Clone, Default)]
pub struct Sources {
    #[command(flatten)]
    pub folders: Folders,

    #[arg(long, value_name = "FILE", value_parser = file, help = MODULE_HELP)]
    pub module: Vec<PathBuf>,

    #[arg(long, value_name = "FILE", value_parser = file, help = SYMBOLS_HELP)]
    pub symbols: Option<PathBuf>,
}

/// The same for a command that lists no source.
#[derive(Args)]
pub struct Naming {
    #[arg(long, value_name = "FILE", value_parser = file, help = MODULE_HELP)]
    module: Vec<PathBuf>,

    #[arg(long, value_name = "FILE", value_parser = file, help = SYMBOLS_HELP)]
    symbols: Option<PathBuf>,
}

impl Naming {
    pub fn sources(&self) -> Sources {
        Sources {
            module: self.module.clone(),
            symbols: self.symbols.clone(),
            ..Sources::default()
        }
    }
}

#[derive(Args, Clone, Default)]
pub struct Folders {
    /// Show source from this folder too, and not only from the working directory. Repeatable
    #[arg(long, value_name = "DIR", value_parser = folder, help_heading = HEADING)]
    source_dir: Vec<PathBuf>,

    /// Look under the folder TO for the files whose recorded path starts with FROM. Repeatable
    #[arg(long, value_name = "FROM=TO", value_parser = remap, help_heading = HEADING)]
    remap: Vec<(PathBuf, PathBuf)>,
}

impl Sources {
    pub fn input_files(&self) -> impl Iterator<Item = &Path> {
        self.module
            .iter()
            .chain(&self.symbols)
            .map(PathBuf::as_path)
    }

    pub fn finder(&self) -> Finder {
        let mut finder = Finder::default();
        finder.folders.extend(std::env::current_dir());
        finder.folders.extend_from_slice(&self.folders.source_dir);
        finder.remaps.clone_from(&self.folders.remap);
        finder.modules.clone_from(&self.module);
        finder.symbols.clone_from(&self.symbols);
        finder.toolchain = Some(Box::new(Wasmtime));
        finder
    }
}

/// Each of `files` that has this module's symbols, and the module with them.
pub fn fitting_symbols<'a>(
    wasm: &Wasm,
    files: &'a [PathBuf],
) -> impl Iterator<Item = (&'a PathBuf, Wasm)> {
    (files.iter()).filter_map(|file| Some((file, wasm.clone().with_symbols(file).ok()?)))
}

pub fn file(text: &str) -> Result<PathBuf> {
    ensure!(Path::new(text).is_file(), "there is no such file");
    Ok(text.into())
}

fn folder(text: &str) -> Result<PathBuf> {
    ensure!(Path::new(text).is_dir(), "there is no folder `{text}`");
    Ok(text.into())
}

fn remap(text: &str) -> Result<(PathBuf, PathBuf)> {
    let (from, to) = text.split_once('=').context("it has no `=`")?;
    Ok((from.into(), folder(to)?))
}

struct Wasmtime;

impl Toolchain for Wasmtime {
    fn assemble(&self, path: &Path) -> Option<Vec<u8>> {
        Some(Wasm::from_file(path).ok()?.bytes().to_vec())
    }

    fn compile(
        &self,
        module: &[u8],
        functions: &[u32],
        target: InstructionSet,
    ) -> Result<Vec<Code>, String> {
        compile(module, functions, target).map_err(|cause| format!("{cause:#}"))
    }
}

fn compile(module: &[u8], functions: &[u32], target: InstructionSet) -> Result<Vec<Code>> {
    let backend = if target.is_pulley() {
        Backend::Pulley
    } else {
        Backend::Cranelift
    };
    let module = Module::from_binary(&Engine::new(&backend.config()?)?, module)?;
    let ranges: HashMap<_, _> = (module.functions())
        .map(|function| {
            (
                function.index.as_u32(),
                function.offset..function.offset + function.len,
            )
        })
        .collect();
    let origins = module.address_map().into_iter().flatten();
    let origins = Vec::from_iter(origins.filter_map(|(native, wasm)| Some((native, wasm?))));
    let code = |index: &u32| {
        let range = ranges.get(index).context("a function has no code")?;
        let mut code = Code::new("", target, module.text()[range.clone()].to_vec());
        let own = &origins[origins.partition_point(|(native, _)| *native < range.start)..];
        let own = own.iter().take_while(|(native, _)| *native < range.end);
        code.origins = (own.map(|(native, wasm)| ((native - range.start) as u32, *wasm))).collect();
        Ok(code)
    };
    functions.iter().map(code).collect()
}
