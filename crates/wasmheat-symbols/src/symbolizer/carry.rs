//! Symbols for a module whose code has been changed, from those of the original.
//!
//! Each kind of source is written anew: DWARF, a source map, or what a language needs beside its own
//! tables. Only DWARF can say that a call was inlined. So a module that has names and no DWARF gets
//! some, for just the functions with such calls.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use base64::Engine;
use wasmheat_wasm::{Binary, FileOffset};

use super::Symbolizer;
use crate::dwarf::{Dwarf, Site, Writer};
use crate::languages;
use crate::origin::Origins;

/// What describes the new code.
#[derive(Default)]
pub struct Carried {
    /// Custom sections, by name.
    pub sections: Vec<(&'static str, Vec<u8>)>,
    /// There if the original has one.
    pub source_map: Option<NewSourceMap>,
    has_old_dwarf: bool,
}

/// A source map for the new code.
pub struct NewSourceMap {
    /// Its text.
    pub json: String,
    /// Whether the original's was a file, and not within its module.
    pub was_a_file: bool,
}

/// The frames of the instructions of one old function from each offset on, the outermost first.
type Rows = Vec<(FileOffset, Rc<[Site]>)>;

impl Carried {
    /// Whether it takes the place of the original's custom section of this name.
    pub fn replaces(&self, section: &str) -> bool {
        match section {
            "sourceMappingURL" => self.source_map.is_some(),
            _ if section.starts_with(".debug_") => self.has_old_dwarf,
            _ => self.sections.iter().any(|(name, _)| *name == section),
        }
    }
}

impl NewSourceMap {
    /// A URL that holds the whole map.
    pub fn data_url(&self) -> String {
        let encoded = base64::engine::general_purpose::STANDARD.encode(&self.json);
        format!("data:application/json;base64,{encoded}")
    }
}

impl Symbolizer {
    /// `new` is what the core module at position `module` has become. It has the same functions,
    /// and those in `origins` have new bodies. Symbols in a separate debug file are not carried over.
    pub fn carry_over(
        &mut self,
        module: usize,
        new: &Binary,
        origins: &BTreeMap<u32, &Origins>,
    ) -> Carried {
        self.open_sources(module);
        let (sources, mut carried) = (&self.sources[&module], Carried::default());
        if let Some(tables) = &sources.tables {
            carried.sections.push(tables.carry_over(new, origins));
            return carried;
        }
        let link = self.binary.custom_section(module, "sourceMappingURL");
        carried.source_map = (sources.source_map.as_ref()).map(|map| NewSourceMap {
            json: map.carry_over(&self.binary.modules()[module], &new.modules()[0], origins),
            was_a_file: !link.is_some_and(crate::links::is_data_url),
        });
        let has_names = !sources.function_names.is_empty() || sources.source_map.is_some();
        let is_whole = sources.dwarf.is_some();
        if is_whole && Dwarf::is_present(&self.binary, module) || !is_whole && has_names {
            // The note of where long lines were broken stays, so the lines must stay broken.
            let line_breaks = std::mem::take(&mut self.line_breaks);
            match self.write_dwarf(module, new, origins, is_whole) {
                Ok(sections) => (carried.sections, carried.has_old_dwarf) = (sections, is_whole),
                Err(cause) => self.warnings.note_broken("DWARF", &cause.to_string()),
            }
            self.line_breaks = line_breaks;
        }
        carried
    }

    /// Those of [`Self::warnings`] that are about damaged sources, and not about missing ones.
    pub fn faults(&self) -> Vec<String> {
        self.warnings.faults(self.links.module_path())
    }

    fn write_dwarf(
        &mut self,
        module: usize,
        new: &Binary,
        origins: &BTreeMap<u32, &Origins>,
        is_whole: bool,
    ) -> gimli::write::Result<Vec<(&'static str, Vec<u8>)>> {
        let binary = self.binary.clone();
        let (old, new) = (&binary.modules()[module], &new.modules()[0]);
        let (mut writer, mut known) = (Writer::new(), HashMap::<u32, Rows>::new());
        let bodies = (old.imports.len() as u32..).zip(old.bodies.iter().zip(&new.bodies));
        for (function, (old_body, new_body)) in bodies {
            let origins = origins.get(&function);
            if !is_whole && origins.is_none_or(|it| it.inlined_calls.is_empty()) {
                continue;
            }
            let own = self.rows(module, old_body, &mut writer);
            let moved = |(offset, sites): &(FileOffset, Rc<[Site]>)| {
                ((offset.index() - old_body.start) as u32, sites.to_vec())
            };
            let rows = match origins {
                None => own.iter().map(moved).collect(),
                Some(origins) => {
                    let mut rows = vec![moved(&own[0])];
                    known.insert(function, own);
                    for &(offset, origin) in &origins.instructions {
                        let mut sites = Vec::new();
                        for at in origins.chain(origin) {
                            let Some((function, body)) = old.function_at(at) else {
                                continue;
                            };
                            let rows = (known.entry(function))
                                .or_insert_with(|| self.rows(module, body, &mut writer));
                            let row = rows.partition_point(|(start, _)| *start <= at) - 1;
                            sites.splice(..0, rows[row].1.iter().copied());
                        }
                        if rows.last().is_none_or(|(_, last)| *last != sites) {
                            rows.push((offset, sites));
                        }
                    }
                    rows
                }
            };
            let start = new_body.start - new.code.start;
            writer.add_function(start as u64..(start + new_body.len()) as u64, &rows);
        }
        if let Some(dwarf) = &self.sources[&module].dwarf {
            for language in languages::ALL {
                dwarf.copy_types(language.dwarf_files, &mut writer);
            }
        }
        writer.finish()
    }

    /// The first is that of the body's start.
    fn rows(&mut self, module: usize, body: &Range<usize>, writer: &mut Writer) -> Rows {
        let starts = self.row_starts(module, body);
        let row = |start: FileOffset| {
            let frames = self.peek_frames(start);
            (
                start,
                frames
                    .into_iter()
                    .rev()
                    .map(|frame| writer.site(frame))
                    .collect(),
            )
        };
        starts.into_iter().map(row).collect()
    }
}
