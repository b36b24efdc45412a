//! An Extism plugin that uses its input, configuration, variables and log.

use extism_pdk::{Error, FnResult, config, info, plugin_fn, var};

#[inline(never)]
fn count_in(text: &str, letters: &str) -> usize {
    text.chars().filter(|it| letters.contains(*it)).count()
}

/// Counts the configured letters, and tells how often it has been called.
#[plugin_fn]
pub fn count(text: String) -> FnResult<String> {
    if text.is_empty() {
        return Err(Error::msg("there is no text").into());
    }
    let letters = config::get("letters")?.unwrap_or("aeiou".to_owned());
    let calls = var::get::<u32>("calls")?.unwrap_or(0) + 1;
    var::set("calls", calls)?;
    if calls == 1 {
        info!("counting {letters}");
    }
    Ok(count_in(&text, &letters).to_string())
}

/// Returns its input backwards, and keeps a copy for ever.
#[plugin_fn]
pub fn reverse(mut bytes: Vec<u8>) -> FnResult<Vec<u8>> {
    bytes.reverse();
    std::hint::black_box(bytes.clone().leak());
    Ok(bytes)
}

/// How often `count` has been called.
#[plugin_fn]
pub fn calls() -> FnResult<String> {
    Ok(var::get::<u32>("calls")?.unwrap_or(0).to_string())
}

/// Only the exports are called.
fn main() {}
