//! The thread on which a collector does what must not hold up a guest.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use wasmheat_core::error::Error;

/// A background thread that repeats one job until it is dropped.
pub struct Worker {
    is_wanted: Arc<AtomicBool>,
    thread: Thread,
    join: Option<JoinHandle<()>>,
}

impl Worker {
    /// `job` returns how long to wait before it runs again. It may be run sooner.
    pub fn spawn(
        name: &str,
        mut job: impl FnMut() -> Duration + Send + 'static,
    ) -> Result<Self, Error> {
        let is_wanted = Arc::new(AtomicBool::new(true));
        let is_still_wanted = is_wanted.clone();
        let join = thread::Builder::new().name(name.to_owned()).spawn(move || {
            while is_still_wanted.load(SeqCst) {
                thread::park_timeout(job());
            }
        });
        let join = join.map_err(|source| Error::System {
            action: "start a thread",
            source,
        })?;
        Ok(Self {
            is_wanted,
            thread: join.thread().clone(),
            join: Some(join),
        })
    }

    /// Unparking this thread runs the job at once.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.is_wanted.store(false, SeqCst);
        self.thread().unpark();
        // It fails only if the job has panicked, which the panic hook has already reported.
        let _ = self.join.take().map(JoinHandle::join);
    }
}
