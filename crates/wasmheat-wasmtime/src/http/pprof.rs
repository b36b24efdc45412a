//! The routes under `/debug/pprof/`.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::{Semaphore, watch};
use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::live::{Live, Naming};
use wasmheat_core::sync::lock;
use wasmheat_profile::{Profile, printable};

use super::addresses::Addresses;
use super::query::{Query, Shape};
use super::routes::{self, Kind};
use super::{render, server};
use crate::session::Profiler;
use crate::session::window::LiveProfiler;

const PREFIX: &str = "/debug/pprof";
const DEFAULT_WINDOW: Duration = Duration::from_secs(30);
const MAX_WINDOWS: usize = 128;
/// Naming stacks takes CPU time from the guests.
const MAX_RENDERINGS: usize = 2;
const MAX_BODY_BYTES: usize = 1 << 20;
const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";

type Answer = Response<Full<Bytes>>;

/// Answers requests under `/debug/pprof/` as a Go program does, for `go tool pprof`, scrapers and
/// browsers. Keep one for all requests: its clones share their limits, and the addresses by which
/// a scraper knows a stack again.
///
/// Each request for `profile`, `wall`, `fuel` or `calls` has a window of its own, whether or not the
/// profiler is started. `heap` and `allocs` need it started.
#[derive(Clone)]
pub struct Pprof {
    live: Arc<dyn Live>,
    token: Option<Arc<str>>,
    command_line: Option<Arc<str>>,
    addresses: Arc<Mutex<Addresses>>,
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
        profiler.expect_windows();
        Self::of(Arc::new(LiveProfiler(profiler.clone())))
    }

    /// For wasmheat's other ways to record.
    #[doc(hidden)]
    pub fn of(live: Arc<dyn Live>) -> Self {
        Self {
            live,
            token: None,
            command_line: None,
            addresses: Arc::default(),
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
        let pprof = self.clone();
        let query = || Query::of(request).map_err(bad_request);
        match name {
            "" => {
                query()?;
                let index = self.render(move || routes::index(&*pprof.live));
                Ok(answer(HTML, index.await?))
            }
            "cmdline" => query().map(|_| answer(TEXT, self.words())),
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
                    self.render(move || pprof.symbols(&addresses)).await?,
                ))
            }
            _ => {
                let unknown = || {
                    Refusal(
                        StatusCode::NOT_FOUND,
                        format!("there is no profile at {path}; see {PREFIX}/"),
                    )
                };
                let kind = routes::find(name).ok_or_else(unknown)?;
                let query = query()?;
                let profile = self.gather(kind, query.window).await?;
                let name = name.to_owned();
                self.render(move || pprof.write(profile(), kind, &query, &name))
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
        let guests = self.live.guest_map();
        let names = || Vec::from_iter(guests.values().map(|guest| guest.wasm.name())).join("\0");
        self.command_line
            .as_deref()
            .map_or_else(names, str::to_owned)
    }

    /// Waits for the window, if there is one. The result names the stacks.
    async fn gather(&self, kind: Kind, length: Option<Duration>) -> Result<Naming, Refusal> {
        let (event, length) = match kind {
            Kind::Empty(types) => return Ok(Box::new(move || routes::empty(types))),
            Kind::Window(event) => (event, length.or(Some(DEFAULT_WINDOW))),
            Kind::Heap | Kind::Allocs => (Event::Heap, length),
        };
        let busy = |_| {
            Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{MAX_WINDOWS} profiles are being taken already"),
            )
        };
        let _room = self.windows.try_acquire().map_err(busy)?;
        let live = self.live.clone();
        let mut window = self.render(move || live.open(event, true)).await??;
        match (length, window.heap()) {
            (_, None) if event == Event::Heap => Err(Error::NotStarted.into()),
            (None, Some(heap)) => {
                let heap = heap.clone();
                Ok(Box::new(|| heap))
            }
            (length, _) => {
                let _ = tokio::time::timeout(length.unwrap_or_default(), self.closed()).await;
                Ok(self.render(move || window.advance()).await??)
            }
        }
    }

    fn write(
        &self,
        profile: Profile,
        kind: Kind,
        query: &Query,
        name: &str,
    ) -> Result<Answer, Refusal> {
        let mut profile = render::shown_as(profile, kind);
        if query.shape == Shape::Pprof {
            let guests = self.live.guest_map();
            let addresses = &mut *lock(&self.addresses);
            addresses.follow(&guests);
            profile = render::for_scrapers(profile, kind, query, addresses);
        }
        let body = render::bytes(&profile, query.shape).map_err(failure)?;
        Ok(match query.shape {
            Shape::Html => answer(HTML, body),
            Shape::Folded | Shape::Text => answer(TEXT, body),
            Shape::Pprof | Shape::Full => download(name, body),
        })
    }

    fn symbols(&self, addresses: &str) -> String {
        let guests = self.live.guest_map();
        lock(&self.addresses).symbols(&guests, addresses)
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
        f.debug_tuple("Pprof").field(&self.live).finish()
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

fn download(name: &str, body: Vec<u8>) -> Answer {
    let mut answer = answer("application/octet-stream", body);
    if let Ok(file) = HeaderValue::from_str(&format!("attachment; filename=\"{name}.pb.gz\"")) {
        (answer.headers_mut()).insert(header::CONTENT_DISPOSITION, file);
    }
    answer
}
