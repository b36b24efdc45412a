//! The probes of one function.

use indexmap::IndexMap;
use wasm_encoder::{BlockType, InstructionSink, ValType};
use wasmparser::Operator;

use super::abi::{self, leaf, record, slot};
use super::layout::{Call, Count, Target};
use super::planner::Planner;
use super::runtime::{Memory, Site};
use super::stencils::Stencils;
use super::{Leaves, Measure};
use crate::edit::body::Body;
use crate::edit::editor::NewBody;
use crate::edit::edits::{Edits, Prologue};
use crate::edit::words::Store;

/// What the probes of one module's functions share.
#[derive(Clone, Copy)]
pub(crate) struct Probes<'a> {
    pub measure: Measure<'a>,
    pub imported_functions: u32,
    pub leaves: &'a Leaves,
    /// Not used for a node that is in no memory of the module.
    pub memory: Memory,
    /// Not used without a tree.
    pub site: Site,
    /// There when timing.
    pub switch: Option<u32>,
    /// By its index, whether a function with a body has probes.
    pub has_probes: &'a (dyn Fn(u32) -> bool + Sync),
}

/// What differs between functions.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub node: Node,
    pub is_timed: bool,
    pub is_allocator: bool,
    /// One that code without probes can call does, as that may call it several times from one site.
    pub restores_site: bool,
    /// The type of a block around its body.
    pub results: BlockType,
}

/// Where a function's counters are.
#[derive(Clone, Copy)]
pub(crate) enum Node {
    /// In the node for its stack. `find_edge` is the function that searches the tree.
    InTree { id: u32, find_edge: u32 },
    /// The same, in the memory of another instance. `enter` takes what `find_edge` does and returns
    /// the node, and `raise` takes the address of a counter.
    InCompanion { id: u32, enter: u32, raise: u32 },
    /// In the slot of its call, as it is one of the [`Leaves`].
    InSlot,
    /// Always at this address. The first counts the function's calls.
    At(u32),
    /// The same, in the globals from this index on.
    InGlobals(u32),
}

