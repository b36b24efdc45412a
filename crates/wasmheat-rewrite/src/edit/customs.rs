//! The custom sections of a module that is shipped. It keeps each one that stays true.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::Error;
use crate::edit::editor::ModuleEditor;
use crate::edit::indexed::{self, Inner, NAMES};
use crate::edit::output::Output;

pub(crate) const SOURCE_MAP_URL: &str = "sourceMappingURL";

/// Writes a module, and adds the names of the custom sections that had to go to `dropped`.
///
/// `stale` are the names that are wrong in a function with a new body.
pub(crate) fn write_module<'a>(
    editor: ModuleEditor<'a>,
    out: &mut Output<'a>,
    stale: &[Inner],
    dropped: &mut BTreeSet<String>,
) -> Result<(), Error> {
    let changed = editor.changed_functions();
    let is_stale =
        |function, inner| stale.contains(&inner) && changed.binary_search(&function).is_ok();
    editor.write(out, |name, data| match name {
        NAMES => {
            let names = indexed::revise_names(data, &|index| index, &is_stale);
            Some(names.map_or(data.into(), Cow::Owned))
        }
        _ if points_at_code(name) => {
            dropped.insert(name.to_owned());
            None
        }
        _ => Some(data.into()),
    })
}

/// Whether a custom section holds offsets of instructions, or leads to a file that does.
fn points_at_code(name: &str) -> bool {
    let prefixes = [".debug_", "reloc.", "metadata.code.", "wasmheat.code."];
    let names = [SOURCE_MAP_URL, "external_debug_info", "build_id", "linking"];
    prefixes.iter().any(|prefix| name.starts_with(prefix)) || names.contains(&name)
}
