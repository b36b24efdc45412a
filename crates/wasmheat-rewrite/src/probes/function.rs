//! The probes of one function.

use indexmap::IndexMap;
use wasm_encoder::{BlockType, InstructionSink, ValType};
use wasmparser::Operator;

use super::Measure;
use super::abi::{self, edge, slot};
use super::layout::{Call, Count, Target};
use super::planner::Planner;
use super::runtime::Memory;
use super::stencils::Stencils;
use crate::edit::body::Body;
use crate::edit::editor::NewBody;
use crate::edit::edits::Edits;

/// What the probes of one module's functions share.
#[derive(Clone, Copy)]
pub(super) struct Probes<'a> {
    pub measure: Measure<'a>,
    pub imported_functions: u32,
    pub memory: Memory,
    /// There when timing.
    pub switch: Option<u32>,
}

/// What differs between functions.
#[derive(Clone, Copy)]
pub(super) struct Role {
    pub node: Node,
    pub is_timed: bool,
    /// An export does, as code without probes may call it several times from one site.
    pub restores_site: bool,
    /// The type of a block around its body.
    pub results: BlockType,
}

/// Where a function's counters are.
#[derive(Clone, Copy)]
pub(super) enum Node {
    /// In the node for its stack. `find_edge` is the function that searches the tree.
    InTree { id: u32, find_edge: u32 },
    /// Always at this address. The first counts the function's calls.
    At(u32),
}

impl Role {
    fn has_exit_probe(self) -> bool {
        self.is_timed || self.restores_site
    }
}

#[derive(Clone, Copy)]
struct Locals {
    node: u32,
    site: u32,
    /// The timer that was running at the entry.
    outer_timer: u32,
    /// Hold an operand while it is counted.
    narrow: u32,
    wide: u32,
}

