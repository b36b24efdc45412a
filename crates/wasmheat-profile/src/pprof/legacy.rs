//! Recognising the formats that pprof had before protobuf. They are not read, as they hold only
//! addresses of native code.

use crate::Error;

/// How the text formats of heaps, locks and threads start.
const HEADERS: [&str; 8] = [
    "heap profile:",
    "heap_v2/",
    "--- contention",
    "--- mutex:",
    "--- heapz",
    "--- threadz",
    "--- Thread ",
    "--- symbol",
];

/// Fails for a CPU profile of gperftools, whose header is the words 0, 3 and its version.
pub(crate) fn refuse_binary(bytes: &[u8]) -> Result<(), Error> {
    let starts_with = |word: &dyn Fn(u32) -> Vec<u8>| {
        (0..=1).any(|version| bytes.starts_with(&[0, 3, version].map(word).concat()))
    };
    refuse(
        starts_with(&|word| word.to_le_bytes().into())
            || starts_with(&|word| word.to_be_bytes().into())
            || starts_with(&|word| u64::from(word).to_le_bytes().into())
            || starts_with(&|word| u64::from(word).to_be_bytes().into()),
        "binary",
    )
}

/// Fails for a text format, such as what Go serves with `debug=1`.
pub(crate) fn refuse_text(text: &str) -> Result<(), Error> {
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    let first = first.unwrap_or_default();
    // Such as `goroutine profile: total 7`.
    let is_count = first
        .split_once(" profile: total ")
        .is_some_and(|(kind, total)| !kind.contains([' ', ';']) && total.parse::<u64>().is_ok());
    refuse(
        is_count || HEADERS.iter().any(|header| first.starts_with(header)),
        "text",
    )
}

fn refuse(is_legacy: bool, form: &str) -> Result<(), Error> {
    match is_legacy {
        true => Err(Error::Malformed(format!(
            "it is in pprof's legacy {form} format; convert it with `go tool pprof -proto PROGRAM \
             FILE`, or fetch it without debug=1"
        ))),
        false => Ok(()),
    }
}
