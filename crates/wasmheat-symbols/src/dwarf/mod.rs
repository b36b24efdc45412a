//! Source frames from DWARF.
//!
//! DWARF is judged once, when it is loaded, and what is rejected then reaches no lookup. A unit is
//! rejected if it is damaged or half of its functions are not where it says. All units are if half
//! of all functions are not. A misplaced function in a unit that stays is passed over by itself.

mod attributes;
mod bodies;
mod declarations;
mod entries;
mod error;
mod sections;
mod split;
mod survey;
mod types;
mod units;
mod write;

use std::cell::OnceCell;
use std::ops::Range;

use addr2line::{LookupContinuation, LookupResult};
use wasmheat_wasm::{Binary, FileOffset};

use self::declarations::{Declaration, Declarations};
pub(crate) use self::error::DwarfError;
use self::sections::Reader;
pub(crate) use self::split::SplitFiles;
pub(crate) use self::types::Types;
use self::units::Units;
use self::write::UNKNOWN_FILE;
pub(crate) use self::write::{Site, Writer};
use crate::frame::Frame;
use crate::text;

pub(crate) struct Dwarf {
    context: addr2line::Context<Reader>,
    units: Units,
    declarations: Declarations,
    /// Of the rows of all tables of lines, in order.
    row_starts: OnceCell<Vec<FileOffset>>,
}

impl Dwarf {
    pub fn is_present(binary: &Binary, module: usize) -> bool {
        binary.custom_section(module, ".debug_info").is_some()
    }

    /// `holder` is the core module with the sections, and `code` the one that they describe.
    pub fn load(
        holder: (&Binary, usize),
        code: (&Binary, usize),
        files: &mut SplitFiles<'_>,
    ) -> Result<Self, DwarfError> {
        let units = Units::load(holder, code, files)?;
        Ok(Self {
            context: addr2line::Context::from_arc_dwarf(units.sections.clone())?,
            units,
            declarations: Declarations::default(),
            row_starts: OnceCell::new(),
        })
    }

    /// Whether it describes some of the code, and misplaces no function.
    pub fn lines_up(&self) -> bool {
        let findings = &self.units.findings;
        findings.code.placed > 0 && findings.functions.misplaced == 0
    }

    /// Which units were rejected, and why the first was.
    pub fn rejected_units(&self) -> Option<(String, &DwarfError)> {
        let findings = &self.units.findings;
        let (name, fault) = findings.first_rejected.as_ref()?;
        let (rejected, all) = (
            findings.rejected,
            findings.rejected + self.units.headers.len(),
        );
        let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let units = match (name, rejected) {
            ("", _) => format!("{rejected} of its {all} units"),
            (_, 1) => format!("{name}, 1 of its {all} units"),
            _ => format!("{name} and others, {rejected} of its {all} units"),
        };
        Some((units, fault))
    }

    /// Why some skeletons have only their lines.
    pub fn missing_split_units(&self) -> Option<String> {
        let (count, cause) = self.units.findings.unsplit.as_ref()?;
        Some(match count {
            1 => cause.clone(),
            _ => format!("{cause} (1 of {count} such units)"),
        })
    }

    pub fn has_split_units(&self) -> bool {
        !self.units.split.is_empty()
    }

    /// The innermost function's entry, and the file and line in it. Cheaper than all the frames.
    pub fn innermost(&self, offset: FileOffset) -> Option<(usize, &str, u32)> {
        let (frames, _) = look_up(&self.context, &self.units, offset).ok()?;
        let frame = frames.into_iter().next()?;
        let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
        Some((
            frame.dw_die_offset.map_or(0, |offset| offset.0),
            text::cut(file.unwrap_or_default()),
            line.unwrap_or(0),
        ))
    }

    /// Where the frames can change within a body.
    pub fn row_starts(&self, body: &Range<usize>) -> Vec<FileOffset> {
        // addr2line's own list of rows overflows where a damaged table goes backwards.
        let all = self.row_starts.get_or_init(|| {
            let mut starts = Vec::new();
            for program in self
                .units
                .open_all()
                .filter_map(|unit| unit.main.line_program)
            {
                let mut rows = program.rows();
                while let Ok(Some((_, row))) = rows.next_row() {
                    let address = Some(row.address()).filter(|_| !row.end_sequence());
                    starts.extend(address.and_then(|it| self.units.bodies.offset(it)));
                }
            }
            starts.sort_unstable();
            starts
        });
        let [start, end] =
            [body.start, body.end].map(|at| all.partition_point(|it| it.index() < at));
        all[start..end].to_vec()
    }

