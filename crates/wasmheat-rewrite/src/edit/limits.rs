//! How large a rewritten file and its parts may be.

use std::fmt::Display;

use crate::Error;

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub most: usize,
    unit: &'static str,
}

/// Offsets have 32 bits.
pub(crate) const FILE_BYTES: Limit = Limit::new(u32::MAX as usize, "bytes");

// Those that all engines have agreed on.
pub(crate) const MODULE_BYTES: Limit = Limit::new(1 << 30, "bytes");
pub(crate) const BODY_BYTES: Limit = Limit::new(7_654_321, "bytes");
pub(crate) const LOCALS: Limit = Limit::new(50_000, "locals");
pub(crate) const TYPES: Limit = Limit::new(1_000_000, "types");
pub(crate) const FUNCTIONS: Limit = Limit::new(1_000_000, "functions");
pub(crate) const GLOBALS: Limit = Limit::new(1_000_000, "globals");
pub(crate) const MEMORIES: Limit = Limit::new(100, "memories");

impl Limit {
    const fn new(most: usize, unit: &'static str) -> Self {
        Self { most, unit }
    }

    pub fn check_output(self, part: impl Display, count: usize) -> Result<(), Error> {
        let Self { most, unit } = self;
        match count <= most {
            true => Ok(()),
            false => Err(Error::TooLarge(format!(
                "{part} would have more than {most} {unit}"
            ))),
        }
    }
}
