//! One unit of functions, in the making.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use gimli::write::{
    self, Address, AttributeValue as Value, FileId, LineProgram, LineString, StringTable, Unit,
    UnitEntryId,
};
use gimli::{DwAt, LineEncoding};
use indexmap::IndexMap;

use super::{ENCODING, Function, Site, Texts, UNKNOWN_FILE};
use crate::dwarf::survey::MAX_INLINE_DEPTH;

const NAME: &str = "optimized code";

pub(super) struct OpenUnit {
    unit: Unit,
    ranges: Vec<Range<u64>>,
    files: HashMap<u32, FileId, RandomState>,
    /// The entries that inlined calls name as their callees.
    callees: HashMap<Function, UnitEntryId, RandomState>,
}

/// An inlined call: the entry that holds it, where it was made, and its callee.
type CallKey = (UnitEntryId, Site, Function);

impl OpenUnit {
    pub fn new() -> Self {
        let text = |text: &str| LineString::String(text.into());
        let lines = LineProgram::new(
            ENCODING,
            LineEncoding::default(),
            text("."),
            None,
            text(NAME),
            None,
        );
        Self {
            unit: Unit::new(ENCODING, lines),
            ranges: Vec::new(),
            files: HashMap::default(),
            callees: HashMap::default(),
        }
    }

    pub fn code_bytes(&self) -> u64 {
        let ends = self.ranges.first().zip(self.ranges.last());
        ends.map_or(0, |(first, last)| last.end - first.start)
    }

    pub fn add_function(
        &mut self,
        addresses: Range<u64>,
        rows: &[(u32, Vec<Site>)],
        texts: &Texts,
        strings: &mut StringTable,
    ) {
        let Some(own) = rows.iter().find_map(|(_, sites)| sites.first()) else {
            return;
        };
        let function = self.declare(own.function, texts, strings);
        self.set_addresses(function, std::slice::from_ref(&addresses));
        let start = Address::Constant(addresses.start);
        self.unit.line_program.begin_sequence(Some(start));

        let mut calls = IndexMap::<CallKey, (UnitEntryId, Vec<Range<u64>>), RandomState>::default();
        let starts = rows
            .iter()
            .map(|(offset, _)| addresses.start + u64::from(*offset));
        let ends = starts.clone().skip(1).chain([addresses.end]);
        for ((start, end), (offset, sites)) in starts.zip(ends).zip(rows) {
            // A source map can give each part of a body the name of what its compiler inlined there.
            let is_other = sites
                .first()
                .is_some_and(|it| it.function.name != own.function.name);
            let holder = is_other.then_some(Site {
                file: 0,
                line: 0,
                column: 0,
                ..*own
            });
            let sites = holder.into_iter().chain(sites.iter().copied());
            let sites = Vec::from_iter(sites.take(MAX_INLINE_DEPTH));
            self.add_row(*offset, sites.last().unwrap_or(own), texts);
            let mut parent = function;
            for (caller, callee) in sites.iter().zip(sites.iter().skip(1)) {
                let key = (parent, *caller, callee.function);
                let (entry, ranges) = (calls.entry(key))
                    .or_insert_with(|| (self.add_call(key, texts, strings), Vec::new()));
                match ranges.last_mut() {
                    Some(last) if last.end == start => last.end = end,
                    _ => ranges.push(start..end),
                }
                parent = *entry;
            }
        }
        (self.unit.line_program).end_sequence(addresses.end - addresses.start);
        (calls.values()).for_each(|(entry, ranges)| self.set_addresses(*entry, ranges));
        self.ranges.push(addresses);
    }

    pub fn close(mut self) -> Unit {
        let (root, ranges) = (self.unit.root(), std::mem::take(&mut self.ranges));
        self.set(root, gimli::DW_AT_name, Value::String(NAME.into()));
        self.set(
            root,
            gimli::DW_AT_producer,
            Value::String("wasmheat".into()),
        );
        // It is the base of the lists of ranges.
        self.set(
            root,
            gimli::DW_AT_low_pc,
            Value::Address(Address::Constant(0)),
        );
        self.set_ranges(root, &ranges);
        self.unit
    }

