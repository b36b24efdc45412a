//! Listings for a terminal.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use indexmap::IndexSet;
use unicode_width::UnicodeWidthStr;
use wasmheat_profile::printable;

use super::bodies::BodyKey;
use super::pane::{Line, Pane, Row};
use super::{Language, Listing, Listings};
use crate::my_code::{Corrections, MyCode};
use crate::names::{short_name, shortened};
use crate::table::cut;
use crate::tally::{Cost, tally};
use crate::top::heading;
use crate::units::{format_share, format_value};

/// A listing of up to this many rows is shown whole.
const SHORT_ROWS: usize = 60;
const CONTEXT_ROWS: usize = 3;
/// Where lines have no limit, a name is shortened to this all the same.
const MAX_NAME_WIDTH: usize = 120;
const MIN_TEXT_WIDTH: usize = 10;
const LARGE_BODY_BYTES: usize = 200_000;

const BOLD: &str = "1";
const DIM: &str = "2";
const HOT: &str = "1;31";
const WARM: &str = "33";

/// What to list, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Style {
    /// The position of the sample type.
    pub sample_type: usize,
    /// In per cent. It picks the functions by their share of the profile, and then the rows of a
    /// long listing by their share of the function.
    pub threshold: f64,
    /// If empty: Pulley's bytecode if it was recorded, or else the first that is at hand.
    pub languages: Vec<Language>,
    /// Lines are cut to this.
    pub width: Option<usize>,
    /// Whether to use a terminal's colours.
    pub has_color: bool,
    /// Whether long names are left as they are.
    pub has_full_names: bool,
    /// What the user says of their code, whose functions come first.
    pub corrections: Corrections,
}

impl Style {
    /// A threshold of 0.5%, for plain text of any width.
    pub fn new(sample_type: usize) -> Self {
        Self {
            sample_type,
            threshold: 0.5,
            languages: Vec::new(),
            width: None,
            has_color: false,
            has_full_names: false,
            corrections: Corrections::default(),
        }
    }

    fn cost(&self, costs: &[Cost]) -> Cost {
        costs.get(self.sample_type).copied().unwrap_or_default()
    }

    fn reaches(&self, part: i64, whole: i64) -> bool {
        part != 0 && 100.0 * (part as f64).abs() >= self.threshold * (whole as f64).abs()
    }
}

/// Listings as text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Annotated {
    /// The listings.
    pub text: String,
    /// What is missing from them, or must be known to read them.
    pub warnings: Vec<String>,
}

