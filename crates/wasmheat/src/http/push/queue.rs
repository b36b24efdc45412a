//! The uploads that wait for a slow or dead server.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::client::{Client, Failure};
use super::upload::Upload;
use super::{Listener, PushCounts};

const MAX_UPLOADS: usize = 64;
const MAX_BYTES: usize = 64 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Queue {
    waiting: RefCell<VecDeque<Upload>>,
    /// Whether one more has been taken out, and is being tried.
    is_sending: Cell<bool>,
    is_closed: Cell<bool>,
    added: Notify,
    closed: Notify,
    counts: RefCell<PushCounts>,
    /// The cause that the listener was told last, while pushing has not worked since.
    told: RefCell<Option<String>>,
    listener: Option<Listener>,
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
        waiting.push_back(upload);
        let bytes =
            |waiting: &VecDeque<Upload>| waiting.iter().map(|it| it.body.len()).sum::<usize>();
        while waiting.len() > MAX_UPLOADS || waiting.len() > 1 && bytes(&waiting) > MAX_BYTES {
            waiting.pop_front();
            self.counts.borrow_mut().dropped += 1;
        }
        self.added.notify_one();
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.added.notify_one();
        self.closed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// Returns once the queue is closed and empty, or closed and an attempt begun since has failed.
    pub async fn send_all(&self, client: &Client) {
        loop {
            let next = self.waiting.borrow_mut().pop_front();
            let Some(upload) = next else {
                if self.is_closed() {
                    return;
                }
                self.added.notified().await;
                continue;
            };
            self.is_sending.set(true);
            if !self.send(client, &upload).await {
                return;
            }
            self.is_sending.set(false);
        }
    }

    /// Returns whether the upload is dealt with.
    async fn send(&self, client: &Client, upload: &Upload) -> bool {
        let mut pause = FIRST_PAUSE;
        loop {
            let is_last_attempt = self.is_closed();
            match client.send(upload).await {
                Ok(()) => {
                    self.counts.borrow_mut().sent += 1;
                    self.told.take();
                    return true;
                }
                Err(Failure::Refused(cause)) => {
                    self.counts.borrow_mut().dropped += 1;
                    self.note(cause);
                    return true;
                }
                Err(Failure::Passing(cause)) => self.note(cause),
            }
            if is_last_attempt {
                return false;
            }
            // At random, so that a fleet does not come back all at once.
            let _ = timeout(
                pause.mul_f64(0.5 + fastrand::f64() / 2.0),
                self.closed.notified(),
            )
            .await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    fn note(&self, cause: String) {
        let is_new = self.told.replace(Some(cause.clone())).as_ref() != Some(&cause);
        if let Some(listener) = self.listener.as_ref().filter(|_| is_new) {
            listener(&cause);
        }
        self.counts.borrow_mut().last_failure = Some(cause);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_its_oldest_and_counts_them() {
        let queue = Queue::new(None);
        for number in 0..100 {
            queue.add(Upload {
                query: number.to_string(),
                body: "".into(),
            });
        }
        assert_eq!(queue.waiting.borrow()[0].query, "36");
        assert_eq!(queue.counts.borrow().dropped, 36);
        assert_eq!(queue.into_counts().dropped, 100);
    }
}
