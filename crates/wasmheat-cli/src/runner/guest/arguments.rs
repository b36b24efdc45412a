//! The options that say what to run, and how to call it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};

use super::call::{Argument, Call};
use super::file::GuestFile;
use crate::engine::options::WasmtimeOptions;
use crate::input::values::key_and_value;

const PLUGIN_HEADING: &str = "Plugin options";

#[derive(Args, Clone)]
#[group(skip)]
#[command(next_help_heading = "Guest options")]
pub struct Arguments {
    /// Let the guest use a folder, under the same name or as GUEST. Repeatable
    #[arg(long, value_name = "HOST[::GUEST]")]
    pub dir: Vec<String>,

    /// The same, but the guest can only read it. Repeatable
    #[arg(long, value_name = "HOST[::GUEST]")]
    pub read_only_dir: Vec<String>,

    /// Set a variable for the guest, or pass on ours. Repeatable
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,

    /// The program's name, as the guest sees it [default: that of MODULE's file]
    #[arg(long, value_name = "NAME")]
    pub argv0: Option<String>,

    #[arg(long, help = format!("Run a .cwasm file of `wasmtime compile`, from exactly Wasmtime {}. It is native code, so it must be one that you trust", wasmtime_environ::VERSION))]
    allow_precompiled: bool,

    /// Call this export, as in 'add(1, 2)' or 'parse(@input.json)'. A module's bare name takes its
    /// arguments from ARGS. Repeatable
    #[arg(long, value_name = "CALL", help_heading = PLUGIN_HEADING)]
    pub invoke: Vec<String>,

    /// Make this call first, and leave it and instantiation out of `run`'s profile. Repeatable
    #[arg(long, value_name = "CALL", requires = "invoke", help_heading = PLUGIN_HEADING)]
    pub setup: Vec<String>,

    /// Call again, with the same stdin: this many times in all, or for this long, such as 2s
    #[arg(long, value_name = "COUNT|DURATION", value_parser = Repeat::parse, help_heading = PLUGIN_HEADING)]
    pub repeat: Option<Repeat>,

    /// Make a new instance for each repeat, and count that too
    #[arg(long, requires = "repeat", conflicts_with = "setup", help_heading = PLUGIN_HEADING)]
    pub fresh: bool,

    /// Fail unless the last call returns this, or what @FILE holds, and no other returns an error
    #[arg(long, value_name = "VALUE", requires = "invoke", allow_hyphen_values = true, help_heading = PLUGIN_HEADING)]
    pub expect: Option<String>,

    /// The export that gives a module's byte arguments their memory [default: alloc, malloc or the like]
    #[arg(long, value_name = "FUNCTION", help_heading = PLUGIN_HEADING)]
    pub allocate_with: Option<String>,

    /// The export that frees that memory after each call [default: none]
    #[arg(long, value_name = "FUNCTION", help_heading = PLUGIN_HEADING)]
    pub free_with: Option<String>,

    /// Give an Extism plugin this setting. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, help_heading = PLUGIN_HEADING)]
    pub extism_config: Vec<(String, String)>,

    /// Load another module for MODULE to import from as NAME, or another component. Repeatable
    #[arg(long, value_name = "[NAME=]FILE", value_parser = preload, help_heading = PLUGIN_HEADING)]
    pub preload: Vec<(String, String)>,

    /// Stand in for missing imports with functions that return zeros and empty values
    #[arg(long, help_heading = PLUGIN_HEADING)]
    stub_imports: bool,

    /// The same, and this import returns this value. Repeatable
    #[arg(long, value_name = "IMPORT=VALUE", value_parser = key_and_value, help_heading = PLUGIN_HEADING)]
    pub stub: Vec<(String, String)>,

    /// Give the guest clocks that read the same on every run
    #[arg(long)]
    pub fixed_clock: bool,

    /// Give the guest the same random bytes on every run. They are then no secret
    #[arg(long, value_name = "NUMBER")]
    pub seed: Option<u64>,

    /// Take names and lines from an unstripped build, a debug file or a source map. For a
    /// .cwasm, from the .wasm that it was compiled from
    #[arg(long, value_name = "FILE")]
    pub symbols: Option<PathBuf>,

    #[command(flatten)]
    pub wasmtime: WasmtimeOptions,

    /// The module or component (.wasm, .wat, or - for stdin), then its own arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["MODULE", "ARGS"], num_args = 1.., value_hint = ValueHint::AnyPath, help_heading = None::<&str>)]
    pub command: Vec<String>,
}

