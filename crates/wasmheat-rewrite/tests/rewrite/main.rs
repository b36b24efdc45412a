//! What can be checked with no engine. The tests that run what is written are wasmheat's.

mod limits;
mod passes;
mod support;
