//! The call tree, as text.

use std::cmp::Reverse;
use std::fmt::Write;

use serde_json::json;
use unicode_width::UnicodeWidthStr;
use wasmheat_profile::internal::{CallTree, FunctionKey, Namesakes, Step};
use wasmheat_profile::{FrameKind, Profile, printable};

use crate::json;
use crate::names::shortened;
use crate::table::{MAX_NAME_WIDTH, cut};
use crate::top::heading;
use crate::units::{format_share, format_value};

/// Deeper rows give their depth as a number, and leave room for the name.
const MAX_INDENT: usize = 24;
const MIN_NAME_WIDTH: usize = 16;

/// Who calls whom, from the roots down, with the costliest callee first.
#[derive(Clone, Debug)]
pub struct Tree<'a> {
    /// Whether [`render`](Self::render) leaves long names as they are.
    pub has_full_names: bool,
    profile: &'a Profile,
    sample_type: usize,
    calls: CallTree<(FunctionKey<'a>, FrameKind)>,
    namesakes: Namesakes<'a>,
    totals: Vec<i64>,
    /// Like the totals, but negative values do not cancel others.
    sizes: Vec<i64>,
}

struct Branch<'a> {
    depth: usize,
    name: &'a str,
    /// Empty unless functions of other files have the name too.
    file: &'a str,
    kind: FrameKind,
    own: i64,
    total: i64,
}

impl<'a> Tree<'a> {
    /// The tree of the sample type at this position.
    pub fn new(profile: &'a Profile, sample_type: usize) -> Self {
        let calls = CallTree::new(profile, |frame| (frame.key, frame.kind));
        Self {
            has_full_names: false,
            profile,
            sample_type,
            namesakes: Namesakes::new(&[profile]),
            totals: calls.sums(|own| own[sample_type]),
            sizes: calls.sums(|own| own[sample_type].saturating_abs()),
            calls,
        }
    }

    /// A heading and the `limit` costliest calls. Lines are cut to `width`, if there is one.
    pub fn render(&self, limit: usize, width: Option<usize>) -> String {
        let unit = &self.profile.sample_types()[self.sample_type].unit;
        let whole = self.profile.total(self.sample_type);
        let mut text = heading(self.profile, self.sample_type);
        let (branches, omitted) = self.branches(limit);
        if branches.is_empty() {
            return text;
        }
        let mut rows = vec![["total", "%", "self", "%"].map(str::to_owned)];
        rows.extend(branches.iter().map(|branch| {
            let [total, own] = [branch.total, branch.own];
            let [total_share, own_share] = [total, own].map(|value| format_share(value, whole));
            [
                format_value(total, unit),
                total_share,
                format_value(own, unit),
                own_share,
            ]
        }));
        let widths =
            [0, 1, 2, 3].map(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
        let used = widths.iter().sum::<usize>() + 2 * widths.len();
        let room = width.map(|width| width.saturating_sub(used).max(MIN_NAME_WIDTH));
        let labels = branches
            .iter()
            .map(|branch| branch.label(room, self.has_full_names));
        for (row, label) in rows
            .iter()
            .zip(std::iter::once("function".to_owned()).chain(labels))
        {
            for (cell, width) in row.iter().zip(widths) {
                let _ = write!(text, "{cell:>width$}  ");
            }
            let _ = writeln!(text, "{label}");
        }
        if omitted > 0 {
            let _ = writeln!(text, "… and {omitted} smaller calls");
        }
        text
    }

    /// The same rows as one line of JSON. Each has its depth, and follows its caller.
    pub fn json(&self, limit: usize) -> String {
        let (branches, omitted) = self.branches(limit);
        let rows = branches.iter().map(|branch| {
            json!({
                "depth": branch.depth,
                "function": branch.name,
                "kind": branch.kind.name(),
                "self": branch.own,
                "total": branch.total,
            })
        });
        json::table(self.profile, self.sample_type, rows.collect(), omitted)
    }

    /// Also returns how many were left out.
    fn branches(&self, limit: usize) -> (Vec<Branch<'a>>, usize) {
        // A caller is no smaller than its callees and has a lower number, so it ranks before them.
        let rank = |node: usize| (Reverse(self.sizes[node]), node);
        let nodes = (0..self.sizes.len()).filter(|node| self.sizes[*node] != 0);
        let mut ranks = Vec::from_iter(nodes.map(rank));
        let first_omitted = match limit < ranks.len() {
            true => *ranks.select_nth_unstable(limit).1,
            false => (Reverse(0), 0),
        };
        let mut branches = Vec::new();
        let mut depth = 0;
        for step in (self.calls).walk(|node| Some(rank(node)).filter(|at| *at < first_omitted)) {
            let Step::Enter(node) = step else {
                depth -= 1;
                continue;
            };
            let (function, kind) = self.calls.keys()[self.calls.key_of(node)];
            branches.push(Branch {
                depth,
                name: function.name,
                file: self.namesakes.file(function),
                kind,
                own: self.calls.own(node)[self.sample_type],
                total: self.totals[node],
            });
            depth += 1;
        }
        (branches, ranks.len().saturating_sub(limit))
    }
}

impl Branch<'_> {
    fn label(&self, room: Option<usize>, is_full: bool) -> String {
        let most = room.map_or(MAX_INDENT, |room| (room / 4).min(MAX_INDENT));
        let mut indent = "  ".repeat(self.depth.min(most));
        if self.depth > most {
            let _ = write!(indent, "[{}] ", self.depth);
        }
        let is_plain = matches!(
            self.kind,
            FrameKind::Guest | FrameKind::Marker | FrameKind::Engine
        );
        let remarks = [self.file, if is_plain { "" } else { self.kind.name() }];
        let remarks = remarks.into_iter().filter(|remark| !remark.is_empty());
        let remarks = String::from_iter(remarks.map(|it| format!(" ({})", printable(it))));
        let (name, room) = (
            printable(self.name),
            room.map(|it| it.saturating_sub(indent.len()).max(2)),
        );
        if is_full {
            return format!("{indent}{name}{remarks}");
        }
        let limit = room.map_or(MAX_NAME_WIDTH, |room| room.saturating_sub(remarks.width()));
        let label = format!("{}{remarks}", shortened(&name, limit));
        indent + &room.map_or_else(|| label.clone(), |room| cut(&label, room, room / 2))
    }
}
