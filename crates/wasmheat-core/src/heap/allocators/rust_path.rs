//! One spelling for the name of a Rust method, whichever scheme has mangled it.

/// The path of a method without generic arguments. A trait's method gets the trait's path.
///
/// So `<talc::Talc<A, B>>::free` and `talc::Talc<O>::free` are both `talc::Talc::free`.
pub(super) fn without_generics(name: &str) -> String {
    let mut path = String::new();
    let mut rest = name;
    while let Some((before, after)) = rest.split_once('<') {
        let Some((inner, tail)) = split_at_closing_bracket(after) else {
            return name.to_owned();
        };
        path.push_str(before);
        if let Some(header) = inner.strip_prefix("impl ") {
            path = bare(header.split(" for ").next().unwrap_or(header));
        } else if path.is_empty() {
            let outer = bare(inner);
            path = outer.rsplit(" as ").next().unwrap_or(&outer).to_owned();
        } else if let Some(function) = path.strip_suffix("::") {
            path.truncate(function.len());
        }
        rest = tail;
    }
    path.push_str(rest);
    // LLVM numbers the copies that it makes of a function.
    path.truncate(path.find('.').unwrap_or(path.len()));
    path
}

/// `text` starts after an opening bracket.
fn split_at_closing_bracket(text: &str) -> Option<(&str, &str)> {
    let mut depths = depths(text, 1);
    let (end, ..) = depths.find(|(.., depth)| *depth == 0)?;
    Some((&text[..end], &text[end + 1..]))
}

/// `text` without all that it has in angle brackets.
fn bare(text: &str) -> String {
    let outside = depths(text, 0).filter(|(_, letter, depth)| *depth == 0 && *letter != '>');
    outside.map(|(_, letter, _)| letter).collect()
}

/// Each letter with its offset, and how many brackets are open after it.
fn depths(text: &str, mut depth: usize) -> impl Iterator<Item = (usize, char, usize)> {
    text.char_indices().map(move |(offset, letter)| {
        match letter {
            '<' => depth += 1,
            '>' if !text[..offset].ends_with('-') => depth = depth.saturating_sub(1),
            _ => {}
        }
        (offset, letter, depth)
    })
}

#[cfg(test)]
mod tests {
    use super::without_generics;

    #[test]
    fn both_manglings_give_one_path() {
        for (name, path) in [
            (
                "talc::base::Talc<S,B>::allocate",
                "talc::base::Talc::allocate",
            ),
            (
                "<talc::base::Talc<a::B<c::D>, fn() -> u8>>::allocate",
                "talc::base::Talc::allocate",
            ),
            (
                "<lol::Locked<lol::List> as core::GlobalAlloc>::alloc",
                "core::GlobalAlloc::alloc",
            ),
            ("<a::B<<c::D as e::F>::G>>::free", "a::B::free"),
            (
                "std::sys::<impl core::GlobalAlloc for std::System>::alloc",
                "core::GlobalAlloc::alloc",
            ),
            ("app::grow::<u8>.12", "app::grow"),
            ("operator<<(int", "operator<<(int"),
        ] {
            assert_eq!(without_generics(name), path);
        }
    }
}
