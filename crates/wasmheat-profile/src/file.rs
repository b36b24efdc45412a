//! Choosing a format, and getting profiles to and from files safely.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::export::{callgrind, firefox, speedscope, svg};
use crate::{Destination, Error, Profile, collapsed, pprof, pulley};

/// The most that a profile file may hold, before or after decompression.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 30;

/// How the files start that are written and not read.
const EXPORTS: [&[u8]; 5] = [
    b"{\"",
    b"<!DOCTYPE",
    b"<?xml",
    b"<svg ",
    b"# callgrind format",
];

/// A file format for profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Gzipped pprof, the format that keeps everything but a timeline.
    Pprof,
    /// Collapsed stacks: function names and the default sample type only.
    Collapsed,
    /// speedscope's JSON: functions, and every sample type.
    Speedscope,
    /// The Firefox Profiler's JSON: lines, the default sample type, and its timeline.
    Firefox,
    /// A flame graph of the default sample type.
    Svg,
    /// Callgrind's format: lines, calls, and every sample type.
    Callgrind,
    /// The `.data` of Wasmtime's profiler for Pulley: bytecode and samples, without stacks.
    Pulley,
}

impl Format {
    /// The format that the ending of a file's name asks for.
    pub fn of_path(path: &Path) -> Result<Self, Error> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let endings = [
            (".pb.gz", Self::Pprof),
            (".pprof", Self::Pprof),
            (".folded", Self::Collapsed),
            (".speedscope.json", Self::Speedscope),
            (".json", Self::Firefox),
            (".svg", Self::Svg),
            (".callgrind", Self::Callgrind),
            (".data", Self::Pulley),
        ];
        endings
            .into_iter()
            .find_map(|(ending, format)| name.ends_with(ending).then_some(format))
            .ok_or_else(|| Error::UnknownFormat(path.to_owned()))
    }
}

/// A file that a profile will be written to, checked before the work of recording it.
#[derive(Clone, Debug)]
pub struct Output {
    destination: Destination,
    format: Format,
}

impl Output {
    /// Checks that `path` names a format and can be written. Leaves nothing behind.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        Ok(Self {
            format: Format::of_path(&path)?,
            destination: Destination::new(path)?,
        })
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        self.destination.path()
    }

    /// Replaces the file in one step, so that a failure leaves what was there before.
    pub fn write(&self, profile: &Profile) -> Result<(), Error> {
        (self.destination).replace(|out| profile.write(self.format, out))
    }
}

impl Profile {
    /// Reads a profile file, recognising its format by its content.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let error = |reason: String| Error::Read {
            path: path.to_owned(),
            reason,
        };
        let bytes = File::open(path)
            .and_then(read_bounded)
            .map_err(|cause| error(cause.to_string()))?;
        Self::from_bytes(&bytes).map_err(|cause| error(cause.to_string()))
    }

    /// Reads pprof, collapsed stacks or Pulley's `.data`, gzipped or not.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let plain = read_bounded(flate2::bufread::MultiGzDecoder::new(bytes))
                .map_err(|cause| Error::Malformed(format!("cannot decompress it: {cause}")))?;
            return Self::from_plain_bytes(&plain);
        }
        Self::from_plain_bytes(bytes)
    }

    fn from_plain_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let refuse = |reason: &str| Err(Error::Malformed(reason.to_owned()));
        match bytes {
            [] => refuse("it is empty"),
            [0, b'a', b's', b'm', ..] => refuse("it is a WebAssembly module, not a profile"),
            [0xff, 0xfe, rest @ ..] => collapsed::read(&utf16(rest, u16::from_le_bytes)),
            [0xfe, 0xff, rest @ ..] => collapsed::read(&utf16(rest, u16::from_be_bytes)),
            // No text starts like this, and protobuf has no field 0.
            [pulley::FUNCTION_RECORD | pulley::SAMPLES_RECORD, ..] => pulley::read(bytes),
            _ if EXPORTS.iter().any(|start| bytes.starts_with(start)) => refuse(
                "it is in a viewer's format; give a pprof file, collapsed stacks or Pulley's .data",
            ),
            // Every pprof file holds an empty string, whose length is a zero byte.
            _ if bytes.contains(&0) => pprof::read(bytes),
            [0xef, 0xbb, 0xbf, text @ ..] | text => match str::from_utf8(text) {
                // This check is several times faster than the lossy one.
                Ok(text) => collapsed::read(text),
                Err(_) => collapsed::read(&String::from_utf8_lossy(text)),
            },
        }
    }

    /// Writes the profile to `path`, in the format that its ending asks for. See [`Output`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        Output::new(path.as_ref())?.write(self)
    }

    /// Writes the profile in `format`. It fails if the format cannot hold the default sample type.
    pub fn write(&self, format: Format, mut out: impl Write) -> io::Result<()> {
        match format {
            Format::Pprof => pprof::write(self, &mut out),
            Format::Collapsed => collapsed::write(self, &mut out),
            Format::Speedscope => speedscope::write(self, &mut out),
            Format::Firefox => firefox::write(self, &mut out),
            Format::Svg => svg::write(self, &mut out),
            Format::Callgrind => callgrind::write(self, &mut out),
            Format::Pulley => pulley::write(self, &mut out),
        }
    }
}

fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it holds more than the limit of 1 GiB"));
    }
    Ok(bytes)
}

/// Windows PowerShell writes redirected output this way.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}
