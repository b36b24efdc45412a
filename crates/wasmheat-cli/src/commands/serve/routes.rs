//! The labels of a request. Clients choose methods and paths, so only so many are told apart.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use hdrhistogram::Histogram;
use hyper::Method;
use wasmheat::Profiler;
use wasmheat_core::sync::lock;

pub const LABELS: [&str; 2] = ["method", "path"];
/// Latencies are kept to this many decimal digits.
const LATENCY_DIGITS: u8 = 2;
const MAX_ROUTES: usize = 500;
const MAX_PATH_BYTES: usize = 200;
const OTHER: &str = "other";
const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH",
];

pub struct Routes {
    profiler: Profiler,
    known: RwLock<BTreeMap<(&'static str, String), Arc<Route>>>,
}

pub struct Route {
    /// Has the route's labels.
    pub profiler: Profiler,
    traffic: Mutex<Traffic>,
}

/// The requests of a route that have ended.
#[derive(Clone)]
pub struct Traffic {
    pub method: &'static str,
    pub path: String,
    /// The nanoseconds from each request's arrival to the end of its guest.
    pub latencies: Histogram<u64>,
    pub failures: u64,
}

impl Routes {
    pub fn new(profiler: &Profiler) -> Self {
        Self {
            profiler: profiler.clone(),
            known: RwLock::default(),
        }
    }

    pub fn route(&self, method: &Method, path: &str) -> Arc<Route> {
        let method = METHODS
            .into_iter()
            .find(|known| method == *known)
            .unwrap_or(OTHER);
        let mut key = (method, pattern(path));
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= MAX_ROUTES && !known.contains_key(&key) {
            OTHER.clone_into(&mut key.1);
        }
        if let Some(route) = known.get(&key) {
            return route.clone();
        }
        drop(known);
        let route = Route {
            profiler: (self.profiler).labelled(&[(LABELS[0], method), (LABELS[1], &key.1)]),
            traffic: Mutex::new(Traffic {
                method,
                path: key.1.clone(),
                latencies: Histogram::new(LATENCY_DIGITS).expect("the digits are within 0 to 5"),
                failures: 0,
            }),
        };
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        known.entry(key).or_insert(Arc::new(route)).clone()
    }

    pub fn traffic(&self) -> Vec<Traffic> {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        let traffic = known.values().map(|route| route.traffic.lock());
        (traffic.map(|it| it.unwrap_or_else(PoisonError::into_inner).clone())).collect()
    }
}

impl Route {
    pub fn count(&self, latency: Duration, has_failed: bool) {
        let mut traffic = lock(&self.traffic);
        // The histogram grows to hold any time under a century.
        let _ = traffic.latencies.record(latency.as_nanos() as u64);
        traffic.failures += u64::from(has_failed);
    }
}

/// The path, with each segment that is an id as `:id`.
fn pattern(path: &str) -> String {
    const SHORTEST_TOKEN: usize = 16;
    let is_id = |segment: &str| {
        let digits = segment.bytes().filter(u8::is_ascii_digit).count();
        digits > 0 && digits == segment.len() || digits > 1 && segment.len() >= SHORTEST_TOKEN
    };
    let mut pattern = String::with_capacity(path.len() + 1);
    for segment in path.split('/') {
        pattern.extend([if is_id(segment) { ":id" } else { segment }, "/"]);
    }
    pattern.pop();
    if pattern.len() > MAX_PATH_BYTES {
        OTHER.to_owned()
    } else {
        pattern
    }
}

#[cfg(test)]
mod tests {
    use super::pattern;

    #[test]
    fn ids_do_not_make_routes_of_their_own() {
        assert_eq!(pattern("/v2/users/42/"), "/v2/users/:id/");
        assert_eq!(
            pattern("/o/123e4567-e89b-12d3-a456-426614174000/x"),
            "/o/:id/x"
        );
        assert_eq!(pattern("/internationalization"), "/internationalization");
        assert_eq!(pattern(&"/a".repeat(101)), "other");
    }
}
