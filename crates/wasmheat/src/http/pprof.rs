//! The routes under `/debug/pprof/`.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::{Semaphore, watch};
use wasmheat_profile::{Format, printable};
use wasmheat_report::{Finder, Grouping, Top, write_html};
use wasmheat_symbols::FileOffset;

use super::catalogue::{self, Kind};
use super::query::{Query, Shape};
use super::server;
use crate::sync::lock;
use crate::window::Window;
use crate::{Error, Event, Profile, Profiler};

const PREFIX: &str = "/debug/pprof";
const DEFAULT_WINDOW: Duration = Duration::from_secs(30);
const MAX_WINDOWS: usize = 128;
/// Naming stacks takes CPU time from the guests.
const MAX_RENDERINGS: usize = 2;
const MAX_BODY_BYTES: usize = 1 << 20;
const TEXT_ROWS: usize = 100;
const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";

type Answer = Response<Full<Bytes>>;

/// Answers requests under `/debug/pprof/` as a Go program does, for `go tool pprof`, scrapers and
/// browsers. Clones share their limits.
///
/// Each request for `profile`, `wall`, `fuel` or `calls` has a window of its own, whether or not the
/// profiler is started. `heap` and `allocs` need it started.
#[derive(Clone)]
pub struct Pprof {
    profiler: Profiler,
    token: Option<Arc<str>>,
    command_line: Option<Arc<str>>,
    windows: Arc<Semaphore>,
    renderings: Arc<Semaphore>,
    is_closed: watch::Sender<bool>,
}

struct Refusal(StatusCode, String);

impl Pprof {
    /// A handler that anyone may ask.
    ///
    /// Unless the profiler's own event is wall, an async guest that is suspended now is in wall
    /// profiles only from when it next runs.
    pub fn new(profiler: &Profiler) -> Self {
        profiler.recording.companions.expect_requests();
        Self {
            profiler: profiler.clone(),
            token: None,
            command_line: None,
            windows: Arc::new(Semaphore::new(MAX_WINDOWS)),
            renderings: Arc::new(Semaphore::new(MAX_RENDERINGS)),
            is_closed: watch::Sender::new(false),
        }
    }

    /// Requires the header `Authorization: Bearer TOKEN`.
    #[must_use]
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.into());
        self
    }

    /// What `cmdline` gives. The default is the names of the profiler's modules.
    #[must_use]
    pub fn command_line(mut self, words: &[String]) -> Self {
        self.command_line = Some(words.join("\0").into());
        self
    }

    /// Answers one request, on a Tokio runtime. Dropping the future ends its window.
    ///
    /// The path is what follows `/debug/pprof`, or all of it if a router has taken that off.
    pub async fn respond<B>(&self, request: Request<B>) -> Response<Full<Bytes>>
    where
        B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
    {
        let (request, body) = request.into_parts();
        let result = self.route(&request, body).await;
        result.unwrap_or_else(|Refusal(status, cause)| {
            let mut answer = answer(TEXT, format!("{}\n", printable(&cause)));
            *answer.status_mut() = status;
            let headers = answer.headers_mut();
            headers.insert("x-go-pprof", HeaderValue::from_static("1"));
            match status {
                StatusCode::UNAUTHORIZED => {
                    headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
                }
                StatusCode::METHOD_NOT_ALLOWED => {
                    headers.insert(header::ALLOW, HeaderValue::from_static("GET"))
                }
                _ => None,
            };
            answer
        })
    }

    /// Serves a listener of its own, with limits on connections, headers and idle time. After
    /// [`close`](Self::close), it returns when the answers under way have been sent.
    pub async fn serve(&self, listener: tokio::net::TcpListener) {
        server::serve(listener, self).await;
    }

    /// Ends all windows now, each with what it has gathered. Call it when the guests have ended.
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    pub(super) async fn closed(&self) {
        let _ = self
            .is_closed
            .subscribe()
            .wait_for(|is_closed| *is_closed)
            .await;
    }

    async fn route<B>(&self, request: &Parts, body: B) -> Result<Answer, Refusal>
    where
        B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
    {
        self.authorize(request)?;
        let path = request.uri.path();
        let name = match path.split_once(PREFIX) {
            Some((_, "")) => return Ok(redirect("pprof/")),
            Some((_, rest)) => rest,
            None => path,
        };
        let name = name.strip_prefix('/').unwrap_or(path);
        if request.method != Method::GET && (name, &request.method) != ("symbol", &Method::POST) {
            let cause = format!("{} is not allowed here; use GET", request.method);
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, cause));
        }
        let profiler = self.profiler.clone();
        match name {
            "" => Ok(answer(
                HTML,
                self.render(move || catalogue::index(&profiler)).await?,
            )),
            "cmdline" => Ok(answer(TEXT, self.words())),
            "symbol" => {
                let body = tokio::time::timeout(
                    server::IDLE_TIME,
                    Limited::new(body, MAX_BODY_BYTES).collect(),
                );
                let body = body.await.ok().and_then(Result::ok).ok_or_else(|| {
                    bad_request(format!(
                        "the body did not come in time, or has over {MAX_BODY_BYTES} bytes"
                    ))
                })?;
                let query = request.uri.query().unwrap_or("");
                let addresses = format!("{query}+{}", String::from_utf8_lossy(&body.to_bytes()));
                Ok(answer(
                    TEXT,
                    self.render(move || symbols(&profiler, &addresses)).await?,
                ))
            }
            _ => {
                let unknown = || {
                    Refusal(
                        StatusCode::NOT_FOUND,
                        format!("there is no profile at {path}; see {PREFIX}/"),
                    )
                };
                let kind = catalogue::find(name).ok_or_else(unknown)?;
                let query = Query::of(request).map_err(bad_request)?;
                let profile = self.gather(kind, query.window).await?;
                let name = name.to_owned();
                self.render(move || write(&profile(), query.shape, &name))
                    .await?
            }
        }
    }

    fn authorize(&self, request: &Parts) -> Result<(), Refusal> {
        let Some(token) = &self.token else {
            return Ok(());
        };
        let given = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|it| it.to_str().ok());
        let given = (given.and_then(|it| it.split_once(' ')))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // Every byte is compared, so the time does not tell how many were right.
        let matches = |given: &str| {
            let differences = given
                .bytes()
                .zip(token.bytes())
                .fold(0, |all, (a, b)| all | (a ^ b));
            std::hint::black_box(differences) == 0 && given.len() == token.len()
        };
        match given.is_some_and(|(_, given)| matches(given.trim())) {
            true => Ok(()),
            false => Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "send the header Authorization: Bearer TOKEN".to_owned(),
            )),
        }
    }

    fn words(&self) -> String {
        let guests = self.profiler.shared.guests.read();
        let names =
            || Vec::from_iter(guests.iter().map(|guest| guest.wasm.name.as_str())).join("\0");
        self.command_line
            .as_deref()
            .map_or_else(names, str::to_owned)
    }

    /// Waits for the window, if there is one. The result names the stacks.
    async fn gather(
        &self,
        kind: Kind,
        length: Option<Duration>,
    ) -> Result<Box<dyn FnOnce() -> Profile + Send>, Refusal> {
        let (event, length, shown) = match kind {
            Kind::Empty(types) => return Ok(Box::new(move || catalogue::empty(types))),
            Kind::Window(event) => (event, length.or(Some(DEFAULT_WINDOW)), ""),
            Kind::Heap(shown) => (Event::Heap, length, shown),
        };
        let busy = |_| {
            Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{MAX_WINDOWS} profiles are being taken already"),
            )
        };
        let _room = self.windows.try_acquire().map_err(busy)?;
        let profiler = self.profiler.clone();
        let mut window = self
            .render(move || Window::open(&profiler, event, true))
            .await??;
        let profile: Box<dyn FnOnce() -> Profile + Send> = match (length, window.heap()) {
            (None, Some(heap)) => {
                let heap = heap.clone();
                Box::new(|| heap)
            }
            (length, _) => {
                let _ = tokio::time::timeout(length.unwrap_or_default(), self.closed()).await;
                self.render(move || window.advance()).await??
            }
        };
        Ok(Box::new(move || {
            let mut profile = profile();
            if let Some(column) = profile.sample_type(shown) {
                profile.set_default_sample_type(column);
            }
            profile
        }))
    }

    async fn render<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, Refusal> {
        let turn = self.renderings.clone().acquire_owned().await;
        // The turn ends with the work, even if the client has left before.
        let task = tokio::task::spawn_blocking(move || (work(), turn).0);
        task.await.map_err(failure)
    }
}

