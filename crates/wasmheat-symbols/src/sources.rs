//! Opening the sources of symbols that one core module has.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use wasmparser::{BinaryReader, Name, NameMap, NameSectionReader};

use crate::dwarf::Dwarf;
use crate::languages::go::Go;
use crate::source_map::SourceMap;
use crate::{Binary, external};

/// Symbols that the user has supplied for a core module.
pub(crate) enum Supplied {
    /// This core module of that file.
    Module(Binary, usize),
    SourceMap(SourceMap),
}

#[derive(Default)]
pub(crate) struct Sources {
    pub dwarf: Option<Dwarf>,
    pub go: Option<Arc<Go>>,
    pub source_map: Option<SourceMap>,
    pub module_name: Option<String>,
    pub function_names: HashMap<u32, String>,
    pub global_names: HashMap<u32, String>,
}

impl Sources {
    /// Opens every source that can be used, and tells `warn` about the others.
    pub fn open(
        binary: &Binary,
        module: usize,
        path: Option<&Path>,
        supplied: Option<Supplied>,
        warn: &mut dyn FnMut(&str, &str),
    ) -> Self {
        let mut sources = Self::default();
        let mut holders = vec![(binary.clone(), module)];
        match supplied {
            Some(Supplied::Module(symbols, index)) => holders.insert(0, (symbols, index)),
            Some(Supplied::SourceMap(map)) => sources.source_map = Some(map),
            None if Dwarf::is_present(binary, module) => {}
            None => match linked_module(binary, module, path) {
                Some(Ok(holder)) => holders.insert(0, holder),
                Some(Err(cause)) => warn("external debug information", &cause),
                None => {}
            },
        }

        for (holder, index) in &holders {
            if sources.dwarf.is_none() && Dwarf::is_present(holder, *index) {
                let loaded = Dwarf::load(holder, *index);
                sources.dwarf = (loaded.map_err(|cause| warn("DWARF", &cause.to_string()))).ok();
            }
            if let Some(section) = holder.custom_section(*index, "name")
                && let Err(cause) = sources.add_names(section)
            {
                warn("name section", cause.message());
            }
        }
        match Go::find(binary, module) {
            Some(Ok(go)) => sources.go = Some(Arc::new(go)),
            Some(Err(cause)) => warn("Go tables", &cause),
            None => {}
        }
        if sources.source_map.is_none() {
            match linked_source_map(binary, module, path) {
                Some(Ok(map)) => sources.source_map = Some(map),
                Some(Err(cause)) => warn("source map", &cause),
                None => {}
            }
        }
        sources
    }

    fn add_names(&mut self, section: &[u8]) -> wasmparser::Result<()> {
        for subsection in NameSectionReader::new(BinaryReader::new(section, 0)) {
            match subsection? {
                Name::Module { name, .. } => {
                    self.module_name.get_or_insert_with(|| name.to_owned());
                }
                Name::Function(names) => add_new(&mut self.function_names, names)?,
                Name::Global(names) => add_new(&mut self.global_names, names)?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn add_new(known: &mut HashMap<u32, String>, names: NameMap<'_>) -> wasmparser::Result<()> {
    for naming in names {
        let naming = naming?;
        let entry = known.entry(naming.index);
        entry.or_insert_with(|| naming.name.to_owned());
    }
    Ok(())
}

fn linked_module(
    binary: &Binary,
    module: usize,
    path: Option<&Path>,
) -> Option<Result<(Binary, usize), String>> {
    let section = binary.custom_section(module, "external_debug_info")?;
    Some(open_linked(section, path, |bytes| {
        let symbols = Binary::parse(bytes).map_err(|_| "it is not valid WebAssembly")?;
        let index = external::matching_module(binary, module, &symbols)?;
        Ok((symbols, index))
    }))
}

fn linked_source_map(
    binary: &Binary,
    module: usize,
    path: Option<&Path>,
) -> Option<Result<SourceMap, String>> {
    let section = binary.custom_section(module, "sourceMappingURL")?;
    Some(open_linked(section, path, |json| {
        SourceMap::parse(&json, &binary.modules[module])
    }))
}

fn open_linked<T>(
    section: &[u8],
    module_path: Option<&Path>,
    parse: impl FnOnce(Vec<u8>) -> Result<T, String>,
) -> Result<T, String> {
    let path = external::linked_path(section, module_path)?;
    let bytes = external::read(&path).map_err(|cause| cause.to_string())?;
    parse(bytes).map_err(|cause| format!("{}: {cause}", path.display()))
}
