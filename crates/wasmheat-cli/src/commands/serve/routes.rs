//! The labels of a request. Clients choose methods and paths, so only so many are told apart.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use hyper::Method;
use wasmheat::Profiler;

const MAX_ROUTES: usize = 500;
const MAX_PATH_BYTES: usize = 200;
const OTHER: &str = "other";
const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH",
];

pub struct Routes {
    profiler: Profiler,
    labelled: RwLock<BTreeMap<(&'static str, String), Profiler>>,
}

impl Routes {
    pub fn new(profiler: &Profiler) -> Self {
        Self {
            profiler: profiler.clone(),
            labelled: RwLock::default(),
        }
    }

    pub fn profiler(&self, method: &Method, path: &str) -> Profiler {
        let method = METHODS
            .into_iter()
            .find(|known| method == *known)
            .unwrap_or(OTHER);
        let mut route = (method, pattern(path));
        let labelled = self.labelled.read().unwrap_or_else(PoisonError::into_inner);
        if labelled.len() >= MAX_ROUTES && !labelled.contains_key(&route) {
            OTHER.clone_into(&mut route.1);
        }
        if let Some(profiler) = labelled.get(&route) {
            return profiler.clone();
        }
        drop(labelled);
        let profiler = self
            .profiler
            .labelled(&[("method", method), ("path", &route.1)]);
        let mut labelled = self
            .labelled
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        labelled.entry(route).or_insert(profiler).clone()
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
