//! The code of the processes that are followed.

mod address_space;
mod binary;
mod loader;

pub use self::address_space::{AddressSpace, Code};
pub use self::binary::HostBinary;
pub use self::loader::Loader;
