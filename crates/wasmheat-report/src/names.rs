//! Shortening the names of functions, without ever losing their own last part.

use std::borrow::Cow;

use unicode_width::UnicodeWidthStr;
use wasmheat_profile::Profile;
use wasmheat_profile::internal::matches;

/// How deep in `<<T as A>::B as C>` the type is looked for.
const MAX_NESTING: usize = 8;

/// A name's path, without template arguments, parameters, traits and return type.
pub(crate) struct NamePath<'a> {
    parts: Vec<&'a str>,
    separator: &'static str,
}

/// `name` if it fits in `room` columns, or else as much of the end of its path as does.
pub(crate) fn shortened(name: &str, room: usize) -> Cow<'_, str> {
    if name.width() <= room {
        return name.into();
    }
    // One that could not be demangled has no parts to keep.
    if name.starts_with("_Z") {
        return String::from_iter(name.chars().take(room.saturating_sub(1)).chain(['…'])).into();
    }
    let path = NamePath::of(name);
    let fits = (0..path.own_part()).find(|first| path.width_from(*first, room) <= room);
    path.from(fits.unwrap_or(path.own_part())).into()
}

/// A function's name without its template arguments, parameters and traits, as tables show it.
pub fn short_name(name: &str) -> String {
    NamePath::of(name).from(0)
}

/// Whether a name or its short form is all of `pattern`, in which `*` stands for any text.
pub(crate) fn is_called(name: &str, pattern: &str) -> bool {
    matches(pattern, name) || matches(pattern, &short_name(name))
}

/// For each function of a profile, whether the user means it by `pattern`.
///
/// That is a name or its short form, in which `*` is any text. If no function has it, it may be the
/// end of a short form, such as a type and its method.
pub fn functions_called(profile: &Profile, pattern: &str) -> Vec<bool> {
    let names = || {
        profile
            .functions()
            .map(|(_, function)| function.name.as_str())
    };
    let whole = Vec::from_iter(names().map(|name| is_called(name, pattern)));
    if whole.contains(&true) {
        return whole;
    }
    let ends = ["::", "."].map(|separator| format!("*{separator}{pattern}"));
    Vec::from_iter(
        names()
            .map(short_name)
            .map(|name| ends.iter().any(|end| matches(end, &name))),
    )
}

impl<'a> NamePath<'a> {
    /// `<a::B<T> as C>::d::<U>` is a, B and d. So is `void a::B<int>::d(char const*) const`.
    pub fn of(name: &'a str) -> Self {
        let separator = if name.contains("::") { "::" } else { "." };
        let mut parts = Vec::new();
        // Markers, the names of components and free text are no paths.
        let is_path = separator == "::"
            || !name.contains(['@', '#'])
                && (name.ends_with([')', ']']) || !name.contains(' ') && !name.starts_with('<'));
        // A function's index is no template argument.
        let is_numbered = name.contains("func[") && name.ends_with(']');
        if is_path && !is_numbered && !name.starts_with('[') {
            split(name, separator, 0, &mut parts);
        }
        if parts.is_empty() {
            let parts = vec![name];
            return Self { parts, separator };
        }
        // Go's first part is an import path, whose folders say the least.
        if separator == "."
            && let Some(last) = parts.iter().rposition(|part| part.contains('/'))
        {
            parts.drain(..last);
            parts[0] = parts[0].rsplit('/').next().unwrap_or_default();
        }
        Self { parts, separator }
    }

    /// The parts from this position on.
    pub fn from(&self, first: usize) -> String {
        self.parts[first..].join(self.separator)
    }

    /// The position of the function's own name. Closures follow it.
    pub fn own_part(&self) -> usize {
        let is_closure = |part: &&str| {
            let is_numbered = |rest: &str| rest.bytes().all(|it| it.is_ascii_digit());
            part.starts_with(['{', '$', '\'', '<'])
                || *part == "operator()"
                || part.strip_prefix("func").is_some_and(is_numbered)
        };
        self.parts
            .iter()
            .rposition(|part| !is_closure(part))
            .unwrap_or(0)
    }

    /// It stops counting soon after `limit`.
    fn width_from(&self, first: usize, limit: usize) -> usize {
        let parts = self.parts[first..].iter().take(limit + 2);
        parts
            .map(|it| it.width() + self.separator.len())
            .sum::<usize>()
            - self.separator.len()
    }
}

fn split<'a>(mut rest: &'a str, separator: &str, nesting: usize, parts: &mut Vec<&'a str>) {
    let first = parts.len();
    while !rest.is_empty() {
        let end = match rest.as_bytes()[0] {
            b'<' | b'(' | b'[' | b'{' => group_length(rest),
            _ => word_length(rest, separator),
        };
        let (part, after) = rest.split_at(end);
        // Python has `<locals>` and `<lambda>`.
        let inner = part.strip_prefix('<').filter(|_| separator == "::");
        match inner.and_then(|it| it.strip_suffix('>')) {
            Some(inner) if parts.len() == first || inner.starts_with("impl ") => {
                let own_type = type_of(inner);
                match nesting < MAX_NESTING && own_type.contains(separator) {
                    true => split(own_type, separator, nesting + 1, parts),
                    false => parts.push(
                        &own_type[..word_length(own_type, separator).max(group_length(own_type))],
                    ),
                }
            }
            // Rust's arguments are a part of their own.
            Some(_) => {}
            // A tuple, a slice or a lambda can hold long names.
            None if part.len() > 40 && part.starts_with(['(', '[', '{']) => parts.push("{…}"),
            None => parts.push(part),
        }
        rest = after;
        let mut has_parameters = false;
        while rest.starts_with(['<', '(', '[']) {
            has_parameters |= rest.starts_with('(');
            rest = &rest[group_length(rest)..];
        }
        rest = match rest.strip_prefix(separator) {
            Some(next) => next,
            // What follows parameters is a qualifier, such as `const`.
            None if has_parameters || rest.is_empty() => {
                rest.split_once(separator).map_or("", |(_, next)| next)
            }
            // What came before a space was the return type.
            None => {
                parts.truncate(first);
                let next = rest.trim_start_matches([' ', '*', '&']);
                if next.len() == rest.len() { "" } else { next }
            }
        };
    }
}

