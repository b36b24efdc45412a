//! Profile-guided optimization, checked by running what it makes.

mod behaviour;
mod counting;
mod differential;
mod generate;
mod output;
mod support;
mod tables;
mod winliner;
