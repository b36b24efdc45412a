//! JSON that is harmless in a terminal and inside a page's `<script>`.

use std::fmt::Write;

use serde_json::{Value, json};
use wasmheat_profile::Profile;

/// Plain ASCII, and without `<`. A parser still gets every string exactly.
pub(crate) fn text(value: &Value) -> String {
    let raw = value.to_string();
    let mut text = String::with_capacity(raw.len());
    for character in raw.chars() {
        if character < '\x7f' && character != '<' {
            text.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(text, "\\u{unit:04x}");
        }
    }
    text
}

/// The line that `top` writes.
pub(crate) fn table(profile: &Profile, sample_type: usize, rows: Value, omitted: usize) -> String {
    let ty = &profile.sample_types()[sample_type];
    let table = json!({
        "sample_type": ty.name,
        "unit": ty.unit,
        "total": profile.total(sample_type),
        "rows": rows,
        "omitted_rows": omitted,
        "notes": profile.notes,
    });
    text(&table) + "\n"
}
