//! What is recorded, and how.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::resolve::Options;
use wasmheat_core::wasm::Wasm;
use wasmheat_profile::internal::Filter;

const FREQUENCIES: RangeInclusive<u32> = 1..=20_000;
/// The kernel's whole record of a sample must fit in 64 KiB.
const STACK_BYTES: RangeInclusive<u32> = 1 << 10..=62 << 10;

/// What a [`Recorder`](crate::Recorder) records.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// [`Event::Cpu`], the default, or [`Event::Wall`].
    pub event: Event,
    /// Samples for each second of a thread's CPU time. The default is 1000.
    pub frequency: u32,
    /// How much of the stack each sample copies. The default is 32 KiB.
    pub stack_bytes: u32,
    /// The originals of modules and components, for their lines. Each is used for the code that
    /// matches it.
    pub modules: Vec<Wasm>,
    /// Whether every native frame of a host call is shown, and not one for the whole call.
    pub host_frames: bool,
    /// Whether time in host calls and outside all wasm is shown, as it is by default.
    pub host_time: bool,
    /// Whether the time of each sample is kept, which takes memory as long as the recording runs.
    pub timeline: bool,
    /// If there are any, only the functions that match one are shown. `*` is any text.
    pub keep: Vec<String>,
    /// The functions that match one of these give their cost to their callers.
    pub skip: Vec<String>,
    /// The labels of every sample.
    pub labels: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            event: Event::Cpu,
            frequency: 1000,
            stack_bytes: 32 << 10,
            modules: Vec::new(),
            host_frames: false,
            host_time: true,
            timeline: false,
            keep: Vec::new(),
            skip: Vec::new(),
            labels: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let within = |what: &str, value: u32, range: RangeInclusive<u32>, unit: &str| {
            let (least, most) = (range.start(), range.end());
            (!range.contains(&value))
                .then(|| format!("{what} must be from {least} to {most} {unit}, not {value}"))
        };
        let refusal = if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            Some("another process can be recorded only on x86-64 and aarch64".to_owned())
        } else if !matches!(self.event, Event::Cpu | Event::Wall) {
            Some(format!(
                "only cpu and wall can be recorded from outside, as {} needs probes in the guest",
                name_of(self.event)
            ))
        } else {
            within("the frequency", self.frequency, FREQUENCIES, "Hz").or_else(|| {
                within(
                    "the copy of a stack",
                    self.stack_bytes,
                    STACK_BYTES,
                    "bytes",
                )
            })
        };
        refusal.map_or(Ok(()), |cause| Err(Error::Settings(cause)))
    }

    /// Nanoseconds between samples.
    pub(crate) fn period(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            event: self.event,
            frequency: Some(self.frequency),
            native: true,
            labels: self.labels.clone(),
            filter: Filter {
                keep: self.keep.clone(),
                skip: self.skip.clone(),
            },
            host_time: self.host_time,
            host_frames: self.host_frames,
            machine_code: true,
        }
    }
}

/// As `--event` takes it.
pub(crate) fn name_of(event: Event) -> String {
    format!("{event:?}").to_lowercase()
}
