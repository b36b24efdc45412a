//! Inferring the layout of QuickJS's structs from a running guest. Nothing here allocates or locks.
//!
//! Each offset is tried over the range that releases have had, and more. A layout is only taken if
//! it closes this circle, and no other does:
//!
//! ```text
//! runtime -> atoms -> "null", "false", "true"
//! runtime -> frame -> function -> bytecode -> context -> the same runtime
//! ```

use super::capture::{OBJECT_TAG, Runtime};
use super::layout::Layout;
use super::lines::{Format, Lines};
use crate::image::Read;

/// So many frames are looked at.
const DEPTH: usize = 16;
/// The atoms before this one are built in, and are no file's name.
const FIRST_FILE_ATOM: u64 = 200;

fn words(offsets: std::ops::RangeInclusive<u64>) -> impl Iterator<Item = u64> {
    offsets.step_by(4)
}

/// `None` unless `address` is that of a runtime which is running bytecode.
pub(super) fn layout(memory: &[u8], address: u64) -> Option<Layout> {
    let check = |layout: &Layout, test: &dyn Fn(Runtime<'_, '_>) -> bool| {
        test(Runtime {
            layout,
            memory,
            address,
        })
    };
    // Most values are no runtime, so the first atom's length is tested before anything is tried.
    let has_null = |atoms: &u64| {
        let null = memory
            .field(address, *atoms)
            .and_then(|it| memory.field(it, 4));
        null.is_some_and(|it| [0, 4].into_iter().any(|at| memory.field(it, at) == Some(4)))
    };
    let mut with_atoms = words(0..=2048).filter(has_null).flat_map(|runtime_atoms| {
        let texts = [0, 4]
            .into_iter()
            .flat_map(|it| words(12..=32).map(move |at| (it, at)));
        texts.map(move |(text_length, text_content)| Layout {
            runtime_atoms,
            text_length,
            text_content,
            ..Layout::default()
        })
    });
    let known = with_atoms.find(|it| check(it, &|runtime| runtime.has_atoms()))?;

    let frames = words(known.runtime_atoms..=known.runtime_atoms + 320);
    let with_frames = frames.flat_map(|runtime_frame| {
        [8, 16].map(|value_bytes| Layout {
            value_bytes,
            runtime_frame,
            // After the function come two pointers, and then a third or a list.
            frame_instruction: [20 + value_bytes, 24 + value_bytes],
            ..known
        })
    });
    let has_function = |runtime: Runtime<'_, '_>| functions(runtime).next().is_some();
    // What lies behind the runtime may point to a frame too, so the nearest pointer counts.
    let known = (with_frames.filter(|it| check(it, &has_function)))
        .find_map(|it| only(with_code(it).filter(|it| check(it, &runs_bytecode))))?;

    let properties = words(8..=known.object_code - 4).map(|object_properties| Layout {
        object_properties,
        ..known
    });
    only(properties.filter(|it| check(it, &names_its_constructors)))
}

/// `None` unless the stack has code with debug information, and one layout fits more of it than any
/// other. A function of one line has an empty table, which a wrong layout can find too.
pub(super) fn lines(runtime: &Runtime<'_, '_>) -> Option<Lines> {
    let context = runtime.layout.code_context;
    let all = words(context + 8..=context + 24)
        .flat_map(|file| Format::ALL.map(|format| Lines { file, format }));
    // 0 if the layout gives any function a table that cannot be its own.
    let fitting_functions = |lines: Lines| {
        let codes = functions(*runtime).filter_map(|it| runtime.code(it));
        let mut verdicts = codes.filter_map(|code| {
            let (file, table) = runtime.debug(lines, &code)?;
            let length = code.instructions.end - code.instructions.start;
            Some(file >= FIRST_FILE_ATOM && runtime.atom(file).is_some() && table.fits(length))
        });
        let count = verdicts.try_fold(0, |count, fits| fits.then_some(count + 1));
        count.unwrap_or(0)
    };
    let (mut best, mut most) = (None, 0);
    for lines in all {
        match fitting_functions(lines) {
            count if count > most => (best, most) = (Some(lines), count),
            count if count == most => best = None,
            _ => {}
        }
    }
    best
}

/// Contexts and bytecode start with the same header.
fn with_code(known: Layout) -> impl Iterator<Item = Layout> {
    let starts = [8, 16]
        .into_iter()
        .flat_map(|it| words(16..=40).map(move |at| (it, at)));
    starts.flat_map(move |(header, object_code)| {
        words(header + 24..=header + 56).map(move |code_context| Layout {
            context_runtime: header,
            object_code,
            code_instructions: header + 4,
            code_context,
            ..known
        })
    })
}

fn functions<'a>(runtime: Runtime<'a, 'a>) -> impl Iterator<Item = u64> + 'a {
    (runtime.frames().take(DEPTH)).map_while(move |frame| runtime.function(frame?))
}

/// A neighbour in memory can pass for bytecode in a walk. The real one is also in the list of all that
/// the collector knows, and has its instructions right behind its constants.
fn runs_bytecode(runtime: Runtime<'_, '_>) -> bool {
    const MAX_DISTANCE: u64 = 1 << 20;
    let (layout, memory) = (runtime.layout, runtime.memory);
    functions(runtime)
        .filter_map(|it| runtime.code(it))
        .any(|code| {
            let link = code.address + layout.context_runtime - 8;
            let back = memory.field(link, 4).and_then(|next| memory.field(next, 0));
            let behind = code.address + layout.code_context..code.address + MAX_DISTANCE;
            back == Some(link) && behind.contains(&code.instructions.start)
        })
}

/// A context starts with some values, among which is the constructor of arrays.
fn names_its_constructors(runtime: Runtime<'_, '_>) -> bool {
    let Runtime { layout, memory, .. } = runtime;
    let code = functions(runtime).find_map(|it| runtime.code(it));
    let Some(context) = code.and_then(|it| memory.field(it.address, layout.code_context)) else {
        return false;
    };
    let objects = words(0..=256).filter_map(|at| runtime.value(context + at, OBJECT_TAG));
    objects
        .filter_map(|it| runtime.own_name(it))
        .any(|name| name.bytes == b"Array")
}

fn only<T>(mut candidates: impl Iterator<Item = T>) -> Option<T> {
    candidates.next().filter(|_| candidates.next().is_none())
}
