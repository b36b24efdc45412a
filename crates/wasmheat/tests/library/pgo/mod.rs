//! Profile-guided optimization, checked by running what it makes.

mod behaviour;
mod counting;
mod differential;
mod generate;
mod legacy;
mod output;
mod shapes;
mod support;
mod tables;
mod winliner;
