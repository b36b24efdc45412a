//! Numbers as people read them.

use wasmheat_profile::internal::{FRACTION_UNIT, as_decimal};

/// Writes `value` in the unit that suits it: `1.52 s`, `3.4 MiB`, `2,700,000,009`.
///
/// Counts are never rounded, as they may be exact.
pub fn format_value(value: i64, unit: &str) -> String {
    const TIME: [(f64, &str); 4] = [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")];
    const SIZE: [(f64, &str); 4] = [
        (1_073_741_824.0, "GiB"),
        (1_048_576.0, "MiB"),
        (1024.0, "KiB"),
        (1.0, "B"),
    ];
    let (steps, factor) = match unit {
        "nanoseconds" => (TIME, 1.0),
        "microseconds" => (TIME, 1e3),
        "milliseconds" => (TIME, 1e6),
        "seconds" => (TIME, 1e9),
        "bytes" => (SIZE, 1.0),
        FRACTION_UNIT => return with_commas(&as_decimal(value)),
        _ => return with_commas(&value.to_string()),
    };
    let amount = value as f64 * factor;
    match steps.into_iter().find(|(size, _)| amount.abs() >= *size) {
        None => "0".to_owned(),
        Some((size, name)) => {
            let scaled = amount / size;
            let decimals = match scaled.abs() {
                _ if size == 1.0 => 0,
                ..9.995 => 2,
                ..99.95 => 1,
                _ => 0,
            };
            format!("{scaled:.decimals$} {name}")
        }
    }
}

pub(crate) fn format_share(part: i64, whole: i64) -> String {
    match whole {
        0 => "-".to_owned(),
        _ => format!("{:.1}%", 100.0 * part as f64 / whole as f64),
    }
}

fn with_commas(number: &str) -> String {
    let (sign, rest) = number.split_at(usize::from(number.starts_with('-')));
    let (digits, fraction) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
    let mut text = String::from(sign);
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text + fraction
}

#[cfg(test)]
mod tests {
    use super::format_value;

    #[test]
    fn picks_a_unit() {
        for (value, unit, text) in [
            (0, "nanoseconds", "0"),
            (999, "nanoseconds", "999 ns"),
            (1_520_000_000, "nanoseconds", "1.52 s"),
            (-45_600_000, "nanoseconds", "-45.6 ms"),
            (300, "milliseconds", "300 ms"),
            (3 << 19, "bytes", "1.50 MiB"),
            (2_700_000_009, "count", "2,700,000,009"),
            (1_234_500_000, "millionths", "1,234.5"),
            (-1, "millionths", "-0.000001"),
            (100_000_000, "millionths", "100"),
            (i64::MIN, "count", "-9,223,372,036,854,775,808"),
        ] {
            assert_eq!(format_value(value, unit), text);
        }
    }
}
