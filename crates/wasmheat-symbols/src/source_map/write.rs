//! The same source map, for code that has been changed.

use std::collections::BTreeMap;

use wasmheat_wasm::{CoreModule, FileOffset};

use super::{Mapping, NO_INDEX, SourceMap};
use crate::origin::Origins;
use crate::text;

const UNMAPPED: Mapping = Mapping {
    offset: 0,
    source: NO_INDEX,
    line: 0,
    column: 0,
    name: NO_INDEX,
};

impl SourceMap {
    /// The text of the map of `new`, whose functions in `origins` have new bodies.
    pub fn carry_over(
        &self,
        old: &CoreModule,
        new: &CoreModule,
        origins: &BTreeMap<u32, &Origins>,
    ) -> String {
        let source_of = |at: FileOffset| {
            let ((_, body), start) = (old.function_at(at)?, old.range.start);
            self.mapping(at.index() - start, &(body.start - start..body.end - start))
                .copied()
        };
        let mut mappings = Vec::new();
        let bodies = (old.imports.len() as u32..).zip(old.bodies.iter().zip(&new.bodies));
        for (function, (old_body, new_body)) in bodies {
            let moves: Vec<_> = match origins.get(&function) {
                Some(origins) => {
                    (origins.instructions.iter().map(|(at, it)| (*at, it.offset))).collect()
                }
                None => (self.row_starts(old, old_body).into_iter())
                    .map(|at| (at.0 - old_body.start as u32, at))
                    .collect(),
            };
            let mut last = UNMAPPED;
            for (offset, origin) in moves {
                let mapping = source_of(origin).map_or(UNMAPPED, |it| Mapping { offset: 0, ..it });
                if std::mem::replace(&mut last, mapping) != mapping {
                    let offset = (new_body.start - new.range.start) as u32 + offset;
                    mappings.push(Mapping { offset, ..mapping });
                }
            }
        }
        let content =
            |name: &Option<Box<str>>| self.content(&self.rooted(text::cut(name.as_deref()?)));
        let mut json = serde_json::json!({
            "version": 3,
            "sources": self.sources,
            "names": self.names,
            "mappings": encode(&mappings),
        });
        if !self.root.is_empty() {
            json["sourceRoot"] = self.root.as_str().into();
        }
        if !self.contents.is_empty() {
            json["sourcesContent"] =
                serde_json::json!(Vec::from_iter(self.sources.iter().map(content)));
        }
        json.to_string()
    }
}

fn encode(mappings: &[Mapping]) -> String {
    let (mut text, mut last) = (String::new(), [0; 5]);
    for &Mapping {
        offset,
        source,
        line,
        column,
        name,
    } in mappings
    {
        let count = match (source, name) {
            (NO_INDEX, _) => 1,
            (_, NO_INDEX) => 4,
            _ => 5,
        };
        text.extend((!text.is_empty()).then_some(','));
        for (field, last) in [offset, source, line, column, name]
            .into_iter()
            .zip(&mut last)
            .take(count)
        {
            push_number(
                &mut text,
                field.wrapping_sub(std::mem::replace(last, field)) as i32,
            );
        }
    }
    text
}

/// The opposite of [`super::number`].
fn push_number(text: &mut String, number: i32) {
    let digits = base64::alphabet::STANDARD.as_str().as_bytes();
    let mut rest = u64::from(number.unsigned_abs()) << 1 | u64::from(number < 0);
    loop {
        let (digit, continues) = (rest as usize & 31, rest > 31);
        text.push(digits[digit | usize::from(continues) << 5].into());
        rest >>= 5;
        if !continues {
            return;
        }
    }
}
