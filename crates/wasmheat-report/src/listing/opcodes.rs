//! Costs by the kind of instruction.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::instruction::{Flow, Instruction};
use super::{Language, Listings, Style};
use crate::top::heading;
use crate::units::{format_share, format_value};

/// The own cost of each opcode, or of each pair of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Opcodes {
    /// The costliest first. A pair is written `first + second`.
    pub rows: Vec<(String, i64)>,
    /// The cost that lies at no instruction, such as that of the host.
    pub elsewhere: i64,
    heading: String,
    column: String,
    unit: String,
    whole: i64,
}

impl Listings<'_> {
    /// Totals by opcode: of recorded machine code if the profile has any, unless the style asks
    /// for wasm. An error says why they cannot be known.
    pub fn opcodes(&mut self, style: &Style) -> Result<Opcodes, String> {
        self.count(style, "opcode", |instructions, own, add| {
            (instructions.iter()).for_each(|each| add(each.opcode().to_owned(), own(each)));
        })
    }

    /// Totals by two instructions that always run one after the other, and so could be fused.
    ///
    /// A pair costs what both do, so pairs overlap.
    pub fn opcode_pairs(&mut self, style: &Style) -> Result<Opcodes, String> {
        self.count(style, "pair", |instructions, own, add| {
            for [first, second] in instructions.array_windows() {
                if first.flow == Flow::Next && second.flow != Flow::Data && !second.is_target {
                    let name = format!("{} + {}", first.opcode(), second.opcode());
                    add(name, own(first).saturating_add(own(second)));
                }
            }
        })
    }

    fn count(
        &mut self,
        style: &Style,
        what: &str,
        visit: impl Fn(&[Instruction], &dyn Fn(&Instruction) -> i64, &mut dyn FnMut(String, i64)),
    ) -> Result<Opcodes, String> {
        let has_code = !self.index.machine.is_empty();
        let is_machine = match style.languages.as_slice() {
            _ if self.is_exact() => Err("probes count for stretches of instructions, and not for \
                each; record with --event cpu for totals by opcode"),
            [] => Ok(has_code),
            [Language::Wasm] => Ok(false),
            [Language::Machine] if has_code => Ok(true),
            [Language::Machine] => Err("the profile holds no samples of machine code"),
            _ => Err("totals by opcode are of either wasm or machine code"),
        }?;
        let locations = (self.profile.samples())
            .filter(|sample| sample.values[style.sample_type] != 0)
            .map(|sample| {
                self.profile
                    .location(self.profile.stack(sample.stack).location)
            });
        let keys = locations.filter_map(|at| self.bodies.key_of(at)).collect();
        self.bodies.load(&keys, &self.index, false);

        let whole = self.profile.total(style.sample_type);
        let own = |each: &Instruction| each.costs.get(style.sample_type).map_or(0, |at| at.own);
        let mut sums: HashMap<String, i64> = HashMap::new();
        let (mut elsewhere, mut language) = (whole, None);
        for body in keys.iter().map(|key| self.bodies.get(*key)) {
            let (problem, listings) = match is_machine {
                true => {
                    let machine = body.machine.iter();
                    let named =
                        machine.map(|at| (at.instruction_set.to_string(), &at.instructions));
                    (&body.machine_problem, named.collect())
                }
                false => (&body.wasm_problem, vec![("wasm".to_owned(), &body.wasm)]),
            };
            problem.clone().map_or(Ok(()), Err)?;
            for (name, instructions) in listings.into_iter().filter(|(_, at)| !at.is_empty()) {
                language = Some(name);
                elsewhere = instructions
                    .iter()
                    .map(own)
                    .fold(elsewhere, i64::saturating_sub);
                visit(instructions, &own, &mut |name, value| {
                    let sum = sums.entry(name).or_default();
                    *sum = sum.saturating_add(value);
                });
            }
        }
        let language = language.ok_or_else(|| {
            let problem = self.warnings().into_iter().next();
            problem.unwrap_or_else(|| "the profile does not say which instructions ran".to_owned())
        })?;
        let mut rows = Vec::from_iter(sums.into_iter().filter(|(_, sum)| *sum != 0));
        rows.sort_by_cached_key(|(name, sum)| (Reverse(sum.unsigned_abs()), name.clone()));
        Ok(Opcodes {
            rows,
            elsewhere,
            heading: heading(self.profile, style.sample_type),
            column: format!("{what} ({language})"),
            unit: self.profile.sample_types()[style.sample_type].unit.clone(),
            whole,
        })
    }
}

impl Opcodes {
    /// A heading and the rows of at least `threshold` per cent.
    pub fn render(&self, threshold: f64) -> String {
        let reaches =
            |value: i64| 100.0 * (value as f64).abs() >= threshold * (self.whole as f64).abs();
        let shown = self
            .rows
            .iter()
            .take_while(|(_, value)| reaches(*value))
            .count();
        let values = (self.rows[..shown]
            .iter()
            .map(|(name, value)| (name.as_str(), *value)))
        .chain((self.elsewhere != 0).then_some(("[at no instruction]", self.elsewhere)));
        let mut rows = vec![("self".to_owned(), "%".to_owned(), self.column.as_str())];
        rows.extend(values.map(|(name, value)| {
            (
                format_value(value, &self.unit),
                format_share(value, self.whole),
                name,
            )
        }));
        let width = rows.iter().map(|row| row.0.width()).max().unwrap_or(0);
        let mut text = self.heading.clone();
        for (value, share, name) in rows {
            let _ = writeln!(text, "{value:>width$}  {share:>6}  {name}");
        }
        if shown < self.rows.len() {
            let _ = writeln!(
                text,
                "… and {} more, each below {threshold}%",
                self.rows.len() - shown
            );
        }
        text
    }
}
