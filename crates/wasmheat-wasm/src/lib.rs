//! The index of a WebAssembly module or component, and reading untrusted files within limits.
//!
//! This crate serves wasmheat's others, and changes along with them. It is not public API.
//!
//! An [`Index`] says where the core modules of a file lie, and each [`CoreModule`] where its own
//! parts do. A [`Binary`] is a file together with its index. [`input`] reads files.

mod binary;
mod calls;
mod error;
mod index;
pub mod input;
mod limits;
mod module;
mod offset;
mod outline;
mod references;
mod strip;
mod tasks;

pub use binary::Binary;
pub use calls::Callee;
pub use error::Error;
pub use index::{Index, Part};
pub use module::{CoreModule, Export, Global, Import, Section, constant, read_body};
pub use offset::{CodeOffset, FileOffset};
pub use references::{Holder, Referent};

/// The first bytes of every module and component.
pub const MAGIC: &[u8] = b"\0asm";
