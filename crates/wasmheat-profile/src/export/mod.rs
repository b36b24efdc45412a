//! The formats of other viewers, which are written and not read.

pub(crate) mod callgrind;
pub(crate) mod firefox;
pub(crate) mod speedscope;
pub(crate) mod svg;

use std::io;

use crate::Profile;

/// The sample types that a format without negative values can hold, the default one first.
pub(crate) fn unsigned_columns(profile: &Profile, format: &str) -> io::Result<Vec<usize>> {
    let is_unsigned = |column: &usize| profile.samples().all(|each| each.values[*column] >= 0);
    let default = profile.default_sample_type();
    if !is_unsigned(&default) {
        return Err(io::Error::other(format!(
            "{} has negative values, which {format} cannot show",
            profile.sample_types()[default]
        )));
    }
    let others = (0..profile.sample_types().len()).filter(|column| *column != default);
    Ok(std::iter::once(default)
        .chain(others.filter(is_unsigned))
        .collect())
}