impl Arguments {
    /// Those that we read, and those that the guest's arguments name in its folders.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let preloads = self.preload.iter().map(|(_, path)| path);
        let own = preloads.chain(&self.command[..1]).map(PathBuf::from);
        let folders = self.dir.iter().chain(&self.read_only_dir);
        let named = folders
            .map(|it| host_and_guest(it))
            .flat_map(|(host, guest)| {
                self.command[1..].iter().map(move |word| {
                    let word = Path::new(
                        word.split_once('=')
                            .map_or(word.as_str(), |(_, value)| value),
                    );
                    Path::new(host).join(word.strip_prefix(guest).unwrap_or(word))
                })
            });
        let calls = self.setup.iter().chain(&self.invoke);
        let calls = calls
            .filter_map(|text| Call::parse(text).ok()?.arguments)
            .flatten();
        let values = self.command[1..].iter().chain(&self.expect);
        let values = calls.chain(values.map(|text| Argument::new(text)));
        let given = values.filter_map(|value| value.file().map(Path::to_owned));
        own.chain(self.symbols.clone())
            .chain(named)
            .chain(given)
            .collect()
    }

    /// The sooner of `-W timeout` and one of our own options that means the same.
    pub fn timeout(&self, own: Option<Duration>) -> Option<Duration> {
        own.into_iter().chain(self.wasmtime.wasm.timeout).min()
    }

    pub fn has_stubs(&self) -> bool {
        self.stub_imports
            || !self.stub.is_empty()
            || self.wasmtime.wasm.unknown_imports_default == Some(true)
    }

    /// For a guest that has failed, perhaps for want of a file.
    pub fn advice_on_folders(&self) -> Option<String> {
        let has_folders = !self.dir.is_empty() || !self.read_only_dir.is_empty();
        let word = self.command[1..]
            .iter()
            .find(|word| Path::new(word).exists())?;
        (!has_folders).then(|| {
            format!("the guest cannot see {word}, as it has no folders; give it one with --dir .")
        })
    }

    /// The first option that only means something for a guest that is run once.
    pub fn for_one_run(&self) -> Option<&'static str> {
        let given = [
            (!self.invoke.is_empty(), "--invoke"),
            (self.repeat.is_some(), "--repeat"),
            (!self.extism_config.is_empty(), "--extism-config"),
            (self.allocate_with.is_some(), "--allocate-with"),
            (self.free_with.is_some(), "--free-with"),
            (!self.preload.is_empty(), "--preload"),
            (self.command.len() > 1, "arguments for the guest"),
        ];
        given
            .into_iter()
            .find_map(|(is_given, name)| is_given.then_some(name))
    }

    pub fn read_main(&self) -> Result<GuestFile> {
        GuestFile::read(
            &self.command[0],
            self.symbols.as_deref(),
            self.allow_precompiled,
        )
    }

    /// The files of `--preload`, in order. Each may be a pipe, which can be read only once.
    pub fn read_preloads(&self) -> Result<Vec<GuestFile>> {
        let paths = self.preload.iter().map(|(_, path)| path);
        paths.map(|path| self.read_other(path)).collect()
    }

    /// A file that `--symbols` is not about.
    pub fn read_other(&self, path: &str) -> Result<GuestFile> {
        GuestFile::read(path, None, self.allow_precompiled)
    }

    pub fn module(&self) -> &Path {
        Path::new(&self.command[0])
    }
}

/// How often the calls are made.
#[derive(Clone, Copy)]
pub enum Repeat {
    Times(u64),
    For(Duration),
}

impl Repeat {
    fn parse(text: &str) -> Result<Self> {
        let Ok(times) = text.parse() else {
            let time = humantime::parse_duration(text).ok();
            return time
                .map(Self::For)
                .context("it must be a count such as 1000, or a time such as 2s");
        };
        ensure!(times > 0, "it must be 1 or more");
        Ok(Self::Times(times))
    }
}

/// The name is empty if only a file is given.
fn preload(text: &str) -> Result<(String, String)> {
    match text.contains('=') {
        true => key_and_value(text),
        false => Ok((String::new(), text.to_owned())),
    }
}

/// The two names of a folder that is given as `HOST[::GUEST]`.
pub fn host_and_guest(folder: &str) -> (&str, &str) {
    folder.split_once("::").unwrap_or((folder, folder))
}
