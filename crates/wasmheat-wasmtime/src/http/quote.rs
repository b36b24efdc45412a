//! What a server says, made fit for a message. It may repeat our credentials, or hold anything.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use wasmheat_profile::printable;

const MAX_CHARACTERS: usize = 1000;

pub(super) struct Quoter {
    /// Longest first, as one may hold another.
    secrets: Vec<String>,
}

impl Quoter {
    /// `authorizations` are the values of such headers.
    pub fn hiding<'a>(authorizations: impl Iterator<Item = &'a str>) -> Self {
        let mut secrets = Vec::new();
        for (scheme, credentials) in authorizations.filter_map(|it| it.split_once(' ')) {
            secrets.push(credentials.to_owned());
            if let ("Basic", Ok(pair)) = (scheme, BASE64_STANDARD.decode(credentials)) {
                let pair = String::from_utf8_lossy(&pair).into_owned();
                secrets.extend(
                    pair.split_once(':')
                        .map(|(_, password)| password.to_owned()),
                );
                secrets.push(pair);
            }
        }
        // As they are, as in JSON, and as in a URL.
        let spellings = secrets.into_iter().flat_map(|secret| {
            let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
            let in_url = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            [secret, in_json, in_url]
        });
        let mut secrets: Vec<_> = spellings.filter(|it| !it.is_empty()).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    /// `None` if there is nothing to quote.
    pub fn quote(&self, text: &str) -> Option<String> {
        let text = self.clean(text);
        (!text.is_empty()).then(|| format!("`{text}`"))
    }

    /// One short line. It has no "; ", as what follows that in a message is our own advice.
    pub fn clean(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "***");
        let text = self.secrets.iter().fold(text.to_owned(), hide);
        let mut line = Vec::from_iter(text.split_whitespace()).join(" ");
        if let Some((end, _)) = line.char_indices().nth(MAX_CHARACTERS) {
            line.replace_range(end.., "…");
        }
        printable(&line.replace("; ", ", ")).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_in_any_spelling_and_the_rest_is_one_short_line() {
        let basic = format!("Basic {}", BASE64_STANDARD.encode("me:a\"b c"));
        let quoter = Quoter::hiding([basic.as_str(), "Bearer sesame"].into_iter());
        assert_eq!(
            quoter.quote(&format!(
                "{basic} me:a\"b c a\\\"b c a%22b+c sesame;\r\nrun \x1b[2J\n"
            )),
            Some("`Basic *** *** *** *** ***, run \\u{1b}[2J`".to_owned())
        );
        assert_eq!(quoter.clean(&"é".repeat(5000)), "é".repeat(1000) + "…");
        assert_eq!(quoter.quote(" \n"), None);
    }
}
