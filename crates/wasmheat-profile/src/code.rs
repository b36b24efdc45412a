//! Compiled code, kept so that its instructions can be shown as they ran.

use std::fmt;

use crate::MappingId;
use crate::tables::handle;

handle!(
    /// A [`Code`] of one profile.
    CodeId
);

/// The language of a [`Code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// Pulley's bytecode, which changes with Wasmtime's major version. A `.data` file gives none.
    Pulley(Option<u32>),
    /// One that this version has no name for.
    Unknown,
}

impl InstructionSet {
    /// That of the machine that this runs on.
    pub const HOST: Self = if cfg!(target_arch = "x86_64") {
        Self::X86_64
    } else if cfg!(target_arch = "aarch64") {
        Self::Aarch64
    } else {
        Self::Unknown
    };

    /// The Pulley of the Wasmtime that wasmheat is built on.
    pub const PULLEY: Self = Self::Pulley(Some(48));

    /// Whether it is any version of Pulley.
    pub fn is_pulley(self) -> bool {
        matches!(self, Self::Pulley(_))
    }

    /// The reverse of `to_string`.
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "x86-64" => Self::X86_64,
            "aarch64" => Self::Aarch64,
            "Pulley" => Self::Pulley(None),
            _ => (name.strip_prefix("Pulley "))
                .and_then(|version| version.parse().ok())
                .map_or(Self::Unknown, |version| Self::Pulley(Some(version))),
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86_64 => f.write_str("x86-64"),
            Self::Aarch64 => f.write_str("aarch64"),
            Self::Pulley(None) => f.write_str("Pulley"),
            Self::Pulley(Some(version)) => write!(f, "Pulley {version}"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

/// The machine code or bytecode of one function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Code {
    /// The function's name.
    pub name: String,
    /// The language of `bytes`.
    pub instruction_set: InstructionSet,
    /// The module that it was compiled from.
    pub mapping: Option<MappingId>,
    /// Where it lay among the other functions of that module.
    pub address: u64,
    /// The instructions.
    pub bytes: Vec<u8>,
    /// Where each stretch of `bytes` starts, ascending, and the address of the wasm instruction
    /// that it came from.
    pub origins: Vec<(u32, u32)>,
}

impl Code {
    /// Code whose origin is not known.
    pub fn new(name: impl Into<String>, instruction_set: InstructionSet, bytes: Vec<u8>) -> Self {
        Self {
            name: name.into(),
            instruction_set,
            mapping: None,
            address: 0,
            bytes,
            origins: Vec::new(),
        }
    }
}
