//! What the fuzz targets share.

mod patch;
pub mod profiles;
pub mod small_python;
pub mod small_scripts;
pub mod stacks;
pub mod symbols;

use std::collections::BTreeMap;
use std::sync::Mutex;

pub use patch::Patch;

/// Counts that an input has got this far, and prints the count whenever it has doubled. A target
/// whose inputs all fail the first check would otherwise look healthy.
pub fn reached(what: &str) {
    static COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());
    let mut counts = COUNTS.lock().unwrap();
    let count = counts.entry(what.to_owned()).or_default();
    *count += 1;
    if count.is_power_of_two() {
        eprintln!("reached {what}: {count}");
    }
}
