//! The paths in debug information, which may be those of another system.

use crate::text;

/// `path`, if it has a root, or else `path` within `folder`.
pub(crate) fn join(folder: &str, path: &str) -> String {
    let separator = root_separator(folder).unwrap_or('/');
    let joined = match root_separator(path) {
        Some(_) => path.to_owned(),
        None if folder.is_empty() || folder.ends_with(separator) => format!("{folder}{path}"),
        None => format!("{folder}{separator}{path}"),
    };
    text::cut(&joined).to_owned()
}

/// One spelling for a header that units reach by several, such as `a/../b.h` and `./b.h`.
pub fn normalize(path: &str) -> String {
    let mut parts = Vec::new();
    for (position, part) in path.split(['/', '\\']).enumerate() {
        match part {
            "." => {}
            "" if position > 0 => {}
            ".." if parts.last().is_some_and(|last| !matches!(*last, "" | "..")) => {
                parts.pop();
            }
            part => parts.push(part),
        }
    }
    parts.join("/")
}

fn root_separator(path: &str) -> Option<char> {
    match path.as_bytes() {
        [separator @ (b'/' | b'\\'), ..] | [_, b':', separator @ (b'/' | b'\\'), ..] => {
            Some(char::from(*separator))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{join, normalize};

    #[test]
    fn spellings_of_one_file_become_one() {
        for (folder, path, expected) in [
            ("/src/a", "../b.h", "/src/b.h"),
            ("/src/", "./b.h", "/src/b.h"),
            ("/build", "/src//b.h", "/src/b.h"),
            (".", "../../b.h", "../../b.h"),
            (r"C:\src\a", r"..\b.h", "C:/src/b.h"),
            ("", "", ""),
        ] {
            assert_eq!(normalize(&join(folder, path)), expected);
        }
    }
}
