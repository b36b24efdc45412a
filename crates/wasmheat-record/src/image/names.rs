//! The whole names of an image's functions.
//!
//! A symbol has only the start of a name, and in old versions none of it. `.name.wasm` has all names
//! with nothing between them. Where each lies is in `.wasmtime.info`, whose layout changes with
//! almost every version. But each core module's list in there has always been a count, and then
//! that many of (index, offset, length). So it is found by that shape: each name starts where the
//! one before has ended, and the lists together cover the names exactly.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use wasmparser::BinaryReader;

use super::symbols::Function;

/// Where the names of one core module lie, by the indices of its functions.
type List = Vec<(u32, Range<usize>)>;

/// How integers are written.
#[derive(Clone, Copy)]
enum Encoding {
    /// From version 21 on.
    Postcard,
    Bincode,
}

/// Gives the functions their whole names. Returns whether the lists were found.
pub fn complete(functions: &mut [Function], names: &[u8], info: &[u8]) -> bool {
    let mut encodings = [Encoding::Postcard, Encoding::Bincode].into_iter();
    let has_names = functions.iter().any(|it| it.name.is_some());
    let mut modules = BTreeMap::<usize, Vec<&mut Function>>::new();
    for function in functions {
        modules.entry(function.module).or_default().push(function);
    }
    let is_one_module = modules.len() == 1;
    encodings.any(|encoding| {
        let Some(lists) = find_lists(info, names.len(), encoding) else {
            return false;
        };
        // A module without names has no list, and one without functions has no symbols.
        let (mut lists, mut has_any) = (&lists[..], false);
        for functions in modules.values_mut() {
            let last = functions.iter().map(|it| it.index).max();
            let fits = |list: &List| match has_names {
                true => agrees(list, functions, names),
                false if is_one_module => list.last().map(|it| it.0) <= last,
                false => list.last().map(|it| it.0) == last,
            };
            let Some(position) = lists.iter().take(MAX_SKIPPED_LISTS).position(fits) else {
                continue;
            };
            for function in functions {
                let name = name_in(&lists[position], function.index, names);
                function.name = name.map(|it| String::from_utf8_lossy(it).into_owned());
            }
            (lists, has_any) = (&lists[position + 1..], true);
        }
        has_any
    })
}

const MAX_SKIPPED_LISTS: usize = 16;

fn name_in<'a>(list: &List, index: u32, names: &'a [u8]) -> Option<&'a [u8]> {
    let position = list.binary_search_by_key(&index, |it| it.0).ok()?;
    names.get(list[position].1.clone())
}

/// Whether the list names the functions that have a name in their symbol, and in the same way.
/// Which characters a symbol may have differs between versions, but letters and digits always stay.
fn agrees(list: &List, functions: &[&mut Function], names: &[u8]) -> bool {
    fn plain(name: &[u8]) -> impl Iterator<Item = &u8> {
        name.iter().filter(|it| it.is_ascii_alphanumeric())
    }
    let is_start = |start: &str, whole| {
        let mut whole = plain(whole);
        plain(start.as_bytes()).all(|byte| whole.next() == Some(byte))
    };
    functions.iter().any(|it| it.name.is_some())
        && (functions.iter()).all(|it| match (&it.name, name_in(list, it.index, names)) {
            (Some(start), Some(whole)) => is_start(start, whole),
            (start, whole) => start.is_none() && whole.is_none(),
        })
}

/// Of the lists that start at one offset, the one that reaches furthest is taken.
fn find_lists(info: &[u8], name_bytes: usize, encoding: Encoding) -> Option<Vec<List>> {
    let mut by_start = HashMap::<usize, (usize, usize)>::new();
    // Forged bytes could look like a long list from every position.
    let mut steps = 8 * info.len();
    for position in 0..info.len() {
        let mut covered = None::<Range<usize>>;
        let is_list = read_list(&info[position..], name_bytes, encoding, |_, name| {
            covered.get_or_insert(name.clone()).end = name.end;
            steps = steps.saturating_sub(1);
        });
        if steps == 0 || by_start.len() > name_bytes.min(1 << 20) {
            return None;
        }
        if let Some(covered) = is_list.and(covered).filter(|it| !it.is_empty()) {
            let best = by_start.entry(covered.start).or_default();
            *best = (*best).max((covered.end, position));
        }
    }
    let (mut lists, mut end) = (Vec::new(), 0);
    while end < name_bytes {
        let (mut list, position);
        ((end, position), list) = (*by_start.get(&end)?, List::new());
        read_list(&info[position..], name_bytes, encoding, |index, name| {
            list.push((index, name))
        })?;
        lists.push(list);
    }
    Some(lists)
}

/// `None` as soon as the bytes are no list.
fn read_list(
    bytes: &[u8],
    name_bytes: usize,
    encoding: Encoding,
    mut visit: impl FnMut(u32, Range<usize>),
) -> Option<()> {
    let mut reader = BinaryReader::new(bytes, 0);
    let mut next = || match encoding {
        Encoding::Postcard => reader.read_var_u32().ok(),
        Encoding::Bincode => reader.read_u32().ok(),
    };
    let count = next()?;
    // Bincode's counts have 64 bits.
    if matches!(encoding, Encoding::Bincode) && next()? != 0 {
        return None;
    }
    let mut before = None::<(u32, usize)>;
    for _ in 0..count {
        let (index, start) = (next()?, next()? as usize);
        let end = start.checked_add(next()? as usize)?;
        if end > name_bytes || before.is_some_and(|it| index <= it.0 || start != it.1) {
            return None;
        }
        visit(index, start..end);
        before = Some((index, end));
    }
    Some(())
}
