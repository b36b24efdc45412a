//! What Pyroscope is sent. It adds up what it gets, and takes one kind of profile at a time.

use std::time::{Duration, SystemTime};

use hyper::body::Bytes;
use wasmheat_profile::{Format, ValueType};

use crate::window::Window;
use crate::{Error, Event, Profile, Profiler};

/// These say how much there is at one moment, and are sent as they stand.
const LEVELS: [&str; 3] = ["inuse_objects", "inuse_space", "peak_space"];

pub(super) struct Upload {
    pub query: String,
    pub body: Bytes,
}

pub(super) struct Uploads {
    /// The application and its labels.
    series: String,
    frequency: u32,
    windows: Vec<Window>,
}

impl Uploads {
    pub fn open(profiler: &Profiler, application: &str) -> Result<Self, Error> {
        let settings = &profiler.shared.settings;
        let labels = settings.labels.iter().map(|(key, value)| {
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
        let own = (settings.event != Event::Heap).then_some(settings.event);
        let events = own
            .into_iter()
            .chain(settings.records_heap().then_some(Event::Heap));
        Ok(Self {
            series: format!("{application}{{{labels}}}"),
            frequency: settings.frequency,
            windows: events
                .map(|event| Window::open(profiler, event, false))
                .collect::<Result<_, _>>()?,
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
        profiles
            .iter()
            .filter_map(|profile| self.upload(profile))
            .collect()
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
            &seconds(start + profile.duration.max(Duration::from_secs(1))),
        );
        query
            .append_pair("format", "pprof")
            .append_pair("spyName", "wasmheat");
        query.append_pair("sampleRate", &self.frequency.to_string());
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
