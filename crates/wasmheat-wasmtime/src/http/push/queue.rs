//! The uploads that wait for a slow or dead server. One that fails holds up no other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::client::{Client, Failure};
use super::upload::Upload;
use super::{Listener, PushCounts};

const MAX_UPLOADS: usize = 1000;
const MAX_BYTES: usize = 64 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// With the pauses between them, these outlast about four minutes without a server.
const MAX_ATTEMPTS: u32 = 12;
/// Pyroscope also answers 429 to a profile that it will never take.
const MAX_THROTTLED_ATTEMPTS: u32 = 5;
/// Pyroscope's default limit, on unpacked bytes.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;

#[derive(Default)]
pub(super) struct Queue {
    /// The oldest first.
    waiting: RefCell<VecDeque<Waiting>>,
    /// Whether one more has been taken out, and is being tried.
    is_sending: Cell<bool>,
    is_closed: Cell<bool>,
    changed: Notify,
    counts: RefCell<PushCounts>,
    /// The failure that the listener was told last, while pushing has not worked since.
    told: RefCell<Option<Failure>>,
    listener: Option<Listener>,
}

struct Waiting {
    upload: Upload,
    attempts: u32,
    due: Instant,
}

impl Queue {
    pub fn new(listener: Option<Listener>) -> Self {
        Self {
            listener,
            ..Self::default()
        }
    }

    /// A full queue drops its oldest.
    pub fn add(&self, upload: Upload) {
        let mut waiting = self.waiting.borrow_mut();
        waiting.push_back(Waiting {
            upload,
            attempts: 0,
            due: Instant::now(),
        });
        let bytes = |waiting: &VecDeque<Waiting>| {
            waiting.iter().map(|it| it.upload.body.len()).sum::<usize>()
        };
        while waiting.len() > MAX_UPLOADS || waiting.len() > 1 && bytes(&waiting) > MAX_BYTES {
            waiting.pop_front();
            self.counts.borrow_mut().dropped += 1;
        }
        self.changed.notify_one();
    }

    /// All that wait are due now, and a server that is down gets only one more attempt at each.
    pub fn close(&self) {
        self.is_closed.set(true);
        let now = Instant::now();
        (self.waiting.borrow_mut().iter_mut()).for_each(|waiting| waiting.due = now);
        self.changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// Returns once the queue is closed and empty.
    pub async fn send_all(&self, client: &Client) {
        let mut ready_at = Instant::now();
        while let Some(next) = self.next().await {
            self.is_sending.set(true);
            sleep_until(ready_at).await;
            let is_closing = self.is_closed();
            let result = client.send(&next.upload).await;
            self.is_sending.set(false);
            match result {
                Ok(()) => {
                    let seconds = next.upload.unpacked_bytes() as f64 / BYTES_PER_SECOND;
                    ready_at = Instant::now() + Duration::from_secs_f64(seconds);
                    self.counts.borrow_mut().sent += 1;
                    if self.waiting.borrow().iter().all(|it| it.attempts == 0) {
                        self.told.take();
                    }
                }
                Err(failure) => {
                    self.retry(next, allowed_attempts(failure.status, is_closing));
                    self.note(failure);
                }
            }
        }
    }

    /// Of those that are due, the one that has been tried least. `None` if no more will come.
    async fn next(&self) -> Option<Waiting> {
        loop {
            let earliest = {
                let (mut waiting, now) = (self.waiting.borrow_mut(), Instant::now());
                let due = (0..waiting.len()).filter(|position| waiting[*position].due <= now);
                if let Some(position) = due.min_by_key(|position| waiting[*position].attempts) {
                    return waiting.remove(position);
                }
                waiting.iter().map(|it| it.due).min()
            };
            match earliest {
                Some(due) => drop(timeout_at(due, self.changed.notified()).await),
                None if self.is_closed() => return None,
                None => self.changed.notified().await,
            }
        }
    }

    fn retry(&self, mut failed: Waiting, allowed_attempts: u32) {
        let pause = MAX_PAUSE.min(FIRST_PAUSE * (1 << failed.attempts));
        failed.attempts += 1;
        if failed.attempts >= allowed_attempts {
            self.counts.borrow_mut().dropped += 1;
            return;
        }
        let pause = if self.is_closed() { FIRST_PAUSE } else { pause };
        // At random, so that a fleet does not come back all at once.
        failed.due = Instant::now() + pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.waiting.borrow_mut().push_front(failed);
    }

    fn note(&self, failure: Failure) {
        // The body of an answer has sizes and times in it, so differs each time.
        let is_told = self.told.borrow().as_ref().is_some_and(|told| {
            told.status == failure.status && (told.status.is_some() || told.cause == failure.cause)
        });
        if let Some(listener) = self.listener.as_ref().filter(|_| !is_told) {
            listener(&failure.cause);
        }
        self.counts.borrow_mut().last_failure = Some(failure.cause.clone());
        self.told.replace(Some(failure));
    }

    pub fn into_counts(self) -> PushCounts {
        let mut counts = self.counts.into_inner();
        let unsent = self.waiting.into_inner().len() as u64 + u64::from(self.is_sending.get());
        counts.dropped += unsent;
        if unsent > 0 {
            (counts.last_failure)
                .get_or_insert_with(|| "the server did not answer in time".to_owned());
        }
        counts
    }
}

/// How often an upload may be tried in all, after an attempt that ended with `status`.
fn allowed_attempts(status: Option<StatusCode>, is_closing: bool) -> u32 {
    match status {
        Some(StatusCode::TOO_MANY_REQUESTS) => MAX_THROTTLED_ATTEMPTS,
        _ if is_closing => 1,
        None | Some(StatusCode::REQUEST_TIMEOUT) => MAX_ATTEMPTS,
        Some(status) if status.is_server_error() => MAX_ATTEMPTS,
        Some(_) => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_its_oldest_and_counts_them() {
        let queue = Queue::new(None);
        for number in 0..1036 {
            queue.add(Upload {
                query: number.to_string(),
                body: "".into(),
            });
        }
        assert_eq!(queue.waiting.borrow()[0].upload.query, "36");
        assert_eq!(queue.counts.borrow().dropped, 36);
        assert_eq!(queue.into_counts().dropped, 1036);
    }
}