    /// The frames at `offset`, innermost first, with their names still mangled in `system_name`.
    pub fn frames(&mut self, offset: FileOffset) -> Result<Vec<Frame>, DwarfError> {
        let frames = self.declared_frames(offset)?.into_iter();
        // A line without a file is the assembler's default for a function with no instructions.
        let frames =
            frames.map(
                |(frame, declaration)| match frame.file.is_empty() && frame.line != 0 {
                    true => at_declaration(frame, declaration),
                    false => frame,
                },
            );
        Ok(frames.collect())
    }

    /// The function whose locals are declared at `offset`, without what is inlined into it.
    pub fn entry(
        &mut self,
        offset: FileOffset,
        first_instruction: FileOffset,
    ) -> Result<Option<Frame>, DwarfError> {
        let mut frames = self.declared_frames(offset)?;
        if matches!(&frames[..], [(frame, _)] if !frame.file.is_empty()) {
            return Ok(frames.pop().map(|(frame, _)| frame));
        }
        // Some producers give the locals no line, and some let the function start after them.
        if frames.is_empty() {
            frames = self.declared_frames(first_instruction)?;
        }
        Ok((frames.pop()).map(|(frame, declaration)| at_declaration(frame, declaration)))
    }

    fn declared_frames(
        &mut self,
        offset: FileOffset,
    ) -> Result<Vec<(Frame, Declaration)>, DwarfError> {
        let (found, unit) = look_up(&self.context, &self.units, offset)?;
        let (mut frames, mut callee) = (Vec::new(), None);
        for source in found {
            let entry = unit.zip(source.dw_die_offset);
            let declaration = entry.map(|(unit, at)| self.declarations.find(&self.units, unit, at));
            let mut declaration = declaration.unwrap_or_default();
            let mut frame = Frame {
                declaring_file: std::mem::take(&mut declaration.normal_file),
                start_line: declaration.line,
                ..Frame::default()
            };
            if let Some(function) = &source.function {
                frame.system_name = attributes::string(&function.name);
            }
            if let Some(location) = &source.location {
                let file = location.file.filter(|file| *file != UNKNOWN_FILE);
                frame.file = text::cut(file.unwrap_or_default()).to_owned();
                frame.line = location.line.unwrap_or(0);
                frame.column = location.column.unwrap_or(0);
            }
            if let Some((unit, call)) = std::mem::replace(&mut callee, entry) {
                frame.file =
                    (self.declarations.call_file(&self.units, unit, call)).unwrap_or_default();
            }
            frames.push((frame, declaration));
        }
        Ok(frames)
    }
}

/// The frames at `offset`, and the position of their unit if they have entries. Fails if the
/// function that is said to be there is a misplaced one.
///
/// Where the addresses of two units overlap, addr2line finds the right entries, but takes the first
/// unit for theirs. So neither its unit nor its files of inlined calls are used.
fn look_up<'a>(
    context: &'a addr2line::Context<Reader>,
    units: &Units,
    offset: FileOffset,
) -> Result<(Vec<addr2line::Frame<'a, Reader>>, Option<usize>), DwarfError> {
    let mut found = finish(units, context.find_frames(units.bodies.address(offset)))?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next()? {
        frames.push(frame);
    }
    let Some(entry) = frames.last().and_then(|outermost| outermost.dw_die_offset) else {
        return Ok((frames, None));
    };
    let function = units.bodies.function_at(offset);
    let unit = function.and_then(|function| units.functions.get(&(function, entry)));
    Ok((frames, Some(*unit.ok_or(DwarfError::Misplaced)?)))
}

/// Gives a lookup the split units that it asks for.
fn finish<L: LookupContinuation<Buf = Reader>>(
    units: &Units,
    mut lookup: LookupResult<L>,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                let half = units.split.get(&load.dwo_id);
                lookup = continuation.resume(half.cloned());
            }
        }
    }
}

/// A frame whose function has no known declaration stays where it is.
fn at_declaration(frame: Frame, declaration: Declaration) -> Frame {
    if declaration.file.is_empty() {
        return frame;
    }
    Frame {
        file: declaration.file,
        line: declaration.line,
        column: 0,
        ..frame
    }
}
