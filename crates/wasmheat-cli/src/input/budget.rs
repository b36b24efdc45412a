//! The limits that `check` holds a profile to, from its options or from a file.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use wasmheat_wasm::input::{Input, decode_text};

use super::amount::Amount;

const MAX_FILE_BYTES: u64 = 1 << 20;
const FUNCTIONS: &str = "functions";

#[derive(Clone)]
pub struct Budget {
    pub sample_type: String,
    pub amount: Amount,
    pub function: Option<String>,
    /// Where the user has written it.
    pub origin: String,
}

impl Budget {
    /// Reads `TYPE=AMOUNT[@FUNCTION]`.
    pub fn parse(text: &str) -> Result<Self> {
        let (sample_type, rest) = text
            .split_once('=')
            .context("it has no `=`, as fuel=11M has")?;
        let (amount, function) = rest
            .split_once('@')
            .map_or((rest, None), |(amount, name)| (amount, Some(name)));
        Ok(Self {
            sample_type: sample_type.trim().to_owned(),
            amount: Amount::parse(amount)?,
            function: function.map(|name| name.trim().to_owned()),
            origin: format!("--max {text}"),
        })
    }
}

/// The limits of a TOML file, in its order.
pub fn read(path: &Path) -> Result<Vec<Budget>> {
    let bytes = Input::regular_or_pipe(path).and_then(|input| input.read(MAX_FILE_BYTES));
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _) = decode_text(&bytes);
    let place = |offset: usize| {
        let line = 1 + text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count();
        format!("{}:{line}", path.display())
    };
    let table = DeTable::parse(&text).map_err(|error| {
        let advice = match error.message().starts_with("duplicate") {
            true => "give each limit once",
            false => "in TOML, a limit with a unit and a name with `::` need quotes",
        };
        anyhow!(
            "{}: {}; {advice}",
            place(error.span().unwrap_or_default().start),
            error.message()
        )
    })?;

    let mut entries = Vec::new();
    for (key, value) in table.get_ref() {
        let Some(functions) = value
            .get_ref()
            .as_table()
            .filter(|_| key.get_ref() == FUNCTIONS)
        else {
            entries.push((key, value, None));
            continue;
        };
        for (function, limits) in functions {
            let limits = limits.get_ref().as_table().filter(|it| !it.is_empty()).with_context(|| {
                let (place, name) = (place(function.span().start), function.get_ref());
                format!("{place}: `{name}` has no table of limits; write [{FUNCTIONS}.\"{name}\"], and under it fuel = \"2M\"")
            })?;
            entries.extend(
                limits
                    .iter()
                    .map(|(key, value)| (key, value, Some(function))),
            );
        }
    }
    ensure!(!entries.is_empty(), "{} has no limits", path.display());
    entries.sort_by_key(|(key, ..)| key.span().start);
    let budgets = entries.into_iter().map(|(key, value, function)| {
        let origin = place(key.span().start);
        Ok(Budget {
            sample_type: key.get_ref().to_string(),
            amount: amount(key, value.get_ref())
                .with_context(|| format!("{origin}: cannot read the limit"))?,
            function: function.map(|name| name.get_ref().to_string()),
            origin,
        })
    });
    budgets.collect()
}

fn amount(key: &Spanned<DeString<'_>>, value: &DeValue<'_>) -> Result<Amount> {
    match value {
        DeValue::String(text) => Amount::parse(text),
        DeValue::Integer(number) => {
            Amount::parse(&i128::from_str_radix(number.as_str(), number.radix())?.to_string())
        }
        DeValue::Float(number) => Amount::parse(&number.as_str().parse::<f64>()?.to_string()),
        _ => bail!(
            "`{}` is neither a number nor a string; a function's limits go under [{FUNCTIONS}.\"NAME\"]",
            key.get_ref()
        ),
    }
}
