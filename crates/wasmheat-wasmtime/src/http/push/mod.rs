//! Sending profiles to Pyroscope at an interval.

mod client;
mod queue;
mod upload;

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use wasmheat_core::error::Error;
use wasmheat_core::live::Live;

use self::client::Client;
use self::queue::Queue;
use self::upload::Uploads;
use crate::session::Profiler;
use crate::session::window::LiveProfiler;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(86_400);
const LAST_FLUSH_TIME: Duration = Duration::from_secs(5);

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Where and how profiles are pushed. They have the labels of the profiler.
///
/// Requests go through the proxy of `HTTP_PROXY`, `HTTPS_PROXY` or `ALL_PROXY`, unless `NO_PROXY`
/// names the server.
#[derive(Clone)]
#[must_use]
pub struct Push {
    url: String,
    application: String,
    interval: Duration,
    tenant: Option<String>,
    authorization: Option<String>,
    on_failure: Option<Listener>,
}

/// Pushes in the background, on a thread of its own. Dropping it is the same as `finish`.
#[derive(Debug)]
pub struct Pusher {
    is_ending: watch::Sender<bool>,
    thread: Option<JoinHandle<PushCounts>>,
}

/// What became of the profiles that were to be pushed. A large one is split, and counts as many.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PushCounts {
    /// The server has accepted them.
    pub sent: u64,
    /// The server refused them or stayed away, or the queue was full, or the last flush ran out of
    /// time.
    pub dropped: u64,
    /// Why the last attempt that failed did.
    pub last_failure: Option<String>,
}

impl Push {
    /// `url` is the server's, such as `https://pyroscope.example`. `/ingest` is added to it.
    pub fn new(url: &str, application: &str) -> Self {
        Self {
            url: url.to_owned(),
            application: application.to_owned(),
            interval: Duration::from_secs(10),
            tenant: None,
            authorization: None,
            on_failure: None,
        }
    }

    /// From 1 second to a day. The default is 10 seconds.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Sent as `X-Scope-OrgID`.
    pub fn tenant(mut self, tenant: &str) -> Self {
        self.tenant = Some(tenant.to_owned());
        self
    }

    /// Signs in with a user and a password.
    pub fn basic_auth(mut self, user: &str, password: &str) -> Self {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.authorization = Some(format!("Basic {encoded}"));
        self
    }

    /// Signs in with a bearer token.
    pub fn token(mut self, token: &str) -> Self {
        self.authorization = Some(format!("Bearer {token}"));
        self
    }

    /// Is told the cause when pushing starts to fail, and when that cause changes.
    pub fn on_failure(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_failure = Some(Arc::new(listener));
        self
    }

    /// Whether credentials would cross a network unencrypted.
    pub fn exposes_credentials(&self) -> bool {
        self.authorization.is_some() && super::client::is_exposed(&self.url)
    }

    /// Pushes the profiler's event from now on, and its heap if it records one and is started.
    pub fn start(self, profiler: &Profiler) -> Result<Pusher, Error> {
        self.start_of(Arc::new(LiveProfiler(profiler.clone())))
    }

    /// For wasmheat's other ways to record.
    #[doc(hidden)]
    pub fn start_of(self, live: Arc<dyn Live>) -> Result<Pusher, Error> {
        if !(MIN_INTERVAL..=MAX_INTERVAL).contains(&self.interval) {
            return Err(Error::Settings(
                "the interval of pushing must be from 1 second to a day".to_owned(),
            ));
        }
        let client = Client::new(&self).map_err(Error::Settings)?;
        let uploads = Uploads::open(live, &self.application)?;
        let system = |source| Error::System {
            action: "start pushing",
            source,
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(system)?;
        let (is_ending, ending) = watch::channel(false);
        let push = move || {
            let counts = runtime.block_on(self.run(uploads, client, ending));
            // Looking up a name cannot be cancelled, and must not hold up the end.
            runtime.shutdown_background();
            counts
        };
        let thread = std::thread::Builder::new().name("wasmheat-push".to_owned());
        Ok(Pusher {
            is_ending,
            thread: Some(thread.spawn(push).map_err(system)?),
        })
    }

    async fn run(
        self,
        mut uploads: Uploads,
        client: Client,
        ending: watch::Receiver<bool>,
    ) -> PushCounts {
        let queue = Queue::new(self.on_failure);
        let gather = async {
            let mut ticks = interval_at(Instant::now() + self.interval, self.interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let mut ending = ending.clone();
            while !queue.is_closed() {
                let is_last = tokio::select! {
                    _ = ticks.tick() => false,
                    _ = ending.wait_for(|is_ending| *is_ending) => true,
                };
                // A large profile can take longer than the interval, and sending must go on.
                let taking = tokio::task::spawn_blocking(move || (uploads.take(), uploads));
                let taken;
                (taken, uploads) = (taking.await)
                    .unwrap_or_else(|failure| std::panic::resume_unwind(Box::new(failure)));
                taken.into_iter().for_each(|upload| queue.add(upload));
                if is_last {
                    queue.close();
                }
            }
        };
        {
            let mut send = std::pin::pin!(queue.send_all(&client));
            tokio::select! {
                () = gather => drop(timeout(LAST_FLUSH_TIME, send).await),
                () = send.as_mut() => {}
            }
        }
        queue.into_counts()
    }
}

impl fmt::Debug for Push {
    /// It leaves out all that could hold credentials.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Push").field(&self.application).finish()
    }
}

impl Pusher {
    /// Sends what has been gathered since the last push, and waits up to 5 seconds for the server.
    /// Call it before the profiler is stopped.
    pub fn finish(mut self) -> PushCounts {
        self.end()
    }

    fn end(&mut self) -> PushCounts {
        self.is_ending.send_replace(true);
        let counts = self.thread.take().and_then(|thread| thread.join().ok());
        counts.unwrap_or_default()
    }
}

impl Drop for Pusher {
    fn drop(&mut self) {
        self.end();
    }
}
