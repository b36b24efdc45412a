//! Which proposals can be rewritten.

use wasmparser::{BinaryReaderError, Validator, WasmFeatures};

use crate::Error;

/// Each of these moves between frames, or shares functions between threads, in ways that probes
/// do not see.
const UNSUPPORTED: [(WasmFeatures, &str); 3] = [
    (WasmFeatures::LEGACY_EXCEPTIONS, "legacy exceptions"),
    (WasmFeatures::STACK_SWITCHING, "stack switching"),
    (
        WasmFeatures::SHARED_EVERYTHING_THREADS,
        "shared-everything threads",
    ),
];

/// What every pass takes.
pub(crate) fn common() -> WasmFeatures {
    (UNSUPPORTED.into_iter()).fold(WasmFeatures::all(), |features, (unsupported, _)| {
        features - unsupported
    })
}

/// Browsers also run legacy exceptions, which the timers do not follow.
pub(crate) fn of_browsers() -> WasmFeatures {
    common() | WasmFeatures::LEGACY_EXCEPTIONS
}

/// Names the proposal behind a failure to validate with the features `taken`, if one is.
pub(crate) fn explain(wasm: &[u8], taken: WasmFeatures, cause: BinaryReaderError) -> Error {
    let is_valid_with = |features| {
        Validator::new_with_features(features)
            .validate_all(wasm)
            .is_ok()
    };
    let is_needed = |&(feature, _): &_| {
        !taken.contains(feature) && !is_valid_with(WasmFeatures::all() - feature)
    };
    let needed =
        is_valid_with(WasmFeatures::all()).then(|| UNSUPPORTED.into_iter().find(is_needed));
    match needed.flatten() {
        Some((_, name)) => Error::unsupported(name),
        None => Error::invalid(cause),
    }
}
