//! Source frames from a source map, whose columns are offsets in the module.

mod write;

use std::collections::HashMap;
use std::ops::Range;

use serde::Deserialize;
use wasmheat_wasm::{CoreModule, FileOffset};

use crate::frame::Frame;
use crate::paths::normalize;
use crate::text;

const MAX_BYTES: usize = 512 << 20;
/// Each mapping, source and name but the first follows a comma.
const MAX_COMMAS: usize = 32_000_000;
/// Enough for 32 bits and a sign.
const MAX_DIGITS: usize = 7;
const NO_INDEX: u32 = u32::MAX;

/// The rest of a map is passed over.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Json {
    source_root: Option<String>,
    sources: Vec<Option<Box<str>>>,
    sources_content: Option<Vec<Option<Box<str>>>>,
    names: Option<Vec<Option<Box<str>>>>,
    mappings: String,
}

pub(crate) struct SourceMap {
    root: String,
    sources: Vec<Option<Box<str>>>,
    /// The text of the sources that the map holds, by their paths in one spelling.
    contents: HashMap<String, Box<str>>,
    names: Vec<Option<Box<str>>>,
    /// By ascending offset.
    mappings: Vec<Mapping>,
}

#[derive(Clone, Copy, PartialEq)]
struct Mapping {
    offset: u32,
    source: u32,
    line: u32,
    column: u32,
    name: u32,
}

impl SourceMap {
    /// Reads a map, and refuses one that points outside the code of `module`.
    pub fn parse(json: &str, module: &CoreModule) -> Result<Self, String> {
        if json.len() > MAX_BYTES || memchr::memchr_iter(b',', json.as_bytes()).count() > MAX_COMMAS
        {
            return Err(
                "it is larger than a source map's limit of 512 MiB or 32 million entries".into(),
            );
        }
        let invalid = |cause: &str| format!("it is not a valid source map: {cause}");
        let json: Json = serde_json::from_str(json).map_err(|it| invalid(&it.to_string()))?;
        let (line, rest) = json
            .mappings
            .split_once(';')
            .unwrap_or((&json.mappings, ""));
        let mut map = Self {
            contents: HashMap::new(),
            root: json.source_root.unwrap_or_default(),
            sources: json.sources,
            names: json.names.unwrap_or_default(),
            mappings: mappings(line).map_err(invalid)?,
        };
        let contents = (map.sources.iter()).zip(json.sources_content.unwrap_or_default());
        let contents = contents.filter_map(|(name, content)| {
            let content = content.filter(|it| !it.is_empty())?;
            Some((normalize(&map.rooted(text::cut(name.as_deref()?))), content))
        });
        map.contents = contents.collect();
        let is_within = |index: u32, count: usize| index == NO_INDEX || (index as usize) < count;
        let is_whole = |it: &Mapping| {
            is_within(it.source, map.sources.len()) && is_within(it.name, map.names.len())
        };
        if !map.mappings.iter().all(is_whole) {
            return Err(invalid(
                "a mapping has a source or name that does not exist",
            ));
        }
        let code = module.code.start - module.range.start..=module.code.end - module.range.start;
        let is_stray =
            |it: &Mapping| it.source != NO_INDEX && !code.contains(&(it.offset as usize));
        // A module is a single line.
        if rest.contains(|it| it != ';') || map.mappings.iter().any(is_stray) {
            return Err("it maps offsets that lie outside the module's code".to_owned());
        }
        Ok(map)
    }

    /// The source of the instruction at `offset` in `body`. Both count from the module's start.
    pub fn frame(&self, offset: usize, body: Range<usize>) -> Option<Frame> {
        let mapping = self.mapping(offset, &body)?;
        let source = self.sources.get(mapping.source as usize)?.as_deref();
        let name = (self.names.get(mapping.name as usize)).and_then(Option::as_deref);
        Some(Frame {
            system_name: text::cut(name.unwrap_or_default()).to_owned(),
            file: self.rooted(text::cut(source.unwrap_or_default())),
            line: mapping.line.saturating_add(1),
            column: mapping.column.saturating_add(1),
            ..Frame::default()
        })
    }

