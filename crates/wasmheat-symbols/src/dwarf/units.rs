//! Deciding which units of a module's DWARF can be used. The others are hidden from every reader.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::{DwoId, Unit, UnitHeader, UnitOffset, UnitRef};
use wasmheat_wasm::Binary;

use super::attributes::{self, string};
use super::bodies::{Alignment, Bodies};
use super::error::DwarfError;
use super::sections::{self, Mask, Reader, Sections, UnitMask};
use super::split::{self, SplitFiles};
use super::survey::{self, Steps};

/// The units that have passed the [`survey`].
pub(super) struct Units {
    pub sections: Arc<Sections>,
    pub headers: Vec<UnitHeader<Reader>>,
    pub split: HashMap<DwoId, Arc<Sections>>,
    /// By a function's index and the offset of an entry that describes it, that entry's unit.
    pub functions: HashMap<(u32, UnitOffset), usize>,
    pub bodies: Bodies,
    pub findings: Findings,
}

/// A unit that has been opened.
pub(super) struct OpenUnit {
    /// The one in the module, which lists the files.
    pub main: Unit<Reader>,
    /// Its other half, if it is a skeleton.
    half: Option<(Arc<Sections>, Unit<Reader>)>,
}

/// What the survey of all units has found.
#[derive(Default)]
pub(super) struct Findings {
    /// Of the functions of all units, rejected ones included.
    pub functions: Alignment,
    /// The same, with the sequences of lines of the units that have no functions.
    pub code: Alignment,
    pub rejected: usize,
    /// The name and the fault of the first unit that was rejected.
    pub first_rejected: Option<(String, DwarfError)>,
    /// How many skeletons lack their other half, and why the first does.
    pub unsplit: Option<(usize, String)>,
}

impl Units {
    /// `holder` is the core module with the sections, and `code` the one that they describe.
    pub fn load(
        holder: (&Binary, usize),
        code: (&Binary, usize),
        files: &mut SplitFiles<'_>,
    ) -> Result<Self, DwarfError> {
        let mut steps = Steps::new();
        steps.allow(sections::size(holder.0, holder.1));
        let mut unmasked = sections::load(holder.0, holder.1, &Mask::Nothing, usize::MAX);
        let (headers, fault) = survey::headers(&mut unmasked, &mut steps)?;
        let info_bytes = headers.last().map_or(0, |header| range(header).end);
        let first_function =
            (headers.first()).and_then(|it| first_function_from_text(&unmasked, it));
        let mut survey = Survey {
            sections: &unmasked,
            bodies: Bodies::new(code.0, code.1, first_function),
            files,
            steps,
            mask: UnitMask::default(),
            accepted: Vec::new(),
            split: HashMap::new(),
            functions: HashMap::new(),
            findings: Findings::default(),
        };
        for header in headers.iter().filter(|it| survey::describes_code(it)) {
            survey.add(header)?;
        }
        let Survey {
            bodies,
            mask,
            accepted,
            split,
            functions,
            mut findings,
            ..
        } = survey;
        if let Some(fault) = fault {
            findings.reject(String::new(), fault.into());
        }
        if findings.code.is_stale() {
            return Err(DwarfError::Stale);
        }
        if let Some((_, fault)) = findings
            .first_rejected
            .as_ref()
            .filter(|_| accepted.is_empty())
        {
            return Err(fault.clone());
        }

        let mask = Mask::Units(Arc::new(mask));
        let mut sections = sections::load(holder.0, holder.1, &mask, info_bytes);
        sections.abbreviations_cache = unmasked.abbreviations_cache;
        let headers =
            (accepted.into_iter()).map(|at| sections.unit_header(gimli::DebugInfoOffset(at)));
        Ok(Self {
            headers: headers.collect::<Result<_, _>>()?,
            sections: Arc::new(sections),
            split,
            functions,
            bodies,
            findings,
        })
    }

    /// By its position among the headers.
    pub fn open(&self, position: usize) -> Option<OpenUnit> {
        let main = self.sections.unit(self.headers[position].clone()).ok()?;
        let half = match main.dwo_id.and_then(|id| self.split.get(&id)) {
            Some(sections) => Some((sections.clone(), split::open(sections, &main).ok()?)),
            None => None,
        };
        Some(OpenUnit { main, half })
    }

    pub fn open_all(&self) -> impl Iterator<Item = OpenUnit> {
        (0..self.headers.len()).filter_map(|position| self.open(position))
    }
}