/// The type in `Type as Trait`, `impl Type` or `impl Trait for Type`.
fn type_of(mut inner: &str) -> &str {
    let mut position = 0;
    while let Some(next) = inner[position..].chars().next() {
        let rest = &inner[position..];
        if rest.starts_with(" as ") {
            inner = &inner[..position];
        } else if let Some(after) = rest.strip_prefix(" for ") {
            (inner, position) = (after, 0);
        } else {
            position += group_length(rest).max(next.len_utf8());
        }
    }
    let prefixes = ["impl ", "&", "*const ", "*", "mut ", "dyn "];
    prefixes.iter().fold(inner, |inner, prefix| {
        inner.strip_prefix(prefix).unwrap_or(inner)
    })
}

/// Up to the next separator, bracket or space. A C++ operator has those in its name.
fn word_length(text: &str, separator: &str) -> usize {
    if let Some(rest) = text.strip_prefix("operator")
        && rest.starts_with(|it: char| !it.is_alphanumeric() && it != '_')
    {
        let symbols = [
            "()",
            "[]",
            " new[]",
            " delete[]",
            "<=>",
            "<<=",
            "<<",
            "<=",
            "<",
            "->",
        ];
        let symbol = symbols.into_iter().find(|it| rest.starts_with(it));
        let length = symbol.map(str::len).or_else(|| rest.find(['(', '<', '[']));
        return "operator".len() + length.unwrap_or(rest.len());
    }
    let mut positions = text.char_indices().skip(1);
    let end = positions.find(|(at, it)| "<([ ".contains(*it) || text[*at..].starts_with(separator));
    end.map_or(text.len(), |(at, _)| at)
}

/// Of the bracketed group that `text` starts with: 0 if there is none, and all if it never closes.
fn group_length(text: &str) -> usize {
    let (bytes, mut depth) = (text.as_bytes(), 0_usize);
    for (position, byte) in bytes.iter().enumerate() {
        match byte {
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            _ if depth == 0 => return 0,
            b'>' if bytes[position - 1] == b'-' => {}
            b'>' | b')' | b']' | b'}' if depth == 1 => return position + 1,
            b'>' | b')' | b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_loses_its_arguments_and_keeps_its_method() {
        for (name, path) in [
            (
                "<app::Parser<T> as core::Iterator>::next::<u8>",
                "app::Parser::next",
            ),
            (
                "<&mut a::B<fn() -> u8> as c::D>::e::{closure#0}",
                "a::B::e::{closure#0}",
            ),
            ("<<a::B as c::D>::E as f::G>::h", "a::B::E::h"),
            (
                "core::fmt::num::<impl core::fmt::Display for u32>::fmt",
                "core::fmt::num::u32::fmt",
            ),
            ("<[u8] as a::B>::c", "[u8]::c"),
            (
                "std::__2::map<int, a::B>::find[abi:ne19](int const&) const",
                "std::__2::map::find",
            ),
            (
                "a::B<int>* const& std::sort<a::B*>(a::B*, a::B*)",
                "std::sort",
            ),
            (
                "unsigned long (anonymous namespace)::f(int)",
                "(anonymous namespace)::f",
            ),
            ("a::B<int>::operator<<(int)", "a::B::operator<<"),
            ("bool a::operator==<char>(a::B, a::B)", "a::operator=="),
            (
                "a::f(int) const::$_0::operator()(int) const",
                "a::f::$_0::operator()",
            ),
            (
                "operator new(unsigned long, std::align_val_t)",
                "operator new",
            ),
            (
                "example.com/a/b.(*T[go.shape.int]).Get.func1",
                "b.(*T[go.shape.int]).Get.func1",
            ),
            (
                "hash_map.Map(u32,hash_map.Context(u32)).get",
                "hash_map.Map.get",
            ),
            ("[engine] memory_grow", "[engine] memory_grow"),
            ("wasi:http/types@0.2.0#get", "wasi:http/types@0.2.0#get"),
            ("GET /orders/new", "GET /orders/new"),
            ("Cart.sum.<locals>.<lambda>", "Cart.sum.<locals>.<lambda>"),
        ] {
            assert_eq!(NamePath::of(name).from(0), path, "{name}");
        }
        let name = "first::second::Third<T>::a_method_with_a_long_name::{{closure}}";
        assert_eq!(
            shortened(name, 46),
            "Third::a_method_with_a_long_name::{{closure}}"
        );
        assert_eq!(shortened(name, 5), "a_method_with_a_long_name::{{closure}}");
    }

    #[test]
    fn any_text_has_a_short_form() {
        let pieces = [
            "<", ">", "(", ")", "[", "::", ".", " ", "é", "a", "/", "->", " as ", " for ", "impl ",
            "operator", "{", "*",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let name =
                String::from_iter((0..random.usize(..12)).map(|_| random.choice(pieces).unwrap()));
            assert!(shortened(&name, 3).len() <= name.len() + 24, "{name}");
        }
    }
}
