//! Opening the sources of symbols that one core module has.

use std::collections::HashMap;
use std::sync::Arc;

use wasmparser::{BinaryReader, Name, NameMap, NameSectionReader};

use crate::dwarf::Dwarf;
use crate::external::Links;
use crate::languages::go::Go;
use crate::source_map::SourceMap;
use crate::{Binary, external, text};

/// Above what Wasmtime takes of functions or globals, with the imported ones.
const MAX_NAMES: usize = 2_000_000;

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
        links: &mut Links,
        supplied: Option<Supplied>,
        warn: &mut dyn FnMut(&str, &str),
    ) -> Self {
        let mut sources = Self::default();
        let mut holders = vec![(binary.clone(), module)];
        match supplied {
            Some(Supplied::Module(symbols, index)) => holders.insert(0, (symbols, index)),
            Some(Supplied::SourceMap(map)) => sources.source_map = Some(map),
            None if Dwarf::is_present(binary, module) => {}
            None => match linked_module(binary, module, links) {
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
            match linked_source_map(binary, module, links) {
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
                    self.module_name
                        .get_or_insert_with(|| text::cut(name).to_owned());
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
        if known.len() == MAX_NAMES {
            break;
        }
        let entry = known.entry(naming.index);
        entry.or_insert_with(|| text::cut(naming.name).to_owned());
    }
    Ok(())
}

fn linked_module(
    binary: &Binary,
    module: usize,
    links: &mut Links,
) -> Option<Result<(Binary, usize), String>> {
    let section = binary.custom_section(module, "external_debug_info")?;
    Some(links.open(section, |bytes| {
        let symbols = Binary::parse(bytes).map_err(|cause| cause.to_string())?;
        let index = external::matching_module(binary, module, &symbols)?;
        Ok((symbols, index))
    }))
}

fn linked_source_map(
    binary: &Binary,
    module: usize,
    links: &mut Links,
) -> Option<Result<SourceMap, String>> {
    let section = binary.custom_section(module, "sourceMappingURL")?;
    Some(links.open(section, |json| {
        SourceMap::parse(&json, &binary.modules[module])
    }))
}