    fn add_row(&mut self, offset: u32, site: &Site, texts: &Texts) {
        let file = self.file(site.file, texts);
        let row = self.unit.line_program.row();
        (row.address_offset, row.file) = (offset.into(), file);
        (row.line, row.column) = (site.line.into(), site.column.into());
        self.unit.line_program.generate_row();
    }

    fn declare(
        &mut self,
        function: Function,
        texts: &Texts,
        strings: &mut StringTable,
    ) -> UnitEntryId {
        let entry = self.unit.add(self.unit.root(), gimli::DW_TAG_subprogram);
        let mut text = |number: u32| Value::StringRef(strings.add(texts[number as usize].as_str()));
        if function.system_name != 0 {
            self.set(entry, gimli::DW_AT_name, text(function.name));
            if function.system_name != function.name {
                self.set(entry, gimli::DW_AT_linkage_name, text(function.system_name));
            }
        }
        if function.file != 0 {
            let file = self.file(function.file, texts);
            self.set(entry, gimli::DW_AT_decl_file, Value::FileIndex(Some(file)));
        }
        self.set_number(entry, gimli::DW_AT_decl_line, function.line);
        entry
    }

    fn add_call(
        &mut self,
        (parent, site, callee): CallKey,
        texts: &Texts,
        strings: &mut StringTable,
    ) -> UnitEntryId {
        let origin = self.callees.get(&callee).copied().unwrap_or_else(|| {
            let entry = self.declare(callee, texts, strings);
            self.set(
                entry,
                gimli::DW_AT_inline,
                Value::Inline(gimli::DW_INL_inlined),
            );
            self.callees.insert(callee, entry);
            entry
        });
        let entry = self.unit.add(parent, gimli::DW_TAG_inlined_subroutine);
        self.set(entry, gimli::DW_AT_abstract_origin, Value::UnitRef(origin));
        if site.file != 0 {
            let file = self.file(site.file, texts);
            self.set(entry, gimli::DW_AT_call_file, Value::FileIndex(Some(file)));
            self.set(
                entry,
                gimli::DW_AT_call_line,
                Value::Udata(site.line.into()),
            );
        }
        self.set_number(entry, gimli::DW_AT_call_column, site.column);
        entry
    }

    fn file(&mut self, number: u32, texts: &Texts) -> FileId {
        *self.files.entry(number).or_insert_with(|| {
            let path = if number == 0 {
                UNKNOWN_FILE
            } else {
                &texts[number as usize]
            };
            let lines = &mut self.unit.line_program;
            lines.add_file(
                LineString::String(path.into()),
                lines.default_directory(),
                None,
            )
        })
    }

    fn set_addresses(&mut self, entry: UnitEntryId, ranges: &[Range<u64>]) {
        let [only] = ranges else {
            return self.set_ranges(entry, ranges);
        };
        self.set(
            entry,
            gimli::DW_AT_low_pc,
            Value::Address(Address::Constant(only.start)),
        );
        self.set(
            entry,
            gimli::DW_AT_high_pc,
            Value::Udata(only.end - only.start),
        );
    }

    fn set_ranges(&mut self, entry: UnitEntryId, ranges: &[Range<u64>]) {
        let list = ranges.iter().map(|range| write::Range::StartEnd {
            begin: Address::Constant(range.start),
            end: Address::Constant(range.end),
        });
        let list = self.unit.ranges.add(write::RangeList(list.collect()));
        self.set(entry, gimli::DW_AT_ranges, Value::RangeListRef(list));
    }

    /// 0 means that it is not known.
    fn set_number(&mut self, entry: UnitEntryId, name: DwAt, number: u32) {
        if number != 0 {
            self.set(entry, name, Value::Udata(number.into()));
        }
    }

    fn set(&mut self, entry: UnitEntryId, name: DwAt, value: Value) {
        self.unit.get_mut(entry).set(name, value);
    }
}
