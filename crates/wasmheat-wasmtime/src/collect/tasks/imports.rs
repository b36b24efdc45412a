//! What a call of the host means for the waits of its task.

use wasmheat_core::code_map::Origin;
use wasmheat_core::raw::RawFrame;
use wasmheat_wasm::Callee;

use crate::engine::guests::GuestTable;

/// `i32.const 0`. As the last argument of `waitable.join`, it stands for no set.
const NO_SET: [u8; 2] = [0x41, 0];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// Starts an operation, which may also end at once.
    Start,
    /// Starts the read by which an executor lets other tasks wake this one.
    StartWakeup,
    CancelWakeup,
    /// Puts an operation into the task's waitable set.
    Join,
    /// Takes one out.
    Leave,
    Cancel,
    /// Waits for an event of a waitable set.
    Wait,
    /// Takes an event if there is one.
    Poll,
    /// Drops a waitable set, which must be empty.
    DropSet,
    /// Other bookkeeping of the guest's executor.
    Plumbing,
    Other,
    /// No import, but the engine's work for an instruction.
    #[default]
    Engine,
}

impl Role {
    /// `frames` are the guest's, innermost first.
    pub fn of_call(frames: &[RawFrame], guests: &GuestTable) -> Self {
        let mut sites = frames.iter().map_while(|frame| {
            let guest = guests.guests().get(&frame.guest()?)?;
            let offset = match *frame {
                RawFrame::Wasm(_, offset) => offset,
                RawFrame::Native(_, at) => match guest.code.origin(at) {
                    Origin::Instruction(offset) => offset,
                    _ => return None,
                },
                _ => return None,
            };
            Some((guest.wasm.binary(), offset))
        });
        let Some((binary, site)) = sites.find(|(binary, at)| !binary.is_import_shim(*at)) else {
            return Self::Engine;
        };
        match binary.host_callee(site) {
            Callee::Import { name, .. } => match Self::of_import(name) {
                Self::Join if binary.bytes()[..site.index()].ends_with(&NO_SET) => Self::Leave,
                role => role,
            },
            // An interpreter reaches its streams through a table. Without a join, a start means nothing.
            Callee::Unknown => Self::Start,
            Callee::NotACall => Self::Engine,
        }
    }

    /// These are the names by which `wit-component` makes a component of a module, whatever its
    /// language.
    fn of_import(name: &str) -> Self {
        let name = name.trim_start_matches("[cancellable]");
        let builtin = name.trim_start_matches("[async-lower]");
        let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| builtin.starts_with(prefix));
        match builtin {
            "[waitable-join]" => Self::Join,
            "[waitable-set-wait]" => Self::Wait,
            "[waitable-set-poll]" => Self::Poll,
            "[waitable-set-drop]" => Self::DropSet,
            "[stream-read-unit]" => Self::StartWakeup,
            "[stream-cancel-read-unit]" => Self::CancelWakeup,
            _ if is(&["[waitable-set-new]", "[context-"]) => Self::Plumbing,
            _ if is(&["[stream-"]) && builtin.ends_with("-unit]") => Self::Plumbing,
            _ if is(&["[subtask-cancel]", "[stream-cancel-", "[future-cancel-"]) => Self::Cancel,
            _ if builtin != name => Self::Start,
            _ => Self::Other,
        }
    }
}
