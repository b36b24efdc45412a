//! A limit as the user writes it, such as `11M`, `3ms`, `10MiB` or `2%`.

use anyhow::{Context, Result, bail, ensure};
use wasmheat::profile::internal::FRACTION_UNIT;

#[derive(Clone)]
pub struct Amount {
    pub text: String,
    number: f64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// In the profile's own unit.
    Plain,
    Percent,
    Count,
    Nanoseconds,
    Bytes,
}

impl Amount {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let (number, suffix) = text.split_at(
            text.find(|it: char| it.is_alphabetic() || it == '%')
                .unwrap_or(text.len()),
        );
        let (scale, kind) = match suffix {
            "" => (1.0, Kind::Plain),
            "%" => (1.0, Kind::Percent),
            "k" | "K" => (1e3, Kind::Count),
            "M" => (1e6, Kind::Count),
            "G" => (1e9, Kind::Count),
            "ns" => (1.0, Kind::Nanoseconds),
            "us" | "µs" => (1e3, Kind::Nanoseconds),
            "ms" => (1e6, Kind::Nanoseconds),
            "s" => (1e9, Kind::Nanoseconds),
            "B" => (1.0, Kind::Bytes),
            "kB" | "KB" => (1e3, Kind::Bytes),
            "MB" => (1e6, Kind::Bytes),
            "GB" => (1e9, Kind::Bytes),
            "KiB" => (1024.0, Kind::Bytes),
            "MiB" => (1_048_576.0, Kind::Bytes),
            "GiB" => (1_073_741_824.0, Kind::Bytes),
            _ => bail!(
                "`{suffix}` is no unit; use k, M, G, ns, us, ms, s, B, kB, MB, GB, KiB, MiB, GiB, % or none"
            ),
        };
        let number: f64 = (number.trim().replace('_', "").parse())
            .context("it does not start with a plain number without commas, such as 2.5")?;
        ensure!(number >= 0.0, "it is negative");
        Ok(Self {
            text: text.to_owned(),
            number: number * scale,
            kind,
        })
    }

    /// The largest value in `unit` that is within it. A percentage is of `whole`.
    pub fn in_unit(&self, unit: &str, whole: i64) -> Result<i64> {
        let (kind, size) = match unit {
            "nanoseconds" => (Kind::Nanoseconds, 1.0),
            "microseconds" => (Kind::Nanoseconds, 1e3),
            "milliseconds" => (Kind::Nanoseconds, 1e6),
            "seconds" => (Kind::Nanoseconds, 1e9),
            "bytes" => (Kind::Bytes, 1.0),
            _ => (Kind::Count, 1.0),
        };
        let fractions = if unit == FRACTION_UNIT { 1e6 } else { 1.0 };
        let value = match self.kind {
            Kind::Percent => self.number * (whole as f64).abs() / 100.0,
            Kind::Plain => self.number * fractions,
            own if own == kind => self.number * fractions / size,
            _ => {
                let example = match kind {
                    Kind::Nanoseconds => "3ms",
                    Kind::Bytes => "10MiB",
                    _ => "11M",
                };
                bail!(
                    "the limit {} does not fit a profile whose unit is {unit}; write one such as {example}",
                    self.text
                )
            }
        };
        // In binary, 8.2 times a million is a hair under 8,200,000.
        Ok((value * (1.0 + 4.0 * f64::EPSILON)) as i64)
    }
}
