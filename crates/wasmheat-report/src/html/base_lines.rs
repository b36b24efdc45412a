//! For a diff, which row of a function's source each location of the base belongs to.

use std::collections::HashMap;

use wasmheat_profile::{LocationId, Profile};

use super::stacks::Stacks;
use crate::line_match::LineMatcher;
use crate::listing::{Line, Listing, Part, Row};

/// A file's own name, and a line of the new source. `None` for a line that is gone.
type Place<'a> = Option<(&'a str, u32)>;

/// By the position of a function on the page.
pub(super) struct BaseLines<'a> {
    sites: HashMap<usize, Vec<(Place<'a>, LocationId, Part)>>,
}

impl<'a> BaseLines<'a> {
    pub fn new(
        [base, new]: [&'a Profile; 2],
        sample_types: [usize; 2],
        stacks: &Stacks<'a>,
    ) -> Self {
        let matcher = LineMatcher::new([base, new], Some(sample_types));
        let mut sites: HashMap<_, Vec<_>> = HashMap::new();
        for (id, location) in base.locations() {
            let mut inner = Vec::new();
            for frame in Vec::from_iter(base.frames(location)).into_iter().rev() {
                let Some(function) = stacks.position_of(frame.key) else {
                    continue;
                };
                let place = matcher
                    .new_line(&frame)
                    .map(|line| (matcher.scope(&frame).2, line));
                let parts = match inner.contains(&function) {
                    true => &[Part::Outer][..],
                    false => &[Part::Leaf, Part::Callees],
                };
                let parts = parts.iter().map(|part| (place, id, *part));
                sites.entry(function).or_default().extend(parts);
                inner.push(function);
            }
        }
        Self { sites }
    }

    /// Gives the rows of a listing's source their parts of the base.
    pub fn add_to(&self, function: usize, listing: &mut Listing<'_>) {
        let (files, rows) = (&listing.files, &mut listing.source.rows);
        let positions = rows.iter().enumerate().filter_map(|(position, row)| {
            let Row::Line(line) = row else { return None };
            let (file, line) = line.place?;
            Some(((files[file].rsplit(['/', '\\']).next()?, line), position))
        });
        let positions: HashMap<_, _> = positions.collect();
        let without_line = rows
            .iter()
            .rposition(|it| matches!(it, Row::Line(it) if it.place.is_none()));
        let mut gone = Line {
            text: "[lines that are gone]".to_owned(),
            ..Line::default()
        };
        for (place, id, part) in self.sites.get(&function).into_iter().flatten() {
            let position = match place {
                Some((_, 0)) => without_line,
                place => place.and_then(|place| positions.get(&place).copied()),
            };
            match position.map(|position| &mut rows[position]) {
                Some(Row::Line(line)) => line.base_parts.push((*id, *part)),
                _ => gone.base_parts.push((*id, *part)),
            }
        }
        if !gone.base_parts.is_empty() && !rows.is_empty() {
            rows.push(Row::Line(gone));
        }
    }
}