impl Listings<'_> {
    /// Lists the functions called `name` or, if there are none, those with that text in their name.
    /// Without a name, it lists all whose own cost reaches the threshold. The user's functions come
    /// first, and their cost then includes that of the other people's code that they call. For
    /// coverage, it lists all of the user's.
    ///
    /// `None` if no function has such a name.
    pub fn annotate(&mut self, name: Option<&str>, style: &Style) -> Option<Annotated> {
        let whole = self.profile.total(style.sample_type);
        let mut functions = Vec::from_iter(
            (self.functions().enumerate())
                .map(|(at, (key, costs))| (at, key.name, style.cost(costs))),
        );
        let mine = self.charged_to_mine(style);
        let charged = |position: &usize| mine.get(position).copied().unwrap_or(0);
        let shows_runs = self.shows_runs(style.sample_type);
        let is_exact = functions.iter().any(|(_, other, _)| Some(*other) == name);
        let is_whole = name.is_some_and(|name| functions.iter().any(|it| it.1.contains(name)));
        functions.retain(|(position, other, cost)| match name {
            Some(name) if is_exact => *other == name,
            Some(name) if is_whole => other.contains(name),
            Some(name) => short_name(other).contains(name),
            None if shows_runs && !mine.is_empty() => mine.contains_key(position),
            None => style.reaches(cost.own, whole) || style.reaches(charged(position), whole),
        });
        if functions.is_empty() && name.is_some() {
            return None;
        }
        functions.sort_by_key(|(position, name, cost)| {
            (
                Reverse([charged(position), cost.own, cost.total].map(i64::unsigned_abs)),
                *name,
            )
        });
        let is_pulley = (self.profile.codes()).any(|(_, code)| code.instruction_set.is_pulley());
        let languages = match style.languages.as_slice() {
            [] if is_pulley => &[Language::Machine],
            languages => languages,
        };
        let mut positions = Vec::from_iter(functions.iter().map(|(position, ..)| *position));
        positions.retain(|position| self.needs_instructions(*position, languages));
        let loaded = self.load(
            &positions,
            usize::MAX,
            languages.contains(&Language::Machine),
        );

        let mut printer = Printer {
            style,
            whole,
            shows_runs,
            function: Cost::default(),
            text: String::new(),
            warnings: self.warnings().into_iter().collect(),
        };
        printer.line("", heading(self.profile, style.sample_type).trim_end());
        let unit = &self.profile.sample_types()[style.sample_type].unit;
        let amount = |value| {
            format!(
                "{} ({})",
                format_value(value, unit),
                format_share(value, whole)
            )
        };
        let (is_unasked, mut unread) = (name.is_none(), 0);
        for &(position, name, cost) in &functions {
            printer.function = cost;
            printer.line("", "");
            let (name, room) = (printable(name), style.width.unwrap_or(MAX_NAME_WIDTH));
            printer.line(
                BOLD,
                &if style.has_full_names {
                    name
                } else {
                    shortened(&name, room).into_owned().into()
                },
            );
            let costs = format!("self {}, total {}", amount(cost.own), amount(cost.total));
            match (shows_runs, cost.own) {
                (false, _) => printer.line("", &costs),
                (true, 0) => printer.line("", "never ran"),
                (true, _) => {}
            }
            let mut listing = self.listing(position, loaded.contains(&position));
            // The source of libraries is rarely at hand, and each file would get a warning.
            if is_unasked
                && !mine.is_empty()
                && !mine.contains_key(&position)
                && !listing.has_source()
            {
                unread += usize::from(!listing.source.remarks.is_empty());
                listing.source.remarks.clear();
            }
            printer.listing(listing, languages);
        }
        if unread > 0 {
            printer.warnings.insert(format!(
                "the source of {unread} of the libraries' functions could not be read; to see why, give \
                 `annotate` the name of one"
            ));
        }
        if functions.is_empty() {
            printer.line("", &format!("No function reaches {}%.", style.threshold));
        }
        Some(Annotated {
            text: printer.text,
            warnings: printer.warnings.into_iter().collect(),
        })
    }

    /// For source alone, the instructions only tell where a function starts and ends. That is not
    /// worth the seconds that a very large body takes to print.
    fn needs_instructions(&mut self, function: usize, languages: &[Language]) -> bool {
        let is_large = |key: &BodyKey| self.bodies.size_of(*key) > LARGE_BODY_BYTES;
        languages.iter().any(|it| *it != Language::Source)
            || !self.bodies_of(function).keys().any(is_large)
            || !self.listing(function, false).has_source()
    }

    /// By position, the cost of each of the user's functions with the other people's code under it.
    fn charged_to_mine(&self, style: &Style) -> HashMap<usize, i64> {
        let my_code = MyCode::new(self.profile, &style.corrections);
        let charged = self.profile.with_frames("", |frame| my_code.has(&frame));
        let costs = tally(&charged, style.sample_type, |frame| frame.key).into_iter();
        (costs.filter_map(|(key, cost)| Some((self.index.position_of(key)?, cost.own)))).collect()
    }
}

struct Printer<'a> {
    style: &'a Style,
    whole: i64,
    /// Whether rows give how often they ran, in place of their shares.
    shows_runs: bool,
    /// The cost of the function that is being listed.
    function: Cost,
    text: String,
    warnings: IndexSet<String>,
}

