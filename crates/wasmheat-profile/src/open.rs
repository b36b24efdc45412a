//! Recognising a profile by its content, and reading it.

use std::io::{self, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use wasmheat_wasm::input::{Input, decode_text};

use crate::limits::{FILE_BYTES, check_memory};
use crate::{Error, Profile, collapsed, cpuprofile, pprof, pulley};

/// How the files start that are written and not read.
const EXPORTS: [&[u8]; 7] = [
    b"TN:",
    b"SF:",
    b"{\"",
    b"<!DOCTYPE",
    b"<?xml",
    b"<svg ",
    b"# callgrind format",
];
/// A dump's first word tells its text from collapsed stacks whose first function has such a name.
const DUMPS: [&[u8]; 2] = [b"\0whdump", b"wasmheat-dump: 1706d7564687700 "];
/// What unpacks to more than this is measured before it is kept.
const MAX_UNMEASURED_BYTES: u64 = 60 << 20;

impl Profile {
    /// Reads a regular file or a pipe, as [`from_bytes`](Self::from_bytes) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = Input::regular_or_pipe(path).and_then(|input| input.read(FILE_BYTES.most));
        let profile = bytes.and_then(|bytes| {
            Self::from_bytes(&bytes).map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))
        });
        profile.map_err(|cause| Error::Read {
            path: path.to_owned(),
            cause,
        })
    }

    /// Reads pprof, collapsed stacks, V8's `.cpuprofile` or Pulley's `.data`, gzipped or not.
    ///
    /// The bytes may be untrusted. What is too large is refused, and so are values whose sum might
    /// not fit in an `i64`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        match bytes {
            [0x1f, 0x8b, ..] => read_plain(&decompress(bytes)?),
            _ => read_plain(bytes),
        }
    }
}

fn read_plain(bytes: &[u8]) -> Result<Profile, Error> {
    FILE_BYTES.check(bytes.len())?;
    let refuse = |reason: &str| Err(Error::Malformed(reason.to_owned()));
    let as_text = || {
        if str::from_utf8(bytes).is_err() {
            // Decoding then makes a copy, in which a byte can become three.
            check_memory(bytes.len().saturating_mul(4))?;
        }
        let (text, _) = decode_text(bytes);
        if cpuprofile::is_one(&text) {
            return cpuprofile::read(&text);
        }
        // Some legacy files would also pass for collapsed stacks, which then say that they are.
        if !text.starts_with(collapsed::ONE_VALUE) {
            pprof::legacy::refuse_text(&text)?;
        }
        collapsed::read(&text)
    };
    pprof::legacy::refuse_binary(bytes)?;
    match bytes {
        [] => refuse("it is empty"),
        [0, b'a', b's', b'm', ..] => refuse("it is a WebAssembly module, not a profile"),
        _ if DUMPS.iter().any(|start| bytes.starts_with(start)) => {
            refuse("it is a dump; turn it into a profile with `wasmheat resolve`")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => as_text(),
        // No text starts like this, and protobuf has no field 0.
        [pulley::FUNCTION_RECORD | pulley::SAMPLES_RECORD, ..] => pulley::read(bytes),
        // A function can have such a name too.
        _ if EXPORTS.iter().any(|start| bytes.starts_with(start)) => match as_text() {
            Err(error) if cpuprofile::is_one(&decode_text(bytes).0) => Err(error),
            Err(_) => refuse(
                "it is in a viewer's format; give a pprof file, collapsed stacks, a .cpuprofile or Pulley's .data",
            ),
            profile => profile,
        },
        // Every pprof file holds an empty string, whose length is a zero byte.
        _ if bytes.contains(&0) => pprof::read(bytes),
        _ => as_text(),
    }
}

fn decompress(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let failed = |cause: io::Error| match cause.kind() {
        io::ErrorKind::OutOfMemory => Error::OutOfMemory,
        _ => Error::Malformed(format!("cannot decompress it: {cause}")),
    };
    let mut plain = Vec::new();
    let mut decoder = MultiGzDecoder::new(bytes).take(MAX_UNMEASURED_BYTES);
    decoder.read_to_end(&mut plain).map_err(failed)?;
    decoder.set_limit(FILE_BYTES.most + 1 - plain.len() as u64);
    let rest = io::copy(&mut decoder, &mut io::sink()).map_err(failed)?;
    if rest > 0 {
        let length = plain.len() as u64 + rest;
        FILE_BYTES.check(length)?;
        plain.clear();
        (plain.try_reserve_exact(length as usize)).map_err(|_| Error::OutOfMemory)?;
        (MultiGzDecoder::new(bytes).read_to_end(&mut plain)).map_err(failed)?;
    }
    Ok(plain)
}
