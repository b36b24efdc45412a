//! Choosing the calls to inline: those that save the most for their size, until the budget is spent.
//!
//! The choice is made on counts and sizes alone. A call in an inlined body is a candidate of its
//! own, with its share of that call's count. Then each changed function is built once.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use rayon::prelude::*;

use super::program::Program;
use super::template::{Constants, Template};
use super::{Action, Objective, Reason};
use crate::pgo::graph::{Callee, Graph, MAX_BLOCKS, MAX_LOCALS, Value};

/// How many copies of a recursive function may hold each other.
const MAX_COPIES: usize = 2;
/// Engines take more than linear time over a function.
const MAX_CALLER_GROWTH: f64 = 60_000.0;
/// A call that was chosen stays inlined until it is this many times too cold.
const KEEP_MARGIN: f64 = 4.0;
const BUDGET_SHARE: f64 = 0.97;

/// A call in a function, or in a body that was inlined there.
struct Site {
    root: u32,
    /// The position among the inlined calls of the one whose body holds it.
    parent: Option<usize>,
    mark: u32,
    offset: usize,
    callee: u32,
    /// As if `root` were inlined nowhere.
    count: f64,
    /// The locals that cutting it out takes.
    values: usize,
    template: Arc<Template>,
    /// What inlining saves on each call, against the other sites.
    gain: f64,
}

struct Candidate {
    worth: f64,
    /// Breaks ties, so that the result is the same every time.
    number: usize,
    site: Site,
}

#[derive(Default)]
struct Root {
    /// The share of its calls that have been inlined away.
    lost: f64,
    bytes: f64,
    locals: usize,
    blocks: usize,
}

struct Planner<'p, 'i, 'a> {
    program: &'p mut Program<'i, 'a>,
    /// The calls of each function from those that have a graph.
    calls: BTreeMap<u32, f64>,
    templates: BTreeMap<(u32, Constants), Result<Arc<Template>, Reason>>,
    roots: BTreeMap<u32, Root>,
    queue: BinaryHeap<Candidate>,
    offered: usize,
    inlined: Vec<Site>,
}

/// The inlined calls, by the root and the parent that hold them, and by mark.
type Plan<'a> = BTreeMap<(u32, Option<usize>), BTreeMap<u32, (usize, &'a Site)>>;

impl Program<'_, '_> {
    pub(super) fn inline(&mut self) {
        let graphs = self.hottest_first();
        let mut planner = Planner {
            program: self,
            calls: BTreeMap::new(),
            templates: BTreeMap::new(),
            roots: BTreeMap::new(),
            queue: BinaryHeap::new(),
            offered: 0,
            inlined: Vec::new(),
        };
        for call in graphs.iter().flat_map(|(_, graph)| graph.calls()) {
            if let Callee::Direct(callee) = call.callee {
                *planner.calls.entry(callee).or_default() += call.count;
            }
        }
        for (index, graph) in &graphs {
            planner.offer_calls(*index, None, graph, 1.0);
        }
        while let Some(candidate) = planner.queue.pop() {
            planner.consider(candidate);
        }
        let Planner { roots, inlined, .. } = planner;

        let mut plan = Plan::new();
        let mut is_kept = Vec::new();
        for (position, site) in inlined.iter().enumerate() {
            // A function may since have been inlined wherever it is hot.
            let count = site.count * (1.0 - roots[&site.root].lost);
            let is_held = site.parent.is_none_or(|parent| is_kept[parent]);
            is_kept.push(is_held && self.input.options.is_hot(count * KEEP_MARGIN));
            if is_kept[position] {
                let siblings = plan.entry((site.root, site.parent)).or_default();
                siblings.insert(site.mark, (position, site));
                *self.inlined_runs.entry(site.root).or_default() += site.count;
                self.note(
                    site.root,
                    site.offset,
                    count,
                    Some(site.callee),
                    site.template.action,
                );
            } else {
                self.budget.refund(site.template.bytes);
            }
        }
        self.lost = roots
            .iter()
            .map(|(&index, root)| (index, root.lost))
            .collect();
        let options = self.input.options;
        let built = graphs.into_par_iter().filter_map(|(index, graph)| {
            plan.contains_key(&(index, None)).then(|| {
                let mut graph = graph.marked();
                expand(&mut graph, index, None, &plan);
                options.tidy(&mut graph);
                (index, graph)
            })
        });
        for (index, graph) in built.collect::<Vec<_>>() {
            self.replace(index, graph);
        }
    }
}

