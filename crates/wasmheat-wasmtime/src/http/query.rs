//! What a request for a profile asks for.

use std::time::Duration;

use hyper::header::ACCEPT;
use hyper::http::request::Parts;

const MAX_SECONDS: f64 = 3600.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// pprof as scrapers need it.
    Pprof,
    /// pprof as it is stored.
    Full,
    Html,
    Folded,
    /// A table of the hottest functions.
    Text,
}

pub(super) struct Query {
    pub window: Option<Duration>,
    pub shape: Shape,
}

impl Query {
    pub fn of(request: &Parts) -> Result<Self, String> {
        let accepted = request.headers.get(ACCEPT).and_then(|it| it.to_str().ok());
        let is_browser = accepted.is_some_and(|types| types.contains("text/html"));
        let mut query = Self {
            window: None,
            shape: if is_browser {
                Shape::Html
            } else {
                Shape::Pprof
            },
        };
        for (name, value) in form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes()) {
            match (&*name, &*value) {
                ("seconds", _) => {
                    let seconds = value
                        .parse()
                        .ok()
                        .filter(|it| *it > 0.0 && *it <= MAX_SECONDS);
                    let seconds = seconds.ok_or_else(|| {
                        format!("seconds must be a number above 0 and at most {MAX_SECONDS}, not {value:?}")
                    })?;
                    query.window = Some(Duration::from_secs_f64(seconds));
                }
                ("format", "pprof") => query.shape = Shape::Pprof,
                ("format", "full") => query.shape = Shape::Full,
                ("format", "html") => query.shape = Shape::Html,
                ("format", "folded") => query.shape = Shape::Folded,
                ("format", "text") | ("debug", "1" | "2") => query.shape = Shape::Text,
                ("format", _) => {
                    return Err(format!(
                        "format must be pprof, full, html, folded or text, not {value:?}"
                    ));
                }
                ("debug", "0") => {}
                ("debug", _) => return Err(format!("debug must be 0, 1 or 2, not {value:?}")),
                // Go collects garbage first. A guest's heap is not ours to change.
                ("gc", _) => {}
                _ => {
                    return Err(format!(
                        "there is no parameter {name:?}; use seconds, format, debug or gc"
                    ));
                }
            }
        }
        Ok(query)
    }
}
