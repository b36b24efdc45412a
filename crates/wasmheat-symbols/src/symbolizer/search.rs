//! The names of functions, globals, types and data.

use std::ops::Range;
use std::sync::Arc;

use wasmheat_wasm::{Binary, FileOffset};

use super::Symbolizer;
use crate::demangle::demangle;
use crate::dwarf::Dwarf;
use crate::frame::NamedFunction;
use crate::languages::{self, SymbolTables, Symbols};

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
        let (core, sources) = (&self.binary.modules()[module], &self.sources[&module]);
        // A language's tables spell names as its source does, which its name section may not.
        let mut names: Vec<_> = match &sources.tables {
            Some(tables) => tables.function_names(),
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
        names.extend(
            core.exported_functions()
                .map(|(index, name)| (index, name.to_owned())),
        );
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

    /// The allocators that take their size from a stack in linear memory, as Go's do.
    pub fn stack_allocators(&mut self, module: usize) -> Vec<u32> {
        let is_one = |name: &str| {
            let mut known = languages::ALL
                .iter()
                .flat_map(|language| language.allocators);
            known.any(|allocator| {
                let has_prefix = |prefix| name.starts_with(prefix);
                allocator.parameters.is_none()
                    && allocator
                        .name
                        .strip_suffix('*')
                        .map_or(name == allocator.name, has_prefix)
            })
        };
        let functions = self.functions(module, &is_one).into_iter();
        functions.map(|function| function.index).collect()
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

    /// What a core module's type is called.
    pub fn type_name(&mut self, module: usize, index: u32) -> String {
        self.open_sources(module);
        let name = self.sources[&module].type_names.get(&index);
        name.map_or_else(|| format!("type[{index}]"), String::clone)
    }

    /// What a core module's data segment is called, if it has a name.
    pub fn data_name(&mut self, module: usize, index: u32) -> Option<String> {
        self.open_sources(module);
        self.sources[&module].data_names.get(&index).cloned()
    }

    /// The global that points into the stack that a compiler keeps in linear memory.
    pub fn stack_pointer(&mut self, module: usize) -> Option<u32> {
        self.binary.modules().get(module)?;
        self.open_sources(module);
        let named = self.sources[&module].global_names.iter();
        let linked = self.binary.modules()[module].linked_globals();
        (named.map(|(index, name)| (*index, name.as_str())))
            .chain(linked)
            .filter(|(_, name)| name.rsplit('/').next() == Some("__stack_pointer"))
            .map(|(index, _)| index)
            .min()
    }
}

impl Symbols for Symbolizer {
    fn binary(&self) -> &Binary {
        &self.binary
    }

    fn dwarf(&mut self, module: usize) -> Option<&Dwarf> {
        self.open_sources(module);
        self.sources[&module].dwarf.as_ref()
    }

    fn tables(&mut self, module: usize) -> Option<Arc<dyn SymbolTables>> {
        self.open_sources(module);
        self.sources[&module].tables.clone()
    }

    fn functions(
        &mut self,
        module: usize,
        may_matter: &dyn Fn(&str) -> bool,
    ) -> Vec<NamedFunction> {
        Symbolizer::functions(self, module, may_matter)
    }
}
