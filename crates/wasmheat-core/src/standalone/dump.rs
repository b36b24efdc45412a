//! Taking a dump from an instance, and reading one. docs/formats.md describes the format.

use wasmheat_rewrite::probes::abi::{HEAP, PAGE_BITS, PAGE_TABLE, TOP, kind, record};
use wasmheat_rewrite::standalone::abi::{END, IMAGE, LINE_PREFIX, MAGIC, checksum};
use wasmheat_wasm::input::{check_memory, decode_text};

use crate::error::Error;
use crate::exact::Image;

const VERSION_SHIFT: u32 = 56;
const MAX_WORDS: u64 = (HEAP.end - IMAGE) as u64 / 8;

/// The dump of an instance. `call` calls its export [`DUMP_EXPORT`](super::DUMP_EXPORT), which takes
/// an `i32` and returns an `i64`. The guest must not run in between.
pub fn dump_of_calls<E>(mut call: impl FnMut(u32) -> Result<u64, E>) -> Result<Vec<u8>, E> {
    let mut dump = Vec::new();
    // No dump is longer, so a guest that only has the export's name cannot hold its host up for ever.
    for position in 0..2 * MAX_WORDS as u32 {
        match call(position)? {
            0 => break,
            word => dump.extend(word.to_le_bytes()),
        }
    }
    Ok(dump)
}

/// The same dump, from the bytes of the instance's export [`MEMORY_EXPORT`](super::MEMORY_EXPORT).
///
/// No guest code runs for it, so it burns no fuel, meets no deadline and calls no hook.
pub fn dump_of_memory(memory: &[u8]) -> Result<Vec<u8>, Error> {
    let number_at = |address: u32| {
        Some(u32::from_le_bytes(
            *memory.get(address as usize..)?.first_chunk()?,
        ))
    };
    let top = number_at(TOP).filter(|top| (HEAP.start..=HEAP.end).contains(top));
    let image = top.and_then(|top| memory.get(IMAGE as usize..top as usize));
    let image = image.ok_or_else(|| refusal("the memory is not that of wasmheat's probes"))?;
    let words = image.as_chunks::<8>().0;

    // Counters without a tree lie in no record.
    let has_records = number_at(PAGE_TABLE + 4 * (HEAP.start >> PAGE_BITS)) == Some(HEAP.start);
    let mut next_record = has_records.then_some((HEAP.start - IMAGE) as usize / 8);
    let (mut runs, mut position, mut zeros) = (vec![MAGIC], 0, 0_u64);
    let mut open_run = None;
    while let Some(word) = words.get(position).copied().map(u64::from_le_bytes) {
        let mut skipped = 0;
        if next_record == Some(position) {
            let length = (word as u32 / 8).max(1) as usize;
            next_record = Some(position + length);
            if (word >> (8 * record::KIND)) as u8 == kind::SCRATCH {
                skipped = length - 1;
            }
        }
        if word != 0 {
            let run = *open_run.get_or_insert_with(|| {
                runs.push(std::mem::take(&mut zeros) << 32);
                runs.len() - 1
            });
            runs[run] += 1;
            runs.push(word);
        }
        if word == 0 || skipped > 0 {
            (open_run, zeros) = (None, zeros + u64::from(word == 0) + skipped as u64);
        }
        position += 1 + skipped;
    }
    runs.extend((zeros > 0).then_some(zeros << 32));
    runs.push(END);
    runs.push(
        runs[1..]
            .iter()
            .fold(MAGIC, |sum, word| checksum(sum, *word))
            | 1,
    );
    Ok(runs.into_iter().flat_map(u64::to_le_bytes).collect())
}

/// The words of a file of dumps, in binary or among the lines of a log.
pub(super) fn words_of(bytes: &[u8]) -> Result<Vec<u64>, Error> {
    if bytes.starts_with(&MAGIC.to_le_bytes()[..7]) {
        ensure_memory(bytes.len())?;
        let (words, rest) = bytes.as_chunks();
        let words = words.iter().copied().map(u64::from_le_bytes);
        // A part of a word must not pass for the end of the file.
        return Ok(words.chain((!rest.is_empty()).then_some(MAGIC)).collect());
    }
    // A log that is not UTF-8 is copied as it is decoded.
    ensure_memory(bytes.len().saturating_mul(2))?;
    let mut words = Vec::new();
    for line in decode_text(bytes).0.split(LINE_PREFIX).skip(1) {
        let end = line.find(|it: char| it != ' ' && !it.is_ascii_hexdigit());
        for word in line[..end.unwrap_or(line.len())].split_ascii_whitespace() {
            if words.len() == words.capacity() {
                ensure_memory(2 * size_of_val(&*words))?;
            }
            words.push(u64::from_str_radix(word, 16).map_err(|_| damaged())?);
        }
    }
    match bytes {
        _ if !words.is_empty() => Ok(words),
        [] => Err(refusal("it is empty")),
        [0, b'a', b's', b'm', ..] => Err(refusal("it is a module, not a dump")),
        [0x1f, 0x8b, ..] => Err(refusal("it is compressed or a profile, not a dump")),
        _ => Err(refusal(
            "it holds no dump; a command writes its own only if it ends without a trap",
        )),
    }
}

/// Takes the first dump off `words`.
pub(super) fn read_image(words: &mut &[u64]) -> Result<Image, Error> {
    let cut = || refusal("the dump is cut short; take it again, and copy all of it");
    let first = *words.split_off_first().ok_or_else(cut)?;
    if first << 8 != MAGIC << 8 {
        return Err(refusal(
            "the start of a dump is missing; give the whole file or log",
        ));
    } else if first != MAGIC {
        let version = first >> VERSION_SHIFT;
        return Err(Error::Dump(format!(
            "the dump has version {version}, and needs a newer wasmheat"
        )));
    }
    let (all, mut runs, mut length) = (*words, Vec::new(), 0);
    loop {
        let run = *words.split_off_first().ok_or_else(cut)?;
        if run == END {
            break;
        }
        let (zeros, others) = (run >> 32, u64::from(run as u32));
        if length + zeros + others > MAX_WORDS {
            return Err(damaged());
        }
        let run = words.split_off(..others as usize).ok_or_else(cut)?;
        runs.extend((others > 0).then_some((length + zeros, run)));
        length += zeros + others;
    }
    let read = &all[..all.len() - words.len()];
    let sum = read.iter().fold(MAGIC, |sum, word| checksum(sum, *word));
    if *words.split_off_first().ok_or_else(cut)? != sum | 1 {
        return Err(damaged());
    }
    ensure_memory(8 * length as usize)?;
    let mut image = Image::new(IMAGE, length as usize);
    for (start, run) in runs {
        let addresses = (IMAGE + 8 * start as u32..).step_by(8);
        (addresses.zip(run)).for_each(|(address, word)| image.add(address, *word));
    }
    Ok(image)
}

pub(super) fn damaged() -> Error {
    refusal("the dump is damaged: a part is missing or changed")
}

fn ensure_memory(bytes: usize) -> Result<(), Error> {
    check_memory(bytes).map_err(|cause| refusal(&cause.to_string()))
}

fn refusal(reason: &str) -> Error {
    Error::Dump(reason.to_owned())
}
