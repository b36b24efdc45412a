//! Reading the values of options.

use std::time::Duration;

use anyhow::{Context, Result, bail};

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