impl Probes<'_> {
    pub fn instrument(self, body: &mut Body<'_>, role: Role) -> wasmparser::Result<NewBody> {
        let mut edits = Edits::new(body);
        let [node, site, outer_timer, narrow] = [ValType::I32; 4].map(|ty| edits.add_local(ty));
        let locals = Locals {
            node,
            site,
            outer_timer,
            narrow,
            wide: edits.add_local(ValType::I64),
        };
        let mut planner = Planner::new(self.imported_functions, self.measure);
        let stencils = Stencils::new(self.memory, node);
        let mut slot = 0;
        let mut loop_ends = Vec::new();

        while !body.operators.eof() {
            let (operator, offset) = body.operators.read_with_offset()?;
            let next = body.operators.original_position();
            let step = planner.step(&operator, offset)?;
            if let Some(counter) = step.raise_before {
                edits.insert_bytes(offset, |code| stencils.raise(code, counter));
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
                    self.count_units(code, locals, counter, operand)
                });
            }
            if let (Some(call), Node::InTree { .. }) = (step.call, role.node) {
                slot += self.measure.slot_bytes();
                if call.is_tail && role.is_timed {
                    edits.insert(offset, |code| self.stop_timer(code, role, locals));
                }
                match self.switch.is_some() && call.target != Target::Defined {
                    true => self.surround_host_call(&mut edits, (call, slot), next, locals),
                    false => edits.insert_bytes(offset, |code| stencils.set_site(code, slot)),
                }
            }
            if let Some(counter) = step.raise_after {
                edits.insert_bytes(next, |code| stencils.raise(code, counter));
            }
            match operator {
                Operator::BrIf { relative_depth } if let Some(counter) = step.raise_if_taken => {
                    edits.replace_with_unlikely_if(offset..next, |code| {
                        stencils.raise(code, counter);
                        InstructionSink::new(code).br(relative_depth + 1);
                    });
                }
                Operator::BrTable { ref targets } if !planner.table_arms.is_empty() => {
                    let depths = targets.targets().chain([Ok(targets.default())]);
                    let depths = depths.collect::<wasmparser::Result<Vec<_>>>()?;
                    edits.substitute(offset..next, |code| {
                        self.count_arms(code, locals, &depths, &planner.table_arms)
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

        let mut prologue = Vec::with_capacity(128);
        let unlikely = self.enter(&mut prologue, role, locals);
        let landings = if self.switch.is_some() {
            planner.landings
        } else {
            Vec::new()
        };
        if role.has_exit_probe() || !landings.is_empty() {
            // Every branch out of the function then passes the exit probe.
            InstructionSink::new(&mut prologue).block(role.results);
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
        Ok(edits.finish(&prologue, unlikely.as_slice()))
    }

    /// Puts the function's node in the local `node`, and counts the call. Returns where the rare
    /// branch is.
    pub fn find_node(
        self,
        bytes: &mut Vec<u8>,
        which: Node,
        node: u32,
        site: u32,
    ) -> Option<usize> {
        let memory = self.memory;
        let code = &mut InstructionSink::new(bytes);
        let (id, find_edge) = match which {
            Node::InTree { id, find_edge } => (id, find_edge),
            Node::At(address) => {
                code.i32_const(address as i32).local_set(node);
                memory.raise(code, node, 0);
                return None;
            }
        };
        memory
            .get(code, abi::SITE)
            .local_tee(site)
            .i32_load(memory.word(slot::EDGE))
            .local_tee(node);
        code.i32_load(memory.word(edge::FUNCTION))
            .i32_const(id as i32)
            .i32_ne();
        let rare_branch = bytes.len();
        let code = &mut InstructionSink::new(bytes);
        code.if_(BlockType::Empty)
            .i32_const(id as i32)
            .call(find_edge)
            .local_set(node)
            .end();
        memory.raise(code, node, edge::CALLS);
        code.local_get(node)
            .i32_load(memory.word(edge::NODE))
            .local_set(node);
        Some(rare_branch)
    }

    fn enter(self, bytes: &mut Vec<u8>, role: Role, locals: Locals) -> Option<usize> {
        let rare_branch = self.find_node(bytes, role.node, locals.node, locals.site);
        if let Some(switch) = self.switch {
            let code = &mut InstructionSink::new(bytes);
            self.memory.set(code, abi::MAY_REACH_HOST, 0);
            match role.is_timed {
                true => code.local_get(locals.node).call(switch),
                false => self.memory.get(code, abi::TIMER),
            };
            code.local_set(locals.outer_timer);
        }
        rare_branch
    }

    fn leave(self, code: &mut InstructionSink<'_>, role: Role, locals: Locals) {
        self.stop_timer(code, role, locals);
        if role.restores_site {
            self.memory.set_to_local(code, abi::SITE, locals.site);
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
        let own_timer = if role.is_timed {
            locals.node
        } else {
            locals.outer_timer
        };
        self.memory.set(code, abi::MAY_REACH_HOST, 0);
        self.memory
            .get(code, abi::TIMER)
            .local_get(own_timer)
            .i32_ne();
        code.if_(BlockType::Empty)
            .local_get(own_timer)
            .call(switch)
            .drop()
            .end();
    }

    /// When timing, a call that may reach the host is counted in its slot, and announced.
    fn surround_host_call(
        self,
        edits: &mut Edits<'_>,
        (call, slot): (Call, u32),
        next: usize,
        locals: Locals,
    ) {
        let memory = self.memory;
        edits.insert(call.offset as usize, |code| {
            code.i32_const(0).local_get(locals.node);
            code.i32_const(slot as i32)
                .i32_sub()
                .local_tee(locals.narrow);
            memory.raise(code, locals.narrow, slot::CALLS);
            memory.set(code, abi::MAY_REACH_HOST, 1);
            code.i32_store(memory.word(abi::SITE));
        });
        if !call.is_tail {
            edits.insert(next, |code| memory.set(code, abi::MAY_REACH_HOST, 0));
        }
    }

    /// A `br_table` to these `depths` that first goes to a block of its own for each, where the
    /// counter of that arm is raised.
    fn count_arms(
        self,
        code: &mut InstructionSink<'_>,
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
            code.end();
            self.memory.raise(code, locals.node, *counter);
            code.br(depth.saturating_add(open_blocks));
        }
    }

    /// The operand's type is unknown only in code that cannot be reached.
    fn count_units(
        self,
        code: &mut InstructionSink<'_>,
        locals: Locals,
        counter: u32,
        operand: Option<wasmparser::ValType>,
    ) {
        let (local, is_narrow) = match operand {
            Some(wasmparser::ValType::I32) => (locals.narrow, true),
            Some(wasmparser::ValType::I64) => (locals.wide, false),
            _ => return,
        };
        code.local_tee(local);
        self.memory.add(code, locals.node, counter, |code| {
            code.local_get(local);
            if is_narrow {
                code.i64_extend_i32_u();
            }
        });
    }
}