impl OpenUnit {
    /// The unit that has the entries, which for a skeleton is its other half.
    pub fn entries<'a>(&'a self, units: &'a Units) -> UnitRef<'a, Reader> {
        match &self.half {
            Some((sections, unit)) => unit.unit_ref(sections),
            None => self.main.unit_ref(&units.sections),
        }
    }

    pub fn is_split(&self) -> bool {
        self.half.is_some()
    }
}

impl Findings {
    fn reject(&mut self, name: String, fault: DwarfError) {
        self.rejected += 1;
        self.first_rejected.get_or_insert((name, fault));
    }
}

struct Survey<'a, 'links> {
    sections: &'a Sections,
    bodies: Bodies,
    files: &'a mut SplitFiles<'links>,
    steps: Steps,
    mask: UnitMask,
    /// The offsets of their headers.
    accepted: Vec<usize>,
    split: HashMap<DwoId, Arc<Sections>>,
    functions: HashMap<(u32, UnitOffset), usize>,
    findings: Findings,
}

impl Survey<'_, '_> {
    /// Fails only for a fault that is not the unit's alone.
    fn add(&mut self, header: &UnitHeader<Reader>) -> Result<(), DwarfError> {
        let mut name = String::new();
        let checked = survey::open(self.sections, header, &mut self.steps).and_then(|unit| {
            name = unit.name.as_ref().map(string).unwrap_or_default();
            self.check(unit.unit_ref(self.sections))
        });
        match checked {
            Ok(()) => self.accepted.push(header.offset().0),
            Err(DwarfError::TooCostly) => return Err(DwarfError::TooCostly),
            Err(fault) => {
                self.mask.rejected.push(range(header));
                self.findings.reject(name, fault);
            }
        }
        Ok(())
    }

    fn check(&mut self, unit: UnitRef<'_, Reader>) -> Result<(), DwarfError> {
        self.mask.bases.extend(base_entry(unit)?);
        let mut placed = Vec::new();
        let mut alignment =
            survey::check_entries(unit, &self.bodies, &mut self.steps, &mut placed)?;
        let mut half = None;
        if let Some(id) = unit.dwo_id {
            match self.files.find(unit, id, &mut self.steps)? {
                Ok(sections) => {
                    let entries = split::open(&sections, &unit)?;
                    let entries = entries.unit_ref(&sections);
                    placed.clear();
                    alignment =
                        survey::check_entries(entries, &self.bodies, &mut self.steps, &mut placed)?;
                    half = Some((id, Arc::new(sections)));
                }
                Err(cause) => self.findings.unsplit.get_or_insert((0, cause)).0 += 1,
            }
        }
        self.findings.functions.add(alignment);
        if alignment.placed + alignment.misplaced == 0 {
            alignment = survey::check_lines(unit, &self.bodies)?;
        }
        self.findings.code.add(alignment);
        if alignment.is_stale() {
            return Err(DwarfError::Misplaced);
        }
        self.split.extend(half);
        let position = self.accepted.len();
        (self.functions).extend(placed.into_iter().map(|entry| (entry, position)));
        Ok(())
    }
}

fn range(header: &UnitHeader<Reader>) -> Range<usize> {
    header.offset().0..header.offset().0 + header.length_including_self()
}

/// Where the unit's own entry lies. `None` if that gives a length, as its address is then no base.
fn base_entry(unit: UnitRef<'_, Reader>) -> gimli::Result<Option<Range<usize>>> {
    let mut entries = unit.entries_raw(None)?;
    let root = (entries.read_abbreviation()?).ok_or(gimli::Error::MissingUnitDie)?;
    entries.skip_attributes(root.attributes())?;
    let has_length = (root.attributes().iter()).any(|it| it.name() == gimli::DW_AT_high_pc);
    let start = unit.header.offset().0;
    Ok((!has_length).then(|| start..start + entries.next_offset().0))
}

/// The address of the first function, if the text format's assembler wrote the DWARF. That leaves
/// the count of functions out of its addresses.
fn first_function_from_text(sections: &Sections, header: &UnitHeader<Reader>) -> Option<u64> {
    let unit = sections.unit(header.clone()).ok()?;
    let unit = unit.unit_ref(sections);
    let mut entries = unit.entries();
    let producer = attributes::text(unit, entries.next_dfs().ok()??, gimli::DW_AT_producer);
    producer.filter(|name| name.starts_with("wast "))?;
    let function = entries.next_dfs().ok()??;
    Some(attributes::addresses(unit, function).ok()??.start)
}
