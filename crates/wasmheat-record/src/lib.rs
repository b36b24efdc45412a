//! Profiles the WebAssembly in another process, which embeds Wasmtime and knows nothing of us.
//!
//! Linux's `perf_event_open` samples the process, and hands over its registers and the top of its
//! stack. Wasmtime keeps each compiled module in memory as an ELF image, which is read from there
//! for its names. The process is never stopped or written to, and no engine is needed here.
//!
//! ```no_run
//! use std::process::Command;
//!
//! use wasmheat_record::{Recorder, Settings, Wasm};
//!
//! let mut settings = Settings::default();
//! settings.modules.push(Wasm::from_file("plugin.wasm")?);
//! let (recorder, mut host) = Recorder::spawn(settings, Command::new("./host"))?;
//! host.wait()?;
//! recorder.finish().save("cpu.pb.gz")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! On other systems than Linux, this crate is empty.
#![cfg(target_os = "linux")]

// Each of these uses only the ones before it.
mod settings;

mod elf;

mod procfs;

mod perf;

mod image;

mod originals;

mod target;

mod intake;

mod walk;

mod collector;

mod live;

mod recorder;

pub use wasmheat_core::{error::Error, event::Event, wasm::Wasm};
pub use wasmheat_profile::Profile;

#[doc(hidden)]
pub use self::image::Image;
pub use self::recorder::{Recorder, STARTING};
pub use self::settings::Settings;
