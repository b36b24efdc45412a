//! Reading the values of options.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub fn ratio(text: &str) -> Result<f64> {
    let (part, whole) = text.split_once('/').unwrap_or((text, "1"));
    Ok(part.parse::<f64>()? / whole.parse::<f64>()?)
}

pub fn bytes(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let factor: u64 = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        _ => bail!("it must be a whole number, with a unit such as KiB or MiB or none"),
    };
    (number.parse::<u64>()?.checked_mul(factor)).context("it is too large")
}

pub fn duration(text: &str) -> Result<Duration> {
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).context("not a length of time"),
        Err(_) => Ok(humantime::parse_duration(text)?),
    }
}

/// The value of an environment variable. An empty one is more likely a mistake than a wish for none.
pub fn secret(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name)
        .map(|value| value.into_string().ok().filter(|it| !it.trim().is_empty()));
    let value = value.map(|value| value.with_context(|| format!("{name} is empty, or not UTF-8")));
    Ok(value.transpose()?.map(|value| value.trim().to_owned()))
}

pub fn key_and_value(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("it has no `=`")?;
    ensure!(!key.is_empty(), "there is no name before the `=`");
    Ok((key.to_owned(), value.to_owned()))
}
