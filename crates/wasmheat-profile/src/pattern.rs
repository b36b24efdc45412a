//! Patterns for the names of functions.

/// The frame of a stack that has none that are shown.
pub const SKIPPED_FRAME: &str = "[skipped functions]";

/// Which functions a profile shows. In a pattern, `*` stands for any text.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// If there are any, a function must match one.
    pub keep: Vec<String>,
    /// A function must match none of these.
    pub skip: Vec<String>,
}

impl Filter {
    /// Whether it has no patterns.
    pub fn shows_all(&self) -> bool {
        self.keep.is_empty() && self.skip.is_empty()
    }

    /// Whether the function with this demangled name is shown.
    pub fn shows(&self, name: &str) -> bool {
        let any_matches = |patterns: &[String]| patterns.iter().any(|each| matches(each, name));
        (self.keep.is_empty() || any_matches(&self.keep)) && !any_matches(&self.skip)
    }
}

/// Whether `name` is all of `pattern`, in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, pattern)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, suffix) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = name
        .strip_prefix(prefix)
        .and_then(|rest| rest.strip_suffix(suffix));
    let find_parts = |inner| {
        (middle.split('*')).try_fold(inner, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    inner.and_then(find_parts).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name, expected) in [
            ("main", "main", true),
            ("main", "main2", false),
            ("*", "", true),
            ("std::*", "std::io::read", true),
            ("*::read", "std::io::read", true),
            ("a*b*c*d", "a-b-c-d", true),
            ("a*c*b*d", "a-b-c-d", false),
            ("ab*ba", "aba", false),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} on {name}");
        }
    }
}
