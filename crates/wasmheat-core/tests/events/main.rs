//! Made-up events, from raw frames to a profile. No engine runs here.

mod heap;
mod history;
mod languages;
mod stacks;
mod support;
