//! Source frames from DWARF.

mod entries;
mod sections;
mod types;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;
use std::sync::Arc;

use gimli::{AttributeValue, Unit, UnitHeader, UnitOffset, UnitRef};

use self::sections::Reader;
pub(crate) use self::types::Types;
use crate::{Binary, Frame};

/// An entry points at its origin, which points at its declaration. Longer chains are cycles.
const MAX_REFERENCES: usize = 8;

/// A position in a core module's code section, which is how DWARF gives addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CodeOffset(pub u64);

#[derive(Debug, thiserror::Error)]
pub(crate) enum DwarfError {
    #[error("{0}")]
    Malformed(#[from] gimli::Error),
    #[error("its functions do not line up with the code, as if a tool had changed the code since")]
    Stale,
}

pub(crate) struct Dwarf {
    context: addr2line::Context<Reader>,
    declarations: Declarations,
    /// How much too low its addresses are.
    shortfall: u64,
}

impl Dwarf {
    pub fn is_present(binary: &Binary, module: usize) -> bool {
        binary.custom_section(module, ".debug_info").is_some()
    }

    pub fn load(binary: &Binary, module: usize) -> Result<Self, DwarfError> {
        let sections = Arc::new(sections::load(binary, module)?);
        let mut headers = Vec::new();
        let mut units = sections.units();
        while let Some(header) = units.next()? {
            headers.push(header);
        }
        // addr2line passes over a unit that it cannot open, so damage there would go unreported.
        for header in &headers {
            sections.unit(header.clone())?;
        }
        let module = &binary.modules[module];
        let first_body = module
            .bodies
            .first()
            .map(|body| (body.start - module.code.start) as u64);
        let shortfall = first_body
            .zip(first_function_from_text(&sections))
            .map_or(0, |(real, said)| real.saturating_sub(said));
        Ok(Self {
            shortfall,
            context: addr2line::Context::from_arc_dwarf(sections.clone())?,
            declarations: Declarations {
                sections,
                headers,
                units: HashMap::new(),
            },
        })
    }

    /// The innermost function's entry, and the file and line in it. Cheaper than all the frames.
    pub fn innermost(&self, address: CodeOffset) -> Option<(usize, &str, u32)> {
        let frame = self
            .context
            .find_frames(address.0.saturating_sub(self.shortfall))
            .skip_all_loads()
            .ok()?
            .next()
            .ok()??;
        let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
        Some((
            frame.dw_die_offset.map_or(0, |offset| offset.0),
            file.unwrap_or_default(),
            line.unwrap_or(0),
        ))
    }

    /// The frames at `address`, innermost first, with their names still mangled in `system_name`.
    ///
    /// `entry` is where the wasm function around `address` may be said to start.
    pub fn frames(
        &mut self,
        address: CodeOffset,
        entry: RangeInclusive<CodeOffset>,
    ) -> Result<Vec<Frame>, DwarfError> {
        let unit = (self
            .context
            .find_dwarf_and_unit(address.0.saturating_sub(self.shortfall)))
        .skip_all_loads();
        let mut found = self
            .context
            .find_frames(address.0.saturating_sub(self.shortfall))
            .skip_all_loads()?;
        let mut frames = Vec::new();
        let mut outermost = None;
        while let Some(source) = found.next()? {
            let mut frame = Frame::default();
            if let Some(function) = &source.function {
                frame.system_name = function.raw_name()?.into_owned();
            }
            if let Some(location) = &source.location {
                frame.file = location.file.unwrap_or_default().to_owned();
                frame.line = location.line.unwrap_or(0);
                frame.column = location.column.unwrap_or(0);
            }
            outermost = unit.zip(source.dw_die_offset);
            if let Some((unit, offset)) = outermost {
                frame.start_line = self.declarations.line(unit, offset).unwrap_or(0);
            }
            frames.push(frame);
        }
        if let Some((unit, offset)) = outermost {
            let first_range = unit.die_ranges(&unit.entry(offset)?)?.next()?;
            if !first_range.is_some_and(|range| {
                entry.contains(&CodeOffset(range.begin.saturating_add(self.shortfall)))
            }) {
                return Err(DwarfError::Stale);
            }
        }
        Ok(frames)
    }
}

/// The address of the first function, if the text format's assembler wrote the DWARF. That leaves
/// the count of functions out of its addresses.
fn first_function_from_text(sections: &gimli::Dwarf<Reader>) -> Option<u64> {
    let unit = sections.unit(sections.units().next().ok()??).ok()?;
    let mut entries = unit.entries();
    let producer = entries
        .next_dfs()
        .ok()??
        .attr_value(gimli::DW_AT_producer)?;
    let producer = sections.attr_string(&unit, producer).ok()?;
    gimli::Reader::to_slice(&producer)
        .ok()
        .filter(|name| name.starts_with(b"wast "))?;
    let function = entries.next_dfs().ok()??;
    Some(
        sections
            .die_ranges(&unit, function)
            .ok()?
            .next()
            .ok()??
            .begin,
    )
}

/// Finds the line that declares a function, which may be written in another unit.
struct Declarations {
    sections: Arc<gimli::Dwarf<Reader>>,
    headers: Vec<UnitHeader<Reader>>,
    units: HashMap<usize, Arc<Unit<Reader>>>,
}

impl Declarations {
    fn line(&mut self, first_unit: UnitRef<'_, Reader>, mut offset: UnitOffset) -> Option<u32> {
        let mut other_unit: Option<Arc<Unit<Reader>>> = None;
        for _ in 0..MAX_REFERENCES {
            let unit = other_unit.as_deref().unwrap_or(first_unit.unit);
            let entry = unit.entry(offset).ok()?;
            if let Some(line) = entry.attr_value(gimli::DW_AT_decl_line) {
                return line.udata_value()?.try_into().ok();
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(target) => offset = target,
                AttributeValue::DebugInfoRef(target) => {
                    let unit = self.unit_around(target)?;
                    offset = target.to_unit_offset(&unit.header)?;
                    other_unit = Some(unit);
                }
                _ => return None,
            }
        }
        None
    }

    fn unit_around(&mut self, offset: gimli::DebugInfoOffset) -> Option<Arc<Unit<Reader>>> {
        let after = (self.headers).partition_point(|header| header.offset().0 <= offset.0);
        let position = after.checked_sub(1)?;
        let unit = match self.units.entry(position) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let unit = self.sections.unit(self.headers[position].clone()).ok()?;
                entry.insert(Arc::new(unit))
            }
        };
        Some(unit.clone())
    }
}
