//! Interpreters that are recognised and not followed.

use super::{Detected, Language, Symbols, module_with_data};

/// Each with a text in its data, which a stripped build has too.
const INTERPRETERS: [(&str, &str); 3] = [
    ("SpiderMonkey", "JSMSG_OVER_RECURSED"),
    ("Lua", "attempt to compare two %s values"),
    (".NET", "MONO_LOG_LEVEL"),
];

pub(super) fn detect(symbols: &mut dyn Symbols) -> Detected<dyn Language> {
    let has = |(_, text): &(&str, &str)| module_with_data(symbols.binary(), text).is_some();
    INTERPRETERS.into_iter().find(has).map_or(Ok(None), |(name, _)| {
        Err(format!(
            "it holds {name}, an interpreter that wasmheat does not follow, so costs lie on the \
             interpreter's functions and not on those that it runs"
        ))
    })
}
