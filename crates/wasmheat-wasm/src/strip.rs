//! Making a stripped module again from its unstripped build.

use std::ops::Range;

use crate::binary::{Binary, build_id};
use crate::module::CoreModule;

const HEADER_BYTES: usize = 8;
/// Every choice among the kinds of custom section is looked at, so they must be few.
const MAX_KINDS: usize = 12;
const MAX_SECTIONS: usize = 100;
/// Of the choices that have the right length, only so many are hashed.
const MAX_TRIES: usize = 8;

/// A whole section. A custom one has a bit that stands for its kind.
type Removable = (Range<usize>, u32);

impl Binary {
    /// The module with this length and [id](Self::build_id), if leaving out custom sections of this
    /// core module gives it. A profile can then be named without the stripped file that it is of.
    pub fn stripped_to(&self, length: usize, id: &str) -> Option<Self> {
        if self.build_id() == id {
            return Some(self.clone());
        }
        let (sections, kinds) = sections(self.modules().first().filter(|_| !self.is_component())?)?;
        let kept = |dropped: u32| {
            let kept = sections.iter().filter(move |(_, kind)| kind & dropped == 0);
            std::iter::once(0..HEADER_BYTES).chain(kept.map(|(range, _)| range.clone()))
        };
        let has_length = |dropped: &u32| kept(*dropped).map(|it| it.len()).sum::<usize>() == length;
        let choices = (0..1 << kinds).filter(has_length).take(MAX_TRIES);
        let mut modules =
            choices.map(|it| Vec::from_iter(kept(it).map(|at| &self.bytes()[at])).concat());
        Self::parse(modules.find(|bytes| build_id(bytes) == id)?).ok()
    }
}

/// With the number of kinds. All of DWARF is one.
fn sections(module: &CoreModule) -> Option<(Vec<Removable>, usize)> {
    let (mut sections, mut kinds, mut start) = (Vec::new(), Vec::new(), HEADER_BYTES);
    for section in &module.sections {
        let mut kind = 0;
        if let Some(name) = section.name.as_deref() {
            let name = if name.starts_with(".debug_") {
                ".debug_"
            } else {
                name
            };
            let known = kinds.iter().position(|known| *known == name);
            kind = 1 << known.unwrap_or(kinds.len());
            kinds.extend(known.is_none().then_some(name));
        }
        sections.push((start..section.content.end, kind));
        start = section.content.end;
        if kinds.len() > MAX_KINDS || sections.len() > MAX_SECTIONS {
            return None;
        }
    }
    Some((sections, kinds.len()))
}
