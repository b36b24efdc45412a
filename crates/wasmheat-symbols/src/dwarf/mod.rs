//! Source frames from DWARF.

mod declarations;
mod entries;
mod sections;
mod survey;
mod types;

use std::ops::RangeInclusive;

use gimli::{UnitHeader, UnitType};

use self::declarations::Declarations;
use self::sections::{Reader, Units};
pub(crate) use self::types::Types;
use crate::{Binary, Frame, text};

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
    #[error("its inlined calls nest deeper than the limit of {0}")]
    TooDeep(usize),
    #[error("its entries share so much that they would take many times their size to read")]
    TooCostly,
}

pub(crate) struct Dwarf {
    context: addr2line::Context<Reader>,
    units: Units,
    declarations: Declarations,
    /// How much too low its addresses are.
    shortfall: u64,
}

impl Dwarf {
    pub fn is_present(binary: &Binary, module: usize) -> bool {
        binary.custom_section(module, ".debug_info").is_some()
    }

    pub fn load(binary: &Binary, module: usize) -> Result<Self, DwarfError> {
        let units = Units::load(binary, module)?;
        let module = &binary.modules[module];
        let first_body = module
            .bodies
            .first()
            .map(|body| (body.start - module.code.start) as u64);
        let shortfall = first_body
            .zip(first_function_from_text(&units))
            .map_or(0, |(real, said)| real.saturating_sub(said));
        Ok(Self {
            shortfall,
            context: addr2line::Context::from_arc_dwarf(units.sections.clone())?,
            units,
            declarations: Declarations::default(),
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
            text::cut(file.unwrap_or_default()),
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
        let address = address.0.saturating_sub(self.shortfall);
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut found = self.context.find_frames(address).skip_all_loads()?;
        let mut frames = Vec::new();
        let mut outermost = None;
        while let Some(source) = found.next()? {
            let mut frame = Frame::default();
            if let Some(function) = &source.function {
                frame.system_name = entries::string(&function.name);
            }
            if let Some(location) = &source.location {
                frame.file = text::cut(location.file.unwrap_or_default()).to_owned();
                frame.line = location.line.unwrap_or(0);
                frame.column = location.column.unwrap_or(0);
            }
            outermost = unit.zip(source.dw_die_offset);
            if let Some((unit, offset)) = outermost {
                frame.start_line = self
                    .declarations
                    .line(&self.units, unit, offset)
                    .unwrap_or(0);
            }
            frames.push(frame);
        }
        if let Some((unit, offset)) = outermost {
            let start = entries::first_address(unit, &unit.entry(offset)?)?;
            let start = start.map(|address| CodeOffset(address.saturating_add(self.shortfall)));
            if !start.is_some_and(|start| entry.contains(&start)) {
                return Err(DwarfError::Stale);
            }
        }
        Ok(frames)
    }
}

/// The address of the first function, if the text format's assembler wrote the DWARF. That leaves
/// the count of functions out of its addresses.
fn first_function_from_text(units: &Units) -> Option<u64> {
    let unit = units.open().next()?;
    let unit = unit.unit_ref(&units.sections);
    let mut entries = unit.entries();
    let producer = entries::text(unit, entries.next_dfs().ok()??, gimli::DW_AT_producer);
    producer.filter(|name| name.starts_with("wast "))?;
    let function = entries.next_dfs().ok()??;
    entries::first_address(unit, function).ok()?
}

/// Units of types are never opened. They rightly share the lines of another unit.
fn describes_code<R: gimli::Reader>(header: &UnitHeader<R>) -> bool {
    !matches!(
        header.type_(),
        UnitType::Type { .. } | UnitType::SplitType { .. }
    )
}