impl Planner<'_, '_, '_> {
    /// `scale` is the share of the graph's counts that falls to this copy of it.
    fn offer_calls(&mut self, root: u32, parent: Option<usize>, graph: &Graph, scale: f64) {
        for (mark, (call, operands)) in (0..).zip(graph.calls_with_operands()) {
            let (count, offset) = (call.count * scale, call.offset);
            let callee = match call.callee {
                _ if !self.program.input.options.is_hot(count) => continue,
                Callee::Direct(callee) => callee,
                Callee::Reference { .. } if parent.is_none() => {
                    let action = Action::PassedOver(Reason::CallOfReference);
                    self.program.note(root, offset, count, None, action);
                    continue;
                }
                _ => continue,
            };
            let gain = match self.program.input.options.objective {
                Objective::Speed => 1.0,
                Objective::Fuel => fuel_saved(&operands),
            };
            let shape = call.shape.as_ref().ok_or(Reason::TooLarge);
            match shape.and_then(|shape| Ok((shape, self.template(callee, &operands)?))) {
                Ok(_) if gain <= 0.0 => {}
                Ok((shape, template)) => self.offer(Site {
                    values: shape.values(),
                    root,
                    parent,
                    mark,
                    offset,
                    callee,
                    count,
                    template,
                    gain,
                }),
                // The callee's own copy of the call has been reported.
                Err(_) if parent.is_some() => {}
                Err(reason) => {
                    (self.program).note(
                        root,
                        offset,
                        count,
                        Some(callee),
                        Action::PassedOver(reason),
                    );
                }
            }
        }
    }

    fn offer(&mut self, site: Site) {
        self.offered += 1;
        let (worth, number) = (self.worth(&site), self.offered);
        self.queue.push(Candidate {
            worth,
            number,
            site,
        });
    }

    fn count(&self, site: &Site) -> f64 {
        site.count * (1.0 - self.roots.get(&site.root).map_or(0.0, |root| root.lost))
    }

    fn worth(&self, site: &Site) -> f64 {
        self.count(site) * site.gain * site.template.share / site.template.bytes
    }

    fn consider(&mut self, Candidate { worth, site, .. }: Candidate) {
        let count = self.count(&site);
        if !self.program.input.options.is_hot(count) {
            return;
        }
        if self.worth(&site) < worth {
            return self.offer(site);
        }
        if let Err(reason) = self.admit(&site) {
            let action = Action::PassedOver(reason);
            return (self.program).note(site.root, site.offset, count, Some(site.callee), action);
        }
        let (root, template) = (site.root, site.template.clone());
        let scale = (site.count / template.entries).min(1.0);
        let callee = self.roots.entry(site.callee).or_default();
        callee.lost = match site.callee == root {
            true => 1.0 - (1.0 - callee.lost) / (1.0 + scale * template.share),
            false => (callee.lost + count * template.share / template.entries).min(1.0),
        };
        self.inlined.push(site);
        self.offer_calls(root, Some(self.inlined.len() - 1), &template.graph, scale);
    }

    fn admit(&mut self, site: &Site) -> Result<(), Reason> {
        let allocators = &self.program.input.allocators;
        if allocators.contains(&site.root) || allocators.contains(&site.callee) {
            return Err(Reason::Allocator);
        }
        let parent = |site: &&Site| site.parent.map(|parent| &self.inlined[parent]);
        let chain = std::iter::successors(Some(site), parent);
        if chain.clone().count() > self.program.input.options.max_inline_depth {
            return Err(Reason::TooDeep);
        }
        let functions = chain.map(|site| site.callee).chain([site.root]);
        let copies = functions.filter(|&function| function == site.callee);
        if copies.count() > MAX_COPIES {
            return Err(Reason::Recursive);
        }
        let (root, callee) = (self.roots.entry(site.root).or_default(), &site.template);
        let grown = Root {
            lost: root.lost,
            bytes: root.bytes + callee.bytes,
            locals: root.locals + callee.graph.locals.len() + site.values,
            blocks: root.blocks + callee.graph.blocks.len() + 1,
        };
        if grown.bytes > MAX_CALLER_GROWTH || grown.locals > MAX_LOCALS || grown.blocks > MAX_BLOCKS
        {
            return Err(Reason::TooLarge);
        }
        (self.program.budget).spend(callee.bytes, BUDGET_SHARE)?;
        *root = grown;
        Ok(())
    }

    fn template(
        &mut self,
        callee: u32,
        operands: &[Option<Value>],
    ) -> Result<Arc<Template>, Reason> {
        let input = self.program.input;
        let graph = (self.program.graphs.get(&callee).cloned())
            .unwrap_or_else(|| input.lift(callee).map(Arc::new))?;
        let constants = (0..)
            .zip(operands)
            .filter_map(|(local, operand)| match operand {
                Some(Value::Constant(constant)) => Some((local, *constant)),
                _ => None,
            });
        let is_specialized = Template::is_specialized(&graph, input.options);
        let key = (callee, constants.filter(|_| is_specialized).collect());
        let calls = self.calls.get(&callee).copied().unwrap_or(0.0);
        let template = self
            .templates
            .entry(key)
            .or_insert_with_key(|(_, constants)| {
                Template::best(&graph, callee, constants, calls, input.options).map(Arc::new)
            });
        template.clone()
    }
}

/// The call and the callee's entry go. So does an argument that is a constant or a local, while
/// another often has to be stored.
fn fuel_saved(operands: &[Option<Value>]) -> f64 {
    let of_operand = |operand: &Option<Value>| if operand.is_some() { 1.0 } else { -0.5 };
    2.0 + operands.iter().map(of_operand).sum::<f64>()
}

/// Inlines what the plan has for one body, and clears the marks of the other calls.
fn expand(graph: &mut Graph, root: u32, parent: Option<usize>, plan: &Plan<'_>) {
    let planned = |mark: Option<u32>| plan.get(&(root, parent))?.get(&mark?);
    for id in 0..graph.blocks.len() {
        while let Some(cut) = graph.cut_at_call(id, |call| planned(call.mark).is_some())
            && let Some(&(position, site)) = planned(cut.call.mark)
        {
            let mut callee = site.template.graph.clone();
            callee.scale((site.count / site.template.entries).min(1.0));
            expand(&mut callee, root, Some(position), plan);
            graph.splice(id, &cut, callee);
        }
    }
    graph.calls_mut().for_each(|call| call.mark = None);
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.worth.total_cmp(&other.worth)).then(other.number.cmp(&self.number))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}
