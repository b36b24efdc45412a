//! Demangling the names of Rust and C++.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// A short mangled name can stand for an enormous one. Such a name stays mangled.
const MAX_NAME_BYTES: usize = 16 * 1024;
/// For a C++ name that cannot be read whole.
const MAX_RETRIES: usize = 32;
const MAX_RETRIED_BYTES: usize = 2048;

/// The name as its source spells it, without Rust's hash.
pub fn demangle(name: &str) -> String {
    if name == "__main_argc_argv" {
        // How Clang mangles a `main` that takes arguments.
        return "main".to_owned();
    }
    rust(name)
        .or_else(|| half_demangled_rust(name))
        .or_else(|| without_crate_hashes(name))
        .or_else(|| cpp(name))
        .unwrap_or_else(|| name.to_owned())
}

fn rust(name: &str) -> Option<String> {
    // The old Rust scheme is a subset of C++'s. Only its hash tells the two apart.
    let has_hash = || {
        let (_, tail) = name.rsplit_once("17h")?;
        Some(is_hash(tail.split_once('E')?.0))
    };
    if !name.starts_with("_R") && has_hash() != Some(true) {
        return None;
    }
    let symbol = rustc_demangle::try_demangle(name).ok()?;
    let mut text = Bounded(String::new());
    write!(text, "{symbol:#}").ok()?;
    Some(text.0)
}

/// wasm-ld treats Rust's names as C++ and leaves `core..fmt..Write$GT$::write::h0123456789abcdef`.
fn half_demangled_rust(name: &str) -> Option<String> {
    let name = name.split_once(" (.llvm.").map_or(name, |(name, _)| name);
    let (path, hash) = name.rsplit_once("::h")?;
    if !is_hash(hash) {
        return None;
    }
    let parts = path.split("::").map(|part| format!("{}{part}", part.len()));
    let mangled = format!("_ZN{}17h{hash}E", parts.collect::<String>());
    Some(rust(&mangled).unwrap_or_else(|| path.to_owned()))
}

/// wasm-bindgen demangles Rust's newer names as `app[c163f6d3fca451b2]::run`, and numbers namesakes.
fn without_crate_hashes(name: &str) -> Option<String> {
    let (mut plain, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once("]::") {
        // A hash has no leading zeros.
        let hashed = before.rsplit_once('[').filter(|(_, hash)| hash.len() > 8);
        match hashed.filter(|(_, hash)| is_hash(&format!("{hash:0>16}"))) {
            Some((path, _)) => plain.extend([path, "::"]),
            None => plain.extend([before, "]::"]),
        }
        rest = after;
    }
    let numbered = rest.strip_suffix(']').and_then(|it| it.rsplit_once('['));
    let last = numbered.filter(|(_, number)| number.parse::<u32>().is_ok());
    (plain.len() + rest.len() < name.len()).then(|| plain + last.map_or(rest, |(last, _)| last))
}

fn is_hash(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn cpp(name: &str) -> Option<String> {
    // Without the prefix, a name such as `f` would be read as the type `float`.
    if !name.starts_with("_Z") {
        return None;
    }
    let options = DemangleOptions::new().no_return_type();
    whole_cpp(name, &options).or_else(|| start_of_cpp(name, &options.no_params()))
}

fn whole_cpp(name: &str, options: &DemangleOptions) -> Option<String> {
    let mut text = Bounded(String::new());
    let symbol = cpp_demangle::Symbol::new(name).ok()?;
    symbol.structured_demangle(&mut text, options).ok()?;
    Some(text.0)
}

/// Clang has forms of template arguments and attributes that `cpp_demangle` lacks. The function's path
/// comes before them, so the name is ended at the last one before which it can be read.
fn start_of_cpp(name: &str, options: &DemangleOptions) -> Option<String> {
    let name = Some(name).filter(|it| it.starts_with("_ZN") && it.len() <= MAX_RETRIED_BYTES)?;
    let mut ends = name.rmatch_indices(['I', 'U']).take(MAX_RETRIES);
    ends.find_map(|(end, mark)| {
        let (ending, unread) = if mark == "I" {
            ("Ev", "<…>")
        } else {
            ("v", "(…)")
        };
        Some(whole_cpp(&format!("{}{ending}", &name[..end]), options)? + unread)
    })
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn gives_source_names() {
        for (mangled, plain) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN3app3run17h0123456789abcdefE.llvm.42", "app::run"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("app::run::h0123456789abcdef", "app::run"),
            ("app::run::h0123456789abcdef (.llvm.42)", "app::run"),
            (
                "_$LT$app..Grid$u20$as$u20$core..fmt..Debug$GT$::fmt::h0123456789abcdef",
                "<app::Grid as core::fmt::Debug>::fmt",
            ),
            (
                "_ZNK5shape6Circle4areaEd",
                "shape::Circle::area(double) const",
            ),
            (
                "<app[c163f6d3fca451b2]::Grid<[u8]> as core[163f6d3fca451b2]::fmt::Debug>::fmt[1]",
                "<app::Grid<[u8]> as core::fmt::Debug>::fmt",
            ),
            ("<[u8]>::len[1]", "<[u8]>::len[1]"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            (
                "_ZNK2db3RowIcE7compareIiTnNS_9enable_ifIT_E4typeELi0EEEiv",
                "db::Row<char>::compare<…>",
            ),
            (
                "_ZN2db4PairIiEaSEUa9enable_ifIL_ZNS_5valueEEEOS1_",
                "db::Pair<int>::operator=(…)",
            ),
        ] {
            assert_eq!(demangle(mangled), plain);
        }
    }

    #[test]
    fn leaves_other_names_alone() {
        for name in ["f", "main", "_Reset", "_Zebra", "net::http", "größe", ""] {
            assert_eq!(demangle(name), name);
        }
    }
}
