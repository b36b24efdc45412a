//! Noticing our own options among the guest's arguments.

use clap::{Args, ValueEnum};

use crate::output;
use crate::runner::options::{Event, Options};

/// Too many programs have these for their sight to mean anything.
const COMMON: [&str; 11] = [
    "quiet", "skip", "keep", "seed", "timeout", "config", "target", "debug", "optimize", "record",
    "wasm",
];
/// The same, unless a function is invoked.
const COMMON_IN_COMMANDS: [&str; 4] = ["repeat", "setup", "expect", "fresh"];

/// `command` is the module and its arguments, with which our own command line ends.
pub fn warning(command: &[String], is_invoked: bool) -> Option<String> {
    let before_module = std::env::args_os().rev().nth(command.len());
    if before_module.is_some_and(|word| word == "--") {
        return None;
    }
    let (module, arguments) = command.split_first()?;
    let ours = Options::augment_args(clap::Command::new("run"));
    let option = arguments.iter().enumerate().find_map(|(position, word)| {
        let next = arguments.get(position + 1).map(String::as_str);
        let (option, value) = (word.split_once('='))
            .map_or((word.as_str(), next), |(option, value)| {
                (option, Some(value))
            });
        let is_common = !is_invoked && COMMON_IN_COMMANDS.contains(&option.trim_start_matches('-'));
        (!is_common && is_ours(&ours, option, value)).then_some(option)
    })?;
    Some(format!(
        "{option} follows {module}, so it goes to the guest; put wasmheat's options before the \
         module, or put -- before the module if this one is the guest's"
    ))
}

fn is_ours(ours: &clap::Command, option: &str, value: Option<&str>) -> bool {
    match option {
        "-o" | "--output" => value.is_some_and(|path| output::has_known_ending(path.as_ref())),
        "-e" | "--event" => value.is_some_and(|events| {
            (events.split(',')).all(|event| Event::from_str(event, false).is_ok())
        }),
        _ => option.strip_prefix("--").is_some_and(|name| {
            !COMMON.contains(&name) && ours.get_arguments().any(|it| it.get_long() == Some(name))
        }),
    }
}
