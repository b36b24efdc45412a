//! The command, as a user runs it. The ignored tests need the programs of `guests/build`.

mod cases;
mod endings;
mod guests;
mod real_programs;
mod support;
mod top;
