//! Untrusted text in Markdown.

use wasmheat_profile::printable;

/// A code span, in which no markup, link or mention takes effect.
pub(crate) fn markdown_code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    // In a table, a backslash before a bar would cancel the bar's own escape for some readers.
    let text = printable(text).replace("\\|", "\\ |").replace('|', "\\|");
    let longest_run = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

pub(crate) fn markdown_text(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_plain {
        text.to_owned()
    } else {
        markdown_code(text)
    }
}