impl Printer<'_> {
    fn listing(&mut self, listing: Listing<'_>, languages: &[Language]) {
        let panes = [&listing.source, &listing.wasm, &listing.machine];
        let best = match panes.map(|pane| !pane.rows.is_empty()) {
            [_, true, _] if !listing.has_source() => Language::Wasm,
            [false, false, true] => Language::Machine,
            _ => Language::Source,
        };
        if languages.is_empty() && best != Language::Source {
            self.warnings.extend(listing.source.remarks.iter().cloned());
        }
        let captions: HashMap<_, _> = (listing.source.lines())
            .filter_map(|line| Some((line.place?, line.text.trim().to_owned())))
            .collect();
        let caption = |place: (usize, u32)| {
            let file = listing.files[place.0]
                .rsplit(['/', '\\'])
                .next()
                .unwrap_or_default();
            let text = captions.get(&place).map_or("", String::as_str);
            format!("{}:{}  {text}", printable(file), place.1)
        };
        let mut panes = [
            (Language::Source, listing.source),
            (Language::Wasm, listing.wasm),
            (Language::Machine, listing.machine),
        ];
        for (language, pane) in &mut panes {
            if languages.contains(language) || languages.is_empty() && *language == best {
                self.pane(pane, (*language != Language::Source).then_some(&caption));
            }
        }
    }

    fn pane(&mut self, pane: &mut Pane, caption: Option<&impl Fn((usize, u32)) -> String>) {
        if pane.rows.is_empty() {
            for remark in &pane.remarks {
                self.line(DIM, &format!("no {}: {}", pane.title, printable(remark)));
            }
            return;
        }
        self.warnings.extend(pane.remarks.iter().cloned());
        let (style, function) = (self.style, self.function);
        if pane.rows.len() > SHORT_ROWS && style.threshold > 0.0 {
            let is_hot = |line: &Line| {
                let cost = style.cost(&line.costs);
                match self.shows_runs {
                    true => self.never_ran(line),
                    false => {
                        style.reaches(cost.own, function.own)
                            || style.reaches(cost.total, function.total)
                    }
                }
            };
            pane.shorten(is_hot, CONTEXT_ROWS);
        }
        let label = if caption.is_some() { "offset" } else { "line" };
        let width = pane
            .lines()
            .map(|line| line.label.len())
            .fold(label.len(), usize::max);
        let columns = if self.shows_runs {
            "runs"
        } else {
            "self   total"
        };
        self.row(
            DIM,
            &format!("{columns:>15}  {label:>width$}  "),
            DIM,
            &pane.title,
        );
        let blank = " ".repeat(19 + width);
        let mut last_place = None;
        for row in &pane.rows {
            match row {
                Row::Heading(text) => self.row("", &blank, BOLD, text),
                Row::Gap(count, costs) => {
                    // The runs of several lines make no sum.
                    let costs = if self.shows_runs { &[] } else { &costs[..] };
                    let numbers = format!("{}  {:>width$}  ", self.shares(costs), "⋮");
                    self.row(DIM, &numbers, DIM, &format!("{count} more"));
                }
                Row::Line(line) => {
                    let place = line
                        .place
                        .filter(|place| last_place.replace(*place) != Some(*place));
                    if let Some((caption, place)) = caption.zip(place) {
                        self.row("", &blank, DIM, &format!("; {}", caption(place)));
                    }
                    self.costed(line, width);
                }
            }
        }
    }

    fn costed(&mut self, line: &Line, width: usize) {
        let total = self.style.cost(&line.costs).total;
        let color = match (total as f64 / self.function.total as f64).abs() {
            _ if self.never_ran(line) => HOT,
            _ if self.shows_runs => "",
            0.1.. => HOT,
            0.02.. => WARM,
            _ => "",
        };
        let numbers = format!("{}  {:>width$}  ", self.shares(&line.costs), line.label);
        self.row(color, &numbers, color, &line.text);
    }

    /// A line with no code has no costs at all.
    fn never_ran(&self, line: &Line) -> bool {
        self.shows_runs && !line.costs.is_empty() && self.style.cost(&line.costs).own == 0
    }

    fn shares(&self, costs: &[Cost]) -> String {
        let cost = self.style.cost(costs);
        if self.shows_runs && !costs.is_empty() {
            return format!("{:>15}", format_value(cost.own, "count"));
        }
        let [own, total] = [cost.own, cost.total].map(|value| match (value, self.whole) {
            (0, _) | (_, 0) => String::new(),
            _ => format!("{:.2}%", 100.0 * value as f64 / self.whole as f64),
        });
        format!("{own:>7} {total:>7}")
    }

    fn line(&mut self, color: &str, text: &str) {
        self.row("", "", color, text);
    }

    fn row(&mut self, numbers_color: &str, numbers: &str, color: &str, text: &str) {
        let room =
            (self.style.width).map(|all| all.saturating_sub(numbers.width()).max(MIN_TEXT_WIDTH));
        let text = room.map_or_else(|| text.to_owned(), |room| cut(text, room, room - 1));
        let numbers = if text.is_empty() {
            numbers.trim_end()
        } else {
            numbers
        };
        for (color, part) in [(numbers_color, numbers), (color, text.trim_end())] {
            let _ = match self.style.has_color && !color.is_empty() && !part.is_empty() {
                true => write!(self.text, "\x1b[{color}m{part}\x1b[0m"),
                false => write!(self.text, "{part}"),
            };
        }
        self.text.push('\n');
    }
}
