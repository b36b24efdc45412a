//! Finding functions and globals by name.

use std::ops::Range;

use crate::demangle::demangle;
use crate::{FileOffset, Symbolizer};

/// One name of a function that has a body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedFunction {
    /// The function's index, with the imports counted.
    pub index: u32,
    /// The demangled name.
    pub name: String,
    /// Whether only exports have names in this module.
    pub is_export_alone: bool,
}

impl Symbolizer {
    /// The names of a core module's functions, in the order of their indices. A function can have
    /// several. Only those that `may_matter` while they are still mangled are returned.
    pub fn functions(
        &mut self,
        module: usize,
        may_matter: &dyn Fn(&str) -> bool,
    ) -> Vec<NamedFunction> {
        if module >= self.binary.module_count() {
            return Vec::new();
        }
        self.open_sources(module);
        let (core, sources) = (&self.binary.modules[module], &self.sources[&module]);
        // Go's name section has other names than its source.
        let mut names: Vec<_> = match &sources.go {
            Some(go) => go.function_names(),
            None => (sources.function_names.iter())
                .map(|(index, name)| (*index, name.clone()))
                .collect(),
        };
        if names.is_empty()
            && let Some(dwarf) = &sources.dwarf
        {
            names = dwarf.functions();
        }
        let is_export_alone = names.is_empty();
        names.extend((core.export_names.iter()).map(|(index, name)| (*index, name.clone())));
        names.retain(|(index, name)| may_matter(name) && core.body(*index).is_some());
        names.sort();
        names.dedup();
        let named = names.into_iter().map(|(index, name)| NamedFunction {
            index,
            name: demangle(&name),
            is_export_alone,
        });
        named.collect()
    }

    /// Each stretch of code that DWARF says is an inlined function's, with its demangled name. Only
    /// functions that `may_matter` while their names are still mangled are returned.
    pub fn inlined_calls(
        &mut self,
        module: usize,
        may_matter: &dyn Fn(&str) -> bool,
    ) -> Vec<(Range<FileOffset>, String)> {
        if module >= self.binary.module_count() {
            return Vec::new();
        }
        self.open_sources(module);
        let dwarf = self.sources[&module].dwarf.iter();
        let calls = dwarf.flat_map(|dwarf| dwarf.inlined_calls(may_matter));
        (calls.map(|(code, name)| (code, demangle(&name)))).collect()
    }

    /// The global that points into the stack that a compiler keeps in linear memory.
    pub fn stack_pointer(&mut self, module: usize) -> Option<u32> {
        self.binary.modules.get(module)?;
        self.open_sources(module);
        let named = self.sources[&module].global_names.iter();
        let linked = self.binary.modules[module].linked_globals.iter();
        (named.map(|(index, name)| (name, *index)))
            .chain(linked.map(|(name, index)| (name, *index)))
            .filter(|(name, _)| name.rsplit('/').next() == Some("__stack_pointer"))
            .map(|(_, index)| index)
            .min()
    }
}
