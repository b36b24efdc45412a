//! Choosing a format, and writing in it.

use std::io::{self, Write};
use std::path::Path;

use crate::destination::write_buffered;
use crate::export::{callgrind, firefox, speedscope, svg};
use crate::{Destination, Error, Profile, collapsed, cpuprofile, pprof, pulley};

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
    /// V8's `.cpuprofile`: functions, and the default sample type as time.
    CpuProfile,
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
            (".cpuprofile", Self::CpuProfile),
        ];
        endings
            .into_iter()
            .find_map(|(ending, format)| name.ends_with(ending).then_some(format))
            .ok_or_else(|| Error::UnknownFormat(path.to_owned()))
    }
}

impl Profile {
    /// Writes the profile to `path`, in the format that its ending asks for. A failure leaves what
    /// was there before. To check a path before recording, make a [`Destination`] of it.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let format = Format::of_path(path.as_ref())?;
        Destination::new(path.as_ref())?.replace(|out| self.write(format, out))
    }

    /// Writes the profile in `format`, and flushes `out`, which needs no buffer. It also fails if
    /// the format cannot hold the default sample type.
    pub fn write(&self, format: Format, out: impl Write) -> io::Result<()> {
        let write = match format {
            Format::Pprof => pprof::write,
            Format::Collapsed => collapsed::write,
            Format::Speedscope => speedscope::write,
            Format::Firefox => firefox::write,
            Format::Svg => svg::write,
            Format::Callgrind => callgrind::write,
            Format::Pulley => pulley::write,
            Format::CpuProfile => cpuprofile::write,
        };
        write_buffered(out, |out| write(self, out))
    }
}
