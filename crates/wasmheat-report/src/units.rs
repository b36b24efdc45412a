//! Numbers as people read them.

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
        _ => return with_commas(value),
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

fn with_commas(value: i64) -> String {
    let digits = value.unsigned_abs().to_string();
    let mut text = String::from(if value < 0 { "-" } else { "" });
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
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
            (i64::MIN, "count", "-9,223,372,036,854,775,808"),
        ] {
            assert_eq!(format_value(value, unit), text);
        }
    }
}
