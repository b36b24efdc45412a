//! A file to run: wasm, or what `wasmtime compile` has made of it.
#![allow(unsafe_code)]

use std::path::Path;

use anyhow::{Context, Result, bail};
use wasmheat::{Profiler, Wasm};
use wasmheat_wasm::input::Input;
use wasmtime::component::Component;
use wasmtime::{Engine, Module, Precompiled};

use crate::engine::with_progress;

/// As the path of a file, this means stdin.
const STDIN: &str = "-";
const MAX_BYTES: u64 = 2 << 30;

pub struct GuestFile {
    pub name: String,
    content: Content,
}

enum Content {
    Wasm(Wasm),
    Precompiled {
        image: Vec<u8>,
        is_component: bool,
        original: Option<Wasm>,
    },
}

/// A guest's own file, and those of `--preload`.
#[derive(Clone, Copy)]
pub struct GuestFiles<'a> {
    pub main: &'a GuestFile,
    pub preloads: &'a [GuestFile],
}

/// Turns files into code that the profiler knows.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub engine: &'a Engine,
    pub profiler: &'a Profiler,
    pub quiet: bool,
}

impl GuestFile {
    /// The `symbols` of a precompiled file are the wasm that it was compiled from.
    pub fn read(name: &str, symbols: Option<&Path>, allows_precompiled: bool) -> Result<Self> {
        let path = Path::new(name);
        let unreadable = || format!("cannot read {name}");
        let wasm = if name == STDIN || allows_precompiled {
            let input = if name == STDIN {
                Input::stdin()
            } else {
                Input::any(path)
            };
            let bytes = input
                .and_then(|it| it.read(MAX_BYTES))
                .with_context(unreadable)?;
            match Engine::detect_precompiled(&bytes).filter(|_| allows_precompiled) {
                Some(kind) => return Self::precompiled(name, bytes, kind, symbols),
                None if allows_precompiled && bytes.starts_with(b"\x7fELF") => {
                    bail!("{name} is cut short or damaged, or is not from `wasmtime compile`")
                }
                // With its path, it can lead to its debug files.
                None if name != STDIN && path.is_file() => Wasm::from_file(path)?,
                None => Wasm::from_bytes(if name == STDIN { "stdin" } else { name }, bytes)?,
            }
        } else {
            Wasm::from_file(path)?
        };
        Ok(Self::new(
            name,
            symbols.iter().try_fold(wasm, Wasm::with_symbols)?,
        ))
    }

    pub fn new(name: &str, wasm: Wasm) -> Self {
        Self {
            name: name.to_owned(),
            content: Content::Wasm(wasm),
        }
    }

    fn precompiled(
        name: &str,
        image: Vec<u8>,
        kind: Precompiled,
        original: Option<&Path>,
    ) -> Result<Self> {
        let original = original.map(Wasm::from_file).transpose();
        let content = Content::Precompiled {
            image,
            is_component: kind == Precompiled::Component,
            original: original.context(
                "the --symbols of a precompiled file are the .wasm file that it was compiled from",
            )?,
        };
        Ok(Self {
            name: name.to_owned(),
            content,
        })
    }

    /// `None` for precompiled code whose original is not known.
    pub fn wasm(&self) -> Option<&Wasm> {
        match &self.content {
            Content::Wasm(wasm) => Some(wasm),
            Content::Precompiled { original, .. } => original.as_ref(),
        }
    }

    /// The wasm, for something that changes it.
    pub fn to_rewrite(&self) -> Result<&Wasm> {
        let wasm = self.wasm().filter(|_| !self.is_precompiled());
        wasm.with_context(|| {
            format!(
                "{} is precompiled, so it can get no probes and can only be sampled; use -e cpu or \
                 wall, or give the .wasm file that it was compiled from",
                self.name
            )
        })
    }

    /// The size of its code sections.
    pub fn code_bytes(&self) -> Option<u64> {
        let modules = self.wasm()?.binary().modules().iter();
        Some(modules.map(|module| module.code.len() as u64).sum())
    }

    pub fn is_precompiled(&self) -> bool {
        matches!(self.content, Content::Precompiled { .. })
    }

    pub fn is_component(&self) -> bool {
        match &self.content {
            Content::Wasm(wasm) => wasm.is_component(),
            Content::Precompiled { is_component, .. } => *is_component,
        }
    }
}

impl<'a> GuestFiles<'a> {
    /// Whether they must be run as tasks. Any component can be.
    pub fn may_be_async(self) -> bool {
        (self.all()).any(|file| file.wasm().map_or(file.is_component(), Wasm::is_async))
    }

    pub fn has_interpreter(self) -> bool {
        (self.all()).any(|file| file.wasm().is_some_and(Wasm::is_interpreted))
    }

    fn all(self) -> impl Iterator<Item = &'a GuestFile> {
        self.preloads.iter().chain([self.main])
    }
}

impl Loader<'_> {
    pub fn module(self, file: &GuestFile) -> Result<Module> {
        let Content::Precompiled { image, .. } = &file.content else {
            return self.compile(file, |wasm| self.profiler.compile_module(self.engine, wasm));
        };
        // SAFETY: With `--allow-precompiled`, the user vouches that Wasmtime has made this file.
        let module = unsafe { Module::deserialize(self.engine, image) };
        let module = module.map_err(|cause| unusable(file, cause))?;
        match file.wasm() {
            Some(wasm) => self.profiler.add_module(&module, wasm)?,
            None => self.profiler.add_precompiled_module(&module, &file.name)?,
        }
        Ok(module)
    }

    pub fn component(self, file: &GuestFile) -> Result<Component> {
        let Content::Precompiled { image, .. } = &file.content else {
            return self.compile(file, |wasm| {
                self.profiler.compile_component(self.engine, wasm)
            });
        };
        // SAFETY: As for a module.
        let component = unsafe { Component::deserialize(self.engine, image) };
        let component = component.map_err(|cause| unusable(file, cause))?;
        match file.wasm() {
            Some(wasm) => self.profiler.add_component(&component, wasm)?,
            None => (self.profiler).add_precompiled_component(&component, &file.name)?,
        }
        Ok(component)
    }

    fn compile<T>(
        self,
        file: &GuestFile,
        compile: impl FnOnce(&Wasm) -> Result<T, wasmheat::Error>,
    ) -> Result<T> {
        let wasm = file.to_rewrite()?;
        Ok(with_progress(&file.name, wasm, self.quiet, || {
            compile(wasm)
        })?)
    }
}

fn unusable(file: &GuestFile, cause: wasmtime::Error) -> anyhow::Error {
    // Wasmtime's patch releases change the format too, and it does not tell them apart itself.
    anyhow::anyhow!(
        "cannot load {}, which is from another release of Wasmtime or has other options: {cause:#}; \
         compile it with exactly Wasmtime {}, and give the same -W, -O and -C options here \
         (the epoch sampler needs -W epoch-interruption in both)",
        file.name,
        wasmtime_environ::VERSION
    )
}
