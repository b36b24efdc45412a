//! Making untrusted text safe to print.

use std::borrow::Cow;

/// Escapes whatever could move a terminal's cursor, break a line or reorder the text around it.
///
/// Names come from untrusted modules and files, so they pass through here before they are shown.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_disruptive) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_disruptive(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

fn is_disruptive(character: char) -> bool {
    let separates_lines = matches!(character, '\u{2028}' | '\u{2029}');
    let changes_direction = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    let is_byte_order_mark = character == '\u{feff}';
    character.is_control() || separates_lines || changes_direction || is_byte_order_mark
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escapes_controls_and_keeps_other_text() {
        assert_eq!(printable("größe<T>"), "größe<T>");
        assert_eq!(
            printable("a\n\x1b[2J\u{9b}\u{202e}"),
            "a\\n\\u{1b}[2J\\u{9b}\\u{202e}"
        );
    }
}
