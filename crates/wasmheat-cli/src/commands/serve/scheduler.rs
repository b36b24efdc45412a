//! Sharing the machine among guests that need never wait or return.
//!
//! A guest is polled on the runtime's own threads, which costs a short request nothing. Once a poll
//! has taken [`SHORT_SLICE`], the guest yields at its next epoch check, and is *busy*. A busy guest
//! is polled on other threads, a slice at a time and on no more threads than there are cores, until
//! it has a short poll again. So the runtime stays free for other requests, and a guest can always
//! be ended between two polls.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use wasmtime::{Engine, UpdateDeadline};

use super::cores::Cores;

/// How often the epoch advances. A slice lasts up to this much longer than it should.
const TICK: Duration = Duration::from_millis(5);
const SHORT_SLICE: Duration = Duration::from_millis(2);
const BUSY_SLICE: Duration = Duration::from_millis(15);

thread_local! {
    /// When the guest that this thread is polling should yield.
    static SLICE_END: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub struct Scheduler {
    cores: Arc<Cores>,
    /// How many guests are under way. The ticker sleeps while there is none.
    guests: Arc<AtomicUsize>,
    ticker: Thread,
}

/// The epoch callback of every store.
pub fn on_epoch() -> UpdateDeadline {
    match is_slice_over() {
        true => UpdateDeadline::Yield(1),
        false => UpdateDeadline::Continue(1),
    }
}

/// For the guest that this thread is polling.
pub fn is_slice_over() -> bool {
    SLICE_END.get().is_some_and(|end| Instant::now() >= end)
}

impl Scheduler {
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let guests = Arc::new(AtomicUsize::new(0));
        let counted = guests.clone();
        let tick = move || {
            loop {
                if counted.load(SeqCst) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                engine.increment_epoch();
            }
        };
        let ticker = thread::Builder::new().name("wasmheat-ticker".to_owned());
        Ok(Self {
            cores: Cores::new(thread::available_parallelism().map_or(1, usize::from)),
            guests,
            ticker: ticker.spawn(tick)?.thread().clone(),
        })
    }

    /// Runs `guest` to its end, or drops it once `end` is ready. `end` is only polled while the
    /// guest waits.
    pub async fn run<F, E>(&self, guest: F, end: impl Future<Output = E>) -> Result<F::Output, E>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let _under_way = UnderWay::new(self);
        let mut task = Task {
            guest: Box::pin(guest),
            last_poll: Duration::ZERO,
            all_polls: Duration::ZERO,
        };
        let mut end = pin!(end);
        loop {
            let until_busy = poll_fn(|context| match task.is_busy() {
                true => Poll::Ready(None),
                false => task.poll(context.waker(), SHORT_SLICE).map(Some),
            });
            if let Some(output) = unless(end.as_mut(), until_busy).await? {
                return Ok(output);
            }

            // This task's own waker would not do, as it is also woken for each slice that ends.
            let wakeup = Arc::new(Wakeup::default());
            while task.is_busy() {
                let core = unless(end.as_mut(), self.cores.take(task.all_polls)).await?;
                let waker = Waker::from(wakeup.clone());
                let slice = tokio::task::spawn_blocking(move || {
                    let _core = core;
                    (task.poll(&waker, BUSY_SLICE), task)
                });
                let poll;
                (poll, task) = (slice.await)
                    .unwrap_or_else(|failure| std::panic::resume_unwind(Box::new(failure)));
                if let Poll::Ready(output) = poll {
                    return Ok(output);
                }
                tokio::select! {
                    biased;
                    reason = end.as_mut() => return Err(reason),
                    () = wakeup.0.notified() => {}
                }
            }
        }
    }
}

async fn unless<T, E>(end: impl Future<Output = E>, work: impl Future<Output = T>) -> Result<T, E> {
    tokio::select! {
        biased;
        output = work => Ok(output),
        reason = end => Err(reason),
    }
}

struct Task<F> {
    guest: Pin<Box<F>>,
    last_poll: Duration,
    all_polls: Duration,
}

impl<F: Future> Task<F> {
    fn is_busy(&self) -> bool {
        self.last_poll >= SHORT_SLICE
    }

    fn poll(&mut self, waker: &Waker, slice: Duration) -> Poll<F::Output> {
        let start = Instant::now();
        SLICE_END.set(Some(start + slice));
        let poll = self.guest.as_mut().poll(&mut Context::from_waker(waker));
        self.last_poll = start.elapsed();
        self.all_polls += self.last_poll;
        poll
    }
}

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

struct UnderWay<'a>(&'a AtomicUsize);

impl<'a> UnderWay<'a> {
    fn new(scheduler: &'a Scheduler) -> Self {
        if scheduler.guests.fetch_add(1, SeqCst) == 0 {
            scheduler.ticker.unpark();
        }
        Self(&scheduler.guests)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
