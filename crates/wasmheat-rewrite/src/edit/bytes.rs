//! Quick ways to append a few bytes. A large module needs tens of millions of such appends, and
//! calling `memcpy` for each is slow.

use std::ops::Range;

/// A short append copies this many bytes, which takes few instructions, and takes back the rest.
pub(crate) const SLACK: usize = 32;

/// Appends a range of `source`.
#[inline(always)]
pub(crate) fn append(out: &mut Vec<u8>, source: &[u8], range: Range<usize>) {
    match source[range.start..].first_chunk::<SLACK>() {
        Some(chunk) if range.len() <= SLACK => {
            let end = out.len() + range.len();
            out.extend_from_slice(chunk);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&source[range]),
    }
}

/// Appends a number in unsigned LEB128.
#[inline]
pub(crate) fn append_unsigned(out: &mut Vec<u8>, value: u32) {
    append_number(out, value, 0x80);
}

/// Appends a number below 2^31 in signed LEB128.
#[inline]
pub(crate) fn append_signed(out: &mut Vec<u8>, value: u32) {
    append_number(out, value, 0x40);
}

#[inline]
fn append_number(out: &mut Vec<u8>, mut value: u32, last_byte_limit: u32) {
    while value >= last_byte_limit {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Up to 8 bytes as the word that a guest would load.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |word, byte| word << 8 | u64::from(*byte))
}

/// The bytes that a number takes in unsigned LEB128.
pub(crate) fn unsigned_size(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

#[cfg(test)]
mod tests {
    use wasm_encoder::Encode;

    use super::*;

    #[test]
    fn numbers_are_written_as_the_encoder_writes_them() {
        for value in (0..31).flat_map(|bit| [(1 << bit) - 1, 1 << bit]) {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            append_unsigned(&mut ours, value);
            assert_eq!(ours.len(), unsigned_size(value as usize));
            append_signed(&mut ours, value);
            value.encode(&mut theirs);
            (value as i32).encode(&mut theirs);
            assert_eq!(ours, theirs);
        }
    }
}
