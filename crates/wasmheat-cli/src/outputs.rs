//! Checking where profiles will go, before the work of making them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use wasmheat::profile::Output;

/// Outputs that can be written, and are none of the `inputs`.
pub fn check(paths: &[PathBuf], inputs: &[&Path]) -> Result<Vec<Output>> {
    let inputs: Vec<_> = inputs
        .iter()
        .filter_map(|input| input.canonicalize().ok())
        .collect();
    let check = |path: &PathBuf| {
        let is_input = path
            .canonicalize()
            .is_ok_and(|existing| inputs.contains(&existing));
        ensure!(
            !is_input,
            "{} is an input; write the profile elsewhere",
            path.display()
        );
        Ok(Output::new(path)?)
    };
    paths.iter().map(check).collect()
}
