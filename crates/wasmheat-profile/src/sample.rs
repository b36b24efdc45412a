//! What a sample counts, and what describes it.

use std::fmt;

use crate::StackId;
use crate::tables::handle;

handle!(
    /// A set of [`Label`]s of one profile.
    LabelsId
);

impl LabelsId {
    /// The empty set, which every profile has.
    pub const NONE: Self = Self(0);
}

/// What a column of values counts, such as `cpu` in `nanoseconds`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ValueType {
    /// What is counted.
    pub name: String,
    /// The unit of a value.
    pub unit: String,
}

impl ValueType {
    /// A type that counts `name` in `unit`.
    pub fn new(name: impl Into<String>, unit: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            unit: unit.into(),
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.unit)
    }
}

/// A key and value that describe a sample.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Label {
    /// The label's name.
    pub key: String,
    /// Its value.
    pub value: LabelValue,
}

impl Label {
    /// A label named `key`.
    pub fn new(key: impl Into<String>, value: LabelValue) -> Self {
        Self {
            key: key.into(),
            value,
        }
    }
}

/// The value of a [`Label`]. These are the two kinds that pprof has.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LabelValue {
    /// Any text.
    Text(String),
    /// A number and its unit, which may be empty.
    Number(i64, String),
}

/// The values measured at one stack under one set of labels.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// Where they were measured.
    pub stack: StackId,
    /// The labels.
    pub labels: LabelsId,
    /// One value for each of the profile's sample types.
    pub values: &'a [i64],
}