    fn mapping(&self, offset: usize, body: &Range<usize>) -> Option<&Mapping> {
        let position = (self.mappings).partition_point(|it| it.offset as usize <= offset);
        let (before, after) = self.mappings.split_at(position);
        // A function's prologue has no mapping. It takes the function's first, not the last of
        // the function before.
        (before.last().into_iter().chain(after.first()))
            .find(|it| body.contains(&(it.offset as usize)))
    }

    /// Where the mappings within a body of `module` start.
    pub fn row_starts(&self, module: &CoreModule, body: &Range<usize>) -> Vec<FileOffset> {
        let in_file = |it: &Mapping| module.range.start + it.offset as usize;
        let first = self.mappings.partition_point(|it| in_file(it) < body.start);
        let starts = self.mappings[first..].iter().map(in_file);
        (starts
            .take_while(|at| *at < body.end)
            .map(|at| FileOffset(at as u32)))
        .collect()
    }

    /// The text of the source that frames call `file`.
    pub fn content(&self, file: &str) -> Option<&str> {
        self.contents.get(&normalize(file)).map(|text| &**text)
    }

    fn rooted(&self, source: &str) -> String {
        // Dart names its sources by URLs.
        if let Some(path) = source
            .strip_prefix("file://")
            .filter(|it| it.starts_with('/'))
        {
            return percent_encoding::percent_decode_str(path)
                .decode_utf8_lossy()
                .into_owned();
        }
        let root = text::cut(&self.root);
        if root.is_empty() || source.starts_with('/') || source.contains("://") {
            return source.to_owned();
        }
        format!("{}/{source}", root.strip_suffix('/').unwrap_or(root))
    }
}

/// Each field of a mapping is given as its change since the last mapping that had it.
fn mappings(line: &str) -> Result<Vec<Mapping>, &'static str> {
    let segments = || line.split(',').filter(|segment| !segment.is_empty());
    let mut mappings = Vec::new();
    (mappings.try_reserve_exact(segments().count())).map_err(|_| "it does not fit in memory")?;
    let mut fields = [0_u32; 5];
    for segment in segments() {
        let (mut digits, mut count) = (segment.as_bytes(), 0);
        while !digits.is_empty() && count < fields.len() {
            let change = number(&mut digits).ok_or("a mapping has a malformed number")?;
            // Some tools write -1 for what they do not know, so the sums wrap.
            fields[count] = fields[count].wrapping_add(change as u32);
            count += 1;
        }
        if !digits.is_empty() || !matches!(count, 1 | 4 | 5) {
            return Err("a mapping does not have 1, 4 or 5 fields");
        }
        let [offset, source, line, column, name] = fields;
        mappings.push(Mapping {
            offset,
            source: if count > 1 { source } else { NO_INDEX },
            line,
            column,
            name: if count > 4 { name } else { NO_INDEX },
        });
    }
    mappings.sort_by_key(|mapping| mapping.offset);
    close_gaps(&mut mappings);
    Ok(mappings)
}

/// Binaryen marks each instruction that it has rewritten as having no source. One that lies amid a
/// line belongs to that line.
fn close_gaps(mappings: &mut Vec<Mapping>) {
    let mut kept = 0;
    // The last one that has a source, and how many were kept up to it.
    let mut last: Option<(Mapping, usize)> = None;
    for position in 0..mappings.len() {
        let mapping = mappings[position];
        if mapping.source != NO_INDEX {
            let is_same =
                |(it, _): &(Mapping, usize)| (it.source, it.line) == (mapping.source, mapping.line);
            kept = last.filter(is_same).map_or(kept, |(_, count)| count);
            last = Some((mapping, kept + 1));
        }
        mappings[kept] = mapping;
        kept += 1;
    }
    mappings.truncate(kept);
}

/// Five bits to a Base64 digit, the lowest first. The lowest of all is the sign.
fn number(digits: &mut &[u8]) -> Option<i64> {
    const CONTINUES: u8 = 32;
    let mut value = 0;
    for position in 0..MAX_DIGITS {
        let digit = match *digits.split_off_first()? {
            letter @ b'A'..=b'Z' => letter - b'A',
            letter @ b'a'..=b'z' => letter - b'a' + 26,
            figure @ b'0'..=b'9' => figure - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            _ => return None,
        };
        value |= i64::from(digit & !CONTINUES) << (5 * position);
        if digit & CONTINUES == 0 {
            return Some(if value & 1 == 0 {
                value >> 1
            } else {
                -(value >> 1)
            });
        }
    }
    None
}
