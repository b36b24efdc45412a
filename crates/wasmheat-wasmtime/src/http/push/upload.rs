//! What Pyroscope is sent. It adds up what it gets, and takes one kind of profile at a time.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper::body::Bytes;
use wasmheat_core::error::Error;
use wasmheat_core::live::{Live, Window};
use wasmheat_profile::{Format, Profile, ValueType};

use crate::http::addresses::Addresses;
use crate::http::export::{Export, MAX_AGE};

/// These say how much there is at one moment, and are sent as they stand.
const LEVELS: [&str; 3] = ["inuse_objects", "inuse_space", "peak_space"];
/// Pyroscope's default limit for one profile.
const MAX_SAMPLES: usize = 16_000;
/// By default Pyroscope takes 2 MiB at once, unpacked. Half of that leaves room for other senders.
const MAX_UNPACKED_BYTES: usize = 1 << 20;
/// Pyroscope keeps only one of the profiles of a series that have the same time.
const TIME_BETWEEN_PARTS: Duration = Duration::from_millis(1);

pub(super) struct Upload {
    pub query: String,
    pub body: Bytes,
}

impl Upload {
    /// A gzip file ends with that number.
    pub fn unpacked_bytes(&self) -> usize {
        (self.body.last_chunk()).map_or(0, |size| u32::from_le_bytes(*size) as usize)
    }
}

pub(super) struct Uploads {
    live: Arc<dyn Live>,
    /// The application and its labels.
    series: String,
    windows: Vec<Box<dyn Window>>,
    addresses: Addresses,
}

impl Uploads {
    pub fn open(live: Arc<dyn Live>, application: &str) -> Result<Self, Error> {
        let labels = live.fixed_labels().iter().map(|(key, value)| {
            let is_name = key
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"_.".contains(&it));
            if !is_name || key.starts_with(|it: char| it.is_ascii_digit()) || key.starts_with("__")
            {
                return Err(Error::Settings(format!(
                    "Pyroscope takes no label called `{key}`; use letters, digits, _ and ., and \
                     start with a letter"
                )));
            }
            // The syntax has no way to escape these.
            Ok(format!(
                "{key}={}",
                value.replace(['{', '}', ',', '='], "_")
            ))
        });
        let labels = labels.collect::<Result<Vec<_>, _>>()?.join(",");
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
        let application = application.replace(|it| !is_plain(it), "_");
        if application.is_empty() {
            return Err(Error::Settings("the application needs a name".to_owned()));
        }
        Ok(Self {
            series: format!("{application}{{{labels}}}"),
            addresses: Addresses::default(),
            windows: (live.own_events().into_iter())
                .map(|event| live.open(event, false))
                .collect::<Result<_, _>>()?,
            live,
        })
    }

    /// What has been gathered since the last time. A profile of nothing is not sent.
    pub fn take(&mut self) -> Vec<Upload> {
        let profiles = self.windows.iter_mut().filter_map(|window| {
            let change = window.advance().ok()?();
            match window.heap() {
                Some(now) => with_levels(&change, now),
                None => Some(change),
            }
        });
        let profiles: Vec<_> = profiles.filter(|it| it.samples().len() > 0).collect();
        let guests = self.live.guest_map();
        self.addresses.follow(&guests);
        let mut uploads = Vec::new();
        for profile in profiles {
            uploads.extend(self.parts(&Export::new(profile)));
        }
        uploads
    }

    /// Splits a profile until Pyroscope takes each part, or the part is one sample.
    fn parts(&mut self, export: &Export) -> Vec<Upload> {
        let samples = export.samples();
        let mut unsent = Vec::from_iter(samples.chunks(MAX_SAMPLES));
        let mut parts = Vec::new();
        while let Some(samples) = unsent.pop() {
            let mut part = export.copy(samples, &mut self.addresses);
            let delay = TIME_BETWEEN_PARTS * parts.len() as u32;
            part.start_time = part.start_time.map(|start| start + delay);
            let Some(upload) = self.upload(&part) else {
                continue;
            };
            match upload.unpacked_bytes().div_ceil(MAX_UNPACKED_BYTES) {
                // One more, as pieces repeat the names that they share.
                pieces @ 2.. if samples.len() > 1 => {
                    unsent.extend(samples.chunks(samples.len().div_ceil(pieces + 1)));
                }
                _ => parts.push(upload),
            }
        }
        parts
    }

    fn upload(&self, profile: &Profile) -> Option<Upload> {
        let mut body = Vec::new();
        profile.write(Format::Pprof, &mut body).ok()?;
        let start = profile
            .start_time?
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()?;
        let seconds = |time: Duration| time.as_secs().to_string();
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("name", &self.series);
        query.append_pair("from", &seconds(start));
        query.append_pair(
            "until",
            &seconds(start + profile.duration.clamp(Duration::from_secs(1), MAX_AGE)),
        );
        query
            .append_pair("format", "pprof")
            .append_pair("spyName", "wasmheat");
        let frequency = self.live.frequency();
        query.append_pair("sampleRate", &frequency.to_string());
        Some(Upload {
            query: query.finish(),
            body: body.into(),
        })
    }
}

/// The heap's `change`, but with the levels of `now`.
fn with_levels(change: &Profile, now: &Profile) -> Option<Profile> {
    let part = |profile: &Profile, wants_levels: bool| {
        let types = profile.sample_types();
        let is_kept = |ty: &ValueType| LEVELS.contains(&ty.name.as_str()) == wants_levels;
        let kept: Vec<_> = types.iter().map(is_kept).collect();
        profile.with_values(types.to_vec(), |values, row| {
            for ((new, old), is_kept) in row.iter_mut().zip(values).zip(&kept) {
                *new = if *is_kept { *old } else { 0 };
            }
        })
    };
    let mut profile = part(change, false);
    profile.merge(&part(now, true)).ok()?;
    (profile.start_time, profile.duration) = (change.start_time, change.duration);
    Some(profile)
}