impl fmt::Debug for Pprof {
    /// It leaves the token out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pprof").field(&self.profiler).finish()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Unavailable(_) | Error::NotStarted => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

fn bad_request(cause: String) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, cause)
}

fn failure(cause: impl ToString) -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}

fn answer(content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut answer = Response::new(Full::new(body.into()));
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        answer
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    answer
}

fn redirect(location: &'static str) -> Answer {
    let mut answer = answer(TEXT, "");
    *answer.status_mut() = StatusCode::MOVED_PERMANENTLY;
    (answer.headers_mut()).insert(header::LOCATION, HeaderValue::from_static(location));
    answer
}

fn write(profile: &Profile, shape: Shape, name: &str) -> Result<Answer, Refusal> {
    let mut body = Vec::new();
    let (written, content_type) = match shape {
        Shape::Pprof => (
            profile.write(Format::Pprof, &mut body),
            "application/octet-stream",
        ),
        Shape::Folded => (profile.write(Format::Collapsed, &mut body), TEXT),
        // Whoever can reach the listener need not be allowed to read the source.
        Shape::Html => (write_html(profile, &Finder::default(), &mut body), HTML),
        Shape::Text => {
            let top = Top::new(profile, profile.default_sample_type(), Grouping::Function);
            let notes = profile
                .notes
                .iter()
                .map(|note| format!("warning: {}\n", printable(note)));
            body = (top.render(TEXT_ROWS, None, None) + &String::from_iter(notes)).into_bytes();
            (Ok(()), TEXT)
        }
    };
    written.map_err(failure)?;
    let mut answer = answer(content_type, body);
    let file = HeaderValue::from_str(&format!("attachment; filename=\"{name}.pb.gz\""));
    if let Ok(file) = file
        && shape == Shape::Pprof
    {
        answer
            .headers_mut()
            .insert(header::CONTENT_DISPOSITION, file);
    }
    Ok(answer)
}

/// An address is an offset in the module that was added last, which is the one that imports others.
fn symbols(profiler: &Profiler, addresses: &str) -> String {
    let guests = profiler.shared.guests.read().clone();
    let mut text = String::from("num_symbols: 1\n");
    for word in addresses.split('+').map(str::trim) {
        let address = match word.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => word.parse(),
        };
        if let Some((address, guest)) = address.ok().zip(guests.iter().last())
            && let Some(frame) = lock(&guest.wasm.symbolizer)
                .frames(FileOffset(address))
                .first()
        {
            let _ = writeln!(text, "{address:#x} {}", printable(&frame.name));
        }
    }
    text
}
