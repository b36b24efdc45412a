//! Stacks as Wasmtime itself reports them.

use wasmheat_core::raw::{Marker, RawFrame};
use wasmtime::{Engine, FrameInfo, WasmBacktrace};

use crate::engine::guests::GuestTable;
use crate::engine::store::StoreView;

/// What Wasmtime keeps when the engine sets no limit.
const DEFAULT_MAX_FRAMES: usize = 20;

/// The store's stack, innermost first.
pub fn capture(store: &dyn StoreView, guests: &GuestTable, max_depth: usize) -> Vec<RawFrame> {
    frames(&store.backtrace(), store.engine(), guests, max_depth)
}

/// The frames of a backtrace that `engine` has taken, innermost first.
pub fn frames(
    backtrace: &WasmBacktrace,
    engine: &Engine,
    guests: &GuestTable,
    max_depth: usize,
) -> Vec<RawFrame> {
    let engine_limit = match engine.get_wasm_backtrace_max_frames() {
        0 => DEFAULT_MAX_FRAMES,
        limit => limit,
    };
    let found = backtrace.frames();
    let mut frames = Vec::with_capacity(found.len().min(max_depth) + 2);
    let mut last_module: Option<(&wasmtime::Module, usize)> = None;
    for frame in found.iter().take(max_depth) {
        let module_index = match last_module {
            Some((module, index)) if wasmtime::Module::same(module, frame.module()) => index,
            _ => (frame.module().functions().next())
                .map_or(0, |first| first.module.as_u32() as usize),
        };
        last_module = Some((frame.module(), module_index));
        let Some(frame) = raw_frame(frame, module_index, guests) else {
            continue;
        };
        if !matches!(frame, RawFrame::Marker(_)) || frames.last() != Some(&frame) {
            frames.push(frame);
        }
    }
    if found.len() > max_depth || found.len() == engine_limit {
        frames.push(RawFrame::Marker(Marker::Truncated));
    }
    frames
}

/// `None` for a function of the heap's probes.
fn raw_frame(frame: &FrameInfo, module_index: usize, guests: &GuestTable) -> Option<RawFrame> {
    let Some((id, _)) = guests.at(frame.module().text().as_ptr().addr()) else {
        return Some(RawFrame::Marker(Marker::Unregistered));
    };
    let guest = &guests.guests()[&id];
    if module_index >= guest.wasm.binary().module_count() {
        return Some(RawFrame::Marker(Marker::Adapter));
    }
    let start = || {
        guest
            .wasm
            .binary()
            .function_start(module_index, frame.func_index())
    };
    let offset = (frame.module_offset()).filter(|_| !guest.wasm.binary().is_outline());
    let offset = offset.and_then(|at| guest.code.original(at));
    Some(RawFrame::Wasm(id, offset.or_else(start)?))
}
