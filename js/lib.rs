//! The JavaScript of wasmheat, for the command to carry. This is not public API.

/// The module that finds instances and takes their dumps, in any JavaScript host.
pub const MODULE: &str = include_str!("wasmheat.mjs");
/// What Node loads before a program that `wasmheat record` runs.
pub const NODE_PRELOAD: &str = include_str!("node-preload.cjs");

/// [`MODULE`] as CommonJS, which every version of Node can preload.
pub fn common_js_module() -> String {
    MODULE.replace("\nexport {", "\nmodule.exports = {")
}