impl Role {
    fn has_exit_probe(self) -> bool {
        self.is_timed || self.restores_site
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Locals {
    pub node: u32,
    site: u32,
    /// The timer that was running at the entry.
    outer_timer: u32,
    /// Hold an operand while it is counted.
    narrow: u32,
    wide: u32,
}

impl Locals {
    pub fn add(edits: &mut Edits<'_>) -> Self {
        let [node, site, outer_timer, narrow] = [ValType::I32; 4].map(|ty| edits.add_local(ty));
        Self {
            node,
            site,
            outer_timer,
            narrow,
            wide: edits.add_local(ValType::I64),
        }
    }
}

/// Writes the code that adds to one function's counters.
struct Counters {
    stencils: Stencils,
    node: Node,
    memory: Memory,
    local: u32,
}

impl Counters {
    #[inline]
    fn raise(&self, bytes: &mut Vec<u8>, counter: u32) {
        match self.node {
            Node::InTree { .. } | Node::InSlot | Node::At(_) => self.stencils.raise(bytes, counter),
            Node::InGlobals(_) => self
                .store()
                .increment(&mut InstructionSink::new(bytes), counter / 8),
            Node::InCompanion { raise, .. } => {
                let code = &mut InstructionSink::new(bytes);
                code.local_get(self.local)
                    .i32_const(counter as i32)
                    .i32_add()
                    .call(raise);
            }
        }
    }

    fn store(&self) -> Store {
        match self.node {
            Node::InGlobals(first) => Store::Globals(first),
            _ => Store::Window {
                memory: self.memory.0,
                local: self.local,
            },
        }
    }
}

impl Probes<'_> {
    pub fn instrument(self, body: &mut Body<'_>, role: Role) -> wasmparser::Result<NewBody> {
        let mut edits = Edits::new(body);
        let locals = Locals::add(&mut edits);
        let prologue = self.visit(body, &mut edits, role, locals)?;
        Ok(edits.finish(&prologue))
    }

    /// Adds the probes that lie within a function, and returns those of its entry.
    pub fn visit(
        self,
        body: &mut Body<'_>,
        edits: &mut Edits<'_>,
        role: Role,
        locals: Locals,
    ) -> wasmparser::Result<Prologue> {
        let mut planner = Planner::new(self.imported_functions, self.measure, self.leaves);
        if let Node::InSlot = role.node {
            planner = planner.for_leaf();
        }
        let counters = Counters {
            stencils: Stencils::new(self.memory, self.site, locals.node),
            node: role.node,
            memory: self.memory,
            local: locals.node,
        };
        let mut loop_ends = Vec::new();

        while !body.operators.eof() {
            let (operator, offset) = body.operators.read_with_offset()?;
            let next = body.operators.original_position();
            let step = planner.step(&operator, offset)?;
            if let Some(counter) = step.raise_before {
                edits.insert_bytes(offset, |code| counters.raise(code, counter));
            }
            if let Some(Count::Counter(counter)) = step.per_unit.map(|charge| charge.count) {
                let is_reachable =
                    (body.validator.get_control_frame(0)).is_some_and(|frame| !frame.unreachable);
                let operand = body
                    .validator
                    .get_operand_type(0)
                    .flatten()
                    .filter(|_| is_reachable);
                edits.insert(offset, |code| {
                    count_units(code, counters.store(), locals, counter, operand)
                });
            }
            if let Some(call) = step.call.filter(|_| self.measure.has_tree()) {
                if call.is_tail && role.is_timed {
                    edits.insert(offset, |code| self.stop_timer(code, role, locals));
                }
                match call.target {
                    Target::Defined(callee) if !(self.has_probes)(callee) => {}
                    target if target.may_be_host() && self.switch.is_some() => {
                        self.surround_host_call(edits, call, next, locals)
                    }
                    _ => edits
                        .insert_bytes(offset, |code| counters.stencils.set_site(code, call.slot)),
                }
            }
            if let Some(counter) = step.raise_after {
                edits.insert_bytes(next, |code| counters.raise(code, counter));
            }
            match operator {
                Operator::BrIf { relative_depth } if let Some(counter) = step.raise_if_taken => {
                    edits.replace_with_unlikely_if(offset..next, |code| {
                        counters.raise(code, counter);
                        InstructionSink::new(code).br(relative_depth + 1);
                    });
                }
                Operator::BrTable { ref targets } if !planner.table_arms.is_empty() => {
                    let depths = targets.targets().chain([Ok(targets.default())]);
                    let depths = depths.collect::<wasmparser::Result<Vec<_>>>()?;
                    edits.substitute(offset..next, |code| {
                        count_arms(code, counters.store(), locals, &depths, &planner.table_arms)
                    });
                }
                Operator::Return if role.has_exit_probe() => {
                    edits.insert(offset, |code| self.leave(code, role, locals))
                }
                Operator::Loop { .. } if self.switch.is_some() => loop_ends.push((offset, next)),
                _ => {}
            }
            body.validator.op(offset, &operator)?;
            if planner.ignores_plain_instructions() {
                body.pass_plain_instructions()?;
            }
        }
        body.operators.finish()?;

        let mut prologue = Prologue::default();
        self.enter(&mut prologue, role, locals, planner.bytes);
        let landings = if self.switch.is_some() {
            planner.landings
        } else {
            Vec::new()
        };
        if role.has_exit_probe() || !landings.is_empty() {
            // Every branch out of the function then passes the exit probe.
            prologue.code().block(role.results);
            for offset in landings {
                let position = loop_ends.binary_search_by_key(&offset, |(start, _)| *start);
                let after = position.map_or(offset + 1, |position| loop_ends[position].1);
                edits.insert_first(after, |code| self.land(code, role, locals));
            }
            edits.insert(body.range.end, |code| {
                self.leave(code, role, locals);
                code.end();
            });
        }
        Ok(prologue)
    }

    /// Puts the function's node in the local `node`, and counts the call. `shape` is that of `tree.wat`.
    pub fn find_node(
        self,
        prologue: &mut Prologue,
        which: Node,
        shape: u32,
        [node, site]: [u32; 2],
    ) {
        let (memory, code) = (self.memory, &mut prologue.code());
        match which {
            Node::InTree { id, find_edge } => {
                self.site.get(code).local_tee(site).i32_load(memory.word(0));
                code.local_tee(node).i32_load(memory.word(record::FUNCTION));
                code.i32_const(id as i32).i32_ne();
                let code = &mut prologue.unlikely_if();
                code.local_get(site)
                    .i32_const(id as i32)
                    .i32_const(shape as i32);
                code.call(find_edge).local_set(node).end();
                memory.raise(code, node, record::CALLS);
                code.local_get(node)
                    .i32_load(memory.word(record::TARGET))
                    .local_set(node);
            }
            Node::InCompanion { id, enter, .. } => {
                self.site.get(code).local_tee(site).i32_const(id as i32);
                code.i32_const(shape as i32).call(enter).local_set(node);
            }
            Node::InSlot => {
                self.site.get(code).i32_const(!abi::TAIL as i32).i32_and();
                memory.raise(code.local_set(node), node, leaf::CALLS);
            }
            Node::At(address) => {
                memory.raise(code.i32_const(address as i32).local_set(node), node, 0)
            }
            Node::InGlobals(first) => Store::Globals(first).increment(code, 0),
        }
    }

    fn enter(self, prologue: &mut Prologue, role: Role, locals: Locals, bytes: u32) {
        let shape = bytes + u32::from(role.is_allocator);
        self.find_node(prologue, role.node, shape, [locals.node, locals.site]);
        if let Some(switch) = self.switch {
            let code = &mut prologue.code();
            self.memory.set(code, abi::MAY_REACH_HOST, 0);
            match role.is_timed {
                true => push_timer(code, locals).call(switch),
                false => self.memory.get(code, abi::TIMER),
            };
            code.local_set(locals.outer_timer);
        }
    }

    fn leave(self, code: &mut InstructionSink<'_>, role: Role, locals: Locals) {
        self.stop_timer(code, role, locals);
        if role.restores_site {
            self.site.set_to_local(code, locals.site);
        }
    }

    fn stop_timer(self, code: &mut InstructionSink<'_>, role: Role, locals: Locals) {
        if let Some(switch) = self.switch.filter(|_| role.is_timed) {
            code.local_get(locals.outer_timer).call(switch).drop();
        }
    }

    /// An exception skips the exit probes of the frames that it unwinds.
    fn land(self, code: &mut InstructionSink<'_>, role: Role, locals: Locals) {
        let Some(switch) = self.switch else {
            return;
        };
        self.memory.set(code, abi::MAY_REACH_HOST, 0);
        match role.is_timed {
            true => push_timer(code, locals),
            false => code.local_get(locals.outer_timer),
        };
        self.memory
            .get(code.local_tee(locals.narrow), abi::TIMER)
            .i32_ne();
        code.if_(BlockType::Empty)
            .local_get(locals.narrow)
            .call(switch)
            .drop()
            .end();
    }

    /// When timing, a call that may reach the host is counted in its slot, and announced.
    fn surround_host_call(self, edits: &mut Edits<'_>, call: Call, next: usize, locals: Locals) {
        let memory = self.memory;
        edits.insert(call.offset as usize, |code| {
            memory.raise(code, locals.node, slot::calls(call.slot));
            memory.set(code, abi::MAY_REACH_HOST, 1);
            self.site.start_setting(code);
            code.local_get(locals.node).i32_const(call.slot as i32);
            self.site.finish_setting(code.i32_add());
        });
        if !call.is_tail {
            edits.insert(next, |code| memory.set(code, abi::MAY_REACH_HOST, 0));
        }
    }
}

fn push_timer<'c, 's>(
    code: &'c mut InstructionSink<'s>,
    locals: Locals,
) -> &'c mut InstructionSink<'s> {
    code.local_get(locals.node)
        .i32_const(record::HEADER_BYTES as i32)
        .i32_add()
}

/// A `br_table` to these `depths` that first goes to a block of its own for each, where the
/// counter of that arm is raised.
fn count_arms(
    code: &mut InstructionSink<'_>,
    counters: Store,
    locals: Locals,
    depths: &[u32],
    arms: &IndexMap<u32, u32>,
) {
    code.local_set(locals.narrow);
    for _ in arms {
        code.block(BlockType::Empty);
    }
    let arm_of = |depth| arms.get_index_of(depth).expect("each has an arm") as u32;
    let (default, cases) = depths.split_last().expect("a table has a default");
    code.local_get(locals.narrow);
    code.br_table(cases.iter().map(arm_of), arm_of(default));
    for ((depth, counter), open_blocks) in arms.iter().zip((0..arms.len() as u32).rev()) {
        counters.increment(code.end(), counter / 8);
        code.br(depth.saturating_add(open_blocks));
    }
}

/// The operand's type is unknown only in code that cannot be reached.
fn count_units(
    code: &mut InstructionSink<'_>,
    counters: Store,
    locals: Locals,
    counter: u32,
    operand: Option<wasmparser::ValType>,
) {
    let (local, is_narrow) = match operand {
        Some(wasmparser::ValType::I32) => (locals.narrow, true),
        Some(wasmparser::ValType::I64) => (locals.wide, false),
        _ => return,
    };
    counters.set(code.local_tee(local), counter / 8, |code| {
        counters.get(code, counter / 8);
        code.local_get(local);
        if is_narrow {
            code.i64_extend_i32_u();
        }
        code.i64_add();
    });
}
