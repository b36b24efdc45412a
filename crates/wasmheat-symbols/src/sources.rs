//! Opening the sources of symbols that one core module has.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use wasmheat_wasm::Binary;
use wasmheat_wasm::input::decode_text;
use wasmparser::{BinaryReader, Name, NameMap, NameSectionReader};

use crate::dwarf::{Dwarf, SplitFiles};
use crate::external::{self, Holder, Supplied};
use crate::languages::{self, SymbolTables};
use crate::links::Links;
use crate::source_map::SourceMap;
use crate::text;

/// Above what Wasmtime takes of functions or globals, with the imported ones.
const MAX_NAMES: usize = 2_000_000;

#[derive(Default)]
pub(crate) struct Sources {
    pub dwarf: Option<Dwarf>,
    pub tables: Option<Arc<dyn SymbolTables>>,
    pub source_map: Option<SourceMap>,
    pub module_name: Option<String>,
    pub function_names: HashMap<u32, String>,
    pub global_names: HashMap<u32, String>,
    pub type_names: HashMap<u32, String>,
    pub data_names: HashMap<u32, String>,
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
        let mut holders = vec![Holder {
            file: binary.clone(),
            module,
            path: None,
        }];
        let mut package = None;
        match supplied {
            Some(Supplied::Module(holder)) => holders.insert(0, holder),
            Some(Supplied::Package(file)) => package = Some(file),
            Some(Supplied::SourceMap(map)) => sources.source_map = Some(map),
            Some(Supplied::SymbolMap(names)) => sources.function_names = names,
            None if Dwarf::is_present(binary, module) => {}
            None => match linked_module(binary, module, links) {
                Some(Ok(holder)) => holders.insert(0, holder),
                Some(Err(cause)) => warn("external debug information", &cause),
                None => {}
            },
        }

        for holder in &holders {
            if sources.dwarf.is_none() && Dwarf::is_present(&holder.file, holder.module) {
                let mut files = SplitFiles::new(links, holder.path.as_deref(), package.take());
                let loaded =
                    Dwarf::load((&holder.file, holder.module), (binary, module), &mut files);
                sources.dwarf = (loaded.map_err(|cause| warn("DWARF", &cause.to_string()))).ok();
            }
            if let Some(section) = holder.file.custom_section(holder.module, "name")
                && let Err(cause) = sources.add_names(section)
            {
                warn("name section", cause.message());
            }
        }
        if let Some(cause) = (sources.dwarf.as_ref()).and_then(Dwarf::missing_split_units) {
            let help =
                "for inlined frames, put the .dwo files or their .dwp file beside the module";
            warn("split DWARF", &format!("{cause}; {help}"));
        }
        let section = |name: &str| {
            (holders.iter()).find_map(|holder| holder.file.custom_section(holder.module, name))
        };
        for (name, open) in languages::ALL.iter().filter_map(|language| language.tables) {
            match open(binary, module, &section) {
                Ok(tables) => sources.tables = sources.tables.or(tables),
                Err(cause) => warn(name, &cause),
            }
        }
        if sources.source_map.is_none() {
            match linked_source_map(binary, module, links) {
                Some(Ok(map)) => sources.source_map = Some(map),
                Some(Err(cause)) => warn("source map", &cause),
                None => {}
            }
        }
        log::debug!(
            "core module {module} has {} function names; DWARF: {}; a source map: {}; a language's \
             tables: {}",
            sources.function_names.len(),
            sources.dwarf.is_some(),
            sources.source_map.is_some(),
            sources.tables.is_some()
        );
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
                Name::Data(names) => add_new(&mut self.data_names, names)?,
                Name::Type(names) => add_new(&mut self.type_names, names)?,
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
) -> Option<Result<Holder, String>> {
    let section = binary.custom_section(module, "external_debug_info")?;
    Some(links.open(section, |bytes, path| {
        let file = Binary::parse(bytes).map_err(|cause| cause.to_string())?;
        Ok(Holder {
            module: external::matching_module(binary, module, &file)?,
            path: path.map(Path::to_owned),
            file,
        })
    }))
}

fn linked_source_map(
    binary: &Binary,
    module: usize,
    links: &mut Links,
) -> Option<Result<SourceMap, String>> {
    let section = binary.custom_section(module, "sourceMappingURL")?;
    Some(links.open(section, |json, _| {
        SourceMap::parse(&decode_text(&json).0, &binary.modules()[module])
    }))
}
