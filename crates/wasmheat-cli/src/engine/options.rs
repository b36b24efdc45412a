//! Wasmtime's own `-W`, `-S`, `-O` and `-C` options, as its crate parses them.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use wasmheat_wasm::input::{Input, decode_text};
use wasmtime::{Inlining, Strategy};
use wasmtime_cli_flags::{CommonOptions, DebugOptions, RecordOptions};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// What the memory of exact probes declares, and so what a limit on memories must allow.
const EXACT_PROBE_BYTES: u64 = 3 << 16;

/// Their fields are filled in, and none is one that we leave out.
#[derive(Clone)]
pub struct WasmtimeOptions(Box<CommonOptions>);

/// What is put into the guest, which some options cannot go with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probes {
    None,
    Heap,
    Exact,
    /// Those of `pgo`, with the size of the largest memory that they add.
    Training {
        memory_bytes: Option<u64>,
    },
}

impl WasmtimeOptions {
    fn new(mut options: CommonOptions) -> Result<Self> {
        if let Some(path) = options.config.take() {
            let file = read_file(&path)?;
            (options.opts, options.codegen) = (file.opts, file.codegen);
            (options.wasm, options.wasi) = (file.wasm, file.wasi);
            (options.debug, options.record) = (file.debug, file.record);
        }
        // This is the one public way to have the flags applied. It would also set up a log, for
        // which the crate has no support here.
        let logged = options.init_logging();
        let options = Self(Box::new(options));
        options.check_support()?;
        logged?;
        Ok(options)
    }

    fn check_support(&self) -> Result<()> {
        let (wasm, wasi) = (&self.wasm, &self.wasi);
        let is_on = |option: Option<bool>| option == Some(true);
        let allowed_debug = DebugOptions {
            debug_info: self.debug.debug_info,
            ..DebugOptions::default()
        };
        let left_out = "wasmheat is built without it";
        let gone = "Wasmtime 48 no longer has it";
        refuse(&[
            (
                self.codegen.compiler == Some(Strategy::Winch),
                "-C compiler=winch",
                left_out,
            ),
            (is_on(wasm.stack_switching), "-W stack-switching", left_out),
            (is_on(wasm.wmemcheck), "-W wmemcheck", left_out),
            (
                is_on(wasi.nn) || !wasi.nn_graph.is_empty(),
                "-S nn",
                left_out,
            ),
            (
                self.opts.pooling_memory_protection_keys.is_some(),
                "-O pooling-memory-protection-keys",
                left_out,
            ),
            (self.record != RecordOptions::default(), "-R", left_out),
            (
                self.debug != allowed_debug,
                "-D",
                "of its options wasmheat takes only debug-info, as it makes backtraces and names itself",
            ),
            (is_on(wasi.threads), "-S threads", gone),
            (wasi.preview2 == Some(false), "-S preview2=n", gone),
            (is_on(wasi.listenfd), "-S listenfd", gone),
            (!wasi.tcplisten.is_empty(), "-S tcplisten", gone),
            (
                wasi.cli.is_some() && wasi.common.is_some(),
                "-S common",
                "it is an old name of -S cli, which is given too",
            ),
        ])
    }

    /// Refuses the options under which a guest with probes would not do what it does without.
    pub fn check_probes(&self, probes: Probes) -> Result<()> {
        let (wasm, opts) = (&self.wasm, &self.opts);
        let memory_bytes = match probes {
            Probes::None => return Ok(()),
            Probes::Heap => None,
            Probes::Exact => Some(EXACT_PROBE_BYTES),
            Probes::Training { memory_bytes } => memory_bytes,
        };
        let (has_memory, is_heap) = (memory_bytes.is_some(), probes == Probes::Heap);
        let is_off = |option: Option<bool>| option.or(wasm.all_proposals) == Some(false);
        let is_too_small = (memory_bytes.zip(wasm.max_memory_size))
            .is_some_and(|(needed, limit)| needed > limit as u64);
        let may_inline = self.codegen.inlining.is_some_and(|it| it != Inlining::No);
        let made_by_us =
            "wasmheat makes the guest's memories itself here; it works with -e cpu, wall and heap";
        let counted = "the probes have a memory of their own, which it would count; it works with -e cpu, wall and heap";
        refuse(&[
            (
                wasm.fuel.is_some(),
                "-W fuel",
                "the probes would burn some of it; it works with -e cpu and wall, and with -e fuel --sampler epoch",
            ),
            (
                has_memory && opts.pooling_allocator == Some(true),
                "-O pooling-allocator",
                made_by_us,
            ),
            (
                has_memory && opts.memory_init_cow == Some(true),
                "-O memory-init-cow",
                made_by_us,
            ),
            (
                has_memory && wasm.max_memories.is_some(),
                "-W max-memories",
                counted,
            ),
            (
                is_too_small,
                "-W max-memory-size",
                "it is too small for the probes' own memory; raise it",
            ),
            (
                has_memory && is_off(wasm.multi_memory),
                "-W multi-memory=n",
                "the probes need a memory of their own; after -W all-proposals=n, add -W multi-memory=y",
            ),
            (
                is_heap && is_off(wasm.tail_call),
                "-W tail-call=n",
                "the heap's probes make tail calls",
            ),
            (
                is_heap && may_inline,
                "-C inlining",
                "the heap's probes must stay functions of their own",
            ),
        ])
    }
}

/// Fails with the first of these options that is given, and the reason that stands beside it.
pub fn refuse(options: &[(bool, &str, &str)]) -> Result<()> {
    match options.iter().find(|(is_given, ..)| *is_given) {
        Some((_, name, reason)) => bail!("{name} cannot be used: {reason}"),
        None => Ok(()),
    }
}

fn read_file(path: &Path) -> Result<CommonOptions> {
    ensure!(
        path.exists() || !path.to_string_lossy().contains('='),
        "--config takes a file of Wasmtime's options; give a plugin its setting with --extism-config"
    );
    let bytes = Input::regular_or_pipe(path).and_then(|input| input.read(MAX_FILE_BYTES));
    let options = bytes
        .map_err(anyhow::Error::from)
        .and_then(|bytes| Ok(toml::from_str(&decode_text(&bytes).0)?));
    options.with_context(|| format!("cannot read the options in {}", path.display()))
}

impl Args for WasmtimeOptions {
    fn augment_args(command: Command) -> Command {
        let theirs = CommonOptions::augment_args(Command::new("wasmtime"));
        command.args(theirs.get_arguments().map(|argument| {
            let is_left_out = matches!(argument.get_short(), Some('D' | 'R'));
            let argument = argument.clone().long_help(None).hide(is_left_out);
            argument
                .display_order(None)
                .help_heading("Wasmtime's options")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for WasmtimeOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Self::new(CommonOptions::from_arg_matches(matches)?).map_err(|error| {
            let text = format!("{error:#}");
            let lines = text.lines().map(wasmheat::profile::printable);
            clap::Error::raw(ErrorKind::ValueValidation, Vec::from_iter(lines).join("\n"))
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Deref for WasmtimeOptions {
    type Target = CommonOptions;

    fn deref(&self) -> &CommonOptions {
        &self.0
    }
}

impl DerefMut for WasmtimeOptions {
    fn deref_mut(&mut self) -> &mut CommonOptions {
        &mut self.0
    }
}
