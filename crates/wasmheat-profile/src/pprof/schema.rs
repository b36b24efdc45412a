//! The messages of pprof's `profile.proto`. Text fields are positions in the string table.
//!
//! Fields from 1000 up are wasmheat's own, which other readers skip.

/// The tags of the fields of [`Profile`] that can be many, and so are read one by one.
pub(super) mod tag {
    pub const SAMPLES: u64 = 2;
    pub const MAPPINGS: u64 = 3;
    pub const LOCATIONS: u64 = 4;
    pub const FUNCTIONS: u64 = 5;
    pub const STRINGS: u64 = 6;
    pub const CODES: u64 = 1000;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    /// Bytes, because other tools write names that are not UTF-8.
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64, tag = "7")]
    pub drop_frames: i64,
    #[prost(int64, tag = "8")]
    pub keep_frames: i64,
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub period: i64,
    #[prost(int64, repeated, tag = "13")]
    pub comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    pub default_sample_type: i64,
    #[prost(message, repeated, tag = "1000")]
    pub codes: Vec<Code>,
    #[prost(message, repeated, tag = "1001")]
    pub slices: Vec<Slice>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Slice {
    #[prost(int64, tag = "1")]
    pub end_nanos: i64,
    #[prost(int64, optional, tag = "2")]
    pub live_bytes: Option<i64>,
    #[prost(int64, optional, tag = "3")]
    pub linear_memory: Option<i64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ValueType {
    #[prost(int64, tag = "1")]
    pub name: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_ids: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
    /// For each of its parts in the history: the position of the slice, and then the values.
    #[prost(sint64, repeated, tag = "1000")]
    pub history: Vec<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub(super) struct Label {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64, tag = "2")]
    pub text: i64,
    #[prost(int64, tag = "3")]
    pub number: i64,
    #[prost(int64, tag = "4")]
    pub unit: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    #[prost(int64, tag = "6")]
    pub build_id: i64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
    #[prost(bool, tag = "1000")]
    pub is_outline: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
    #[prost(uint64, tag = "1000")]
    pub code_id: u64,
    #[prost(uint32, tag = "1001")]
    pub code_offset: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
    #[prost(int64, tag = "3")]
    pub column: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    #[prost(int64, tag = "3")]
    pub system_name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
    #[prost(int64, tag = "5")]
    pub start_line: i64,
    #[prost(int64, tag = "1000")]
    pub declaring_file: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Code {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    #[prost(string, tag = "3")]
    pub instruction_set: String,
    #[prost(uint64, tag = "4")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "5")]
    pub address: u64,
    #[prost(bytes = "vec", tag = "6")]
    pub bytes: Vec<u8>,
    /// From the start of each stretch to that of the next, the first from 0.
    #[prost(uint32, repeated, tag = "7")]
    pub offset_steps: Vec<u32>,
    /// Likewise, from each stretch's wasm address to the next.
    #[prost(sint32, repeated, tag = "8")]
    pub origin_steps: Vec<i32>,
}
