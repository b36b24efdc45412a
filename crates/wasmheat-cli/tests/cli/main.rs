//! The command, as a user runs it. The ignored tests need the programs of `guests/build`.

mod cases;
mod compare;
mod endings;
mod exact;
mod guests;
mod heap;
mod languages;
#[cfg(target_os = "linux")]
mod pulley;
mod real_programs;
mod reports;
mod support;
mod top;
