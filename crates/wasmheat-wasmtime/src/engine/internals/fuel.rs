//! What Wasmtime's fuel metering charges. Nothing is read from an engine, so a change there could
//! only make a figure wrong. The differential tests compare them.

use std::collections::HashMap;

use wasmheat_rewrite::probes::Costs;
use wasmheat_rewrite::probes::ENTRY_FUEL;
use wasmtime::OperatorCost;
use wasmtime_environ::wasmparser::{Operator, Parser, Validator, WasmFeatures};
use wasmtime_environ::{
    ConstExpr, ConstOp, GlobalConstValue, GlobalIndex, MemoryInit, MemoryInitialization,
    MemorySegmentOffset, ModuleEnvironment, ModuleStartup, ModuleTypesBuilder, StaticModuleIndex,
    TableInitialValue, TableSegmentElements, Tunables, VariableOperatorCost,
};

pub struct FuelCosts(pub OperatorCost);

impl Costs for FuelCosts {
    fn of(&self, operator: &Operator<'_>) -> (u64, u64) {
        let costs = &self.0.variable;
        let per_unit = match operator {
            Operator::MemoryCopy { .. } => costs.memory_copy_per_byte,
            Operator::MemoryFill { .. } => costs.memory_fill_per_byte,
            Operator::MemoryInit { .. } => costs.memory_init_per_byte,
            Operator::MemoryGrow { .. } => costs.memory_grow_per_page,
            Operator::TableCopy { .. } => costs.table_copy_per_element,
            Operator::TableFill { .. } => costs.table_fill_per_element,
            Operator::TableInit { .. } => costs.table_init_per_element,
            Operator::TableGrow { .. } => costs.table_grow_per_element,
            Operator::ArrayCopy { .. } => costs.array_copy_per_element,
            Operator::ArrayFill { .. } => costs.array_fill_per_element,
            Operator::ArrayNewData { .. } => costs.array_new_data_per_element,
            Operator::ArrayInitData { .. } => costs.array_init_data_per_element,
            Operator::ArrayNewElem { .. } => costs.array_new_elem_per_element,
            Operator::ArrayInitElem { .. } => costs.array_init_elem_per_element,
            Operator::ArrayNewDefault { .. } => costs.array_new_default_per_element,
            Operator::ArrayNew { .. } => costs.array_new_per_element,
            _ => 0,
        };
        (self.0.cost(operator) as u64, per_unit.into())
    }
}

impl FuelCosts {
    /// The fuel that instantiating a core module burns, apart from the body of its start function.
    ///
    /// Wasmtime compiles what it cannot prepare ahead into a metered function, so the sum depends
    /// on its settings. Its own translator is asked, with its defaults for x86-64 Linux.
    pub fn instantiation(&self, module: &[u8]) -> wasmtime::Result<u64> {
        const PAGE_BYTES: u64 = 4096;
        const DENSE_IMAGE_BYTES: u64 = 16 << 20;
        let mut tunables = Tunables::default_u64();
        (
            tunables.memory_init_cow,
            tunables.table_lazy_init,
            tunables.parse_wasm_debuginfo,
        ) = (true, true, false);
        let mut validator = Validator::new_with_features(WasmFeatures::all());
        let mut types = ModuleTypesBuilder::new(&validator);
        let environment = ModuleEnvironment::new(
            &tunables,
            &mut validator,
            &mut types,
            StaticModuleIndex::from_u32(0),
        );
        let mut translation = environment.translate(Parser::new(0), module)?;
        translation.finalize_memory_init(&tunables, PAGE_BYTES, DENSE_IMAGE_BYTES, &mut types);
        translation.finalize_table_init(&tunables, &mut types);
        let module = &translation.module;
        // Data is mapped only if that works for all of the module's memories.
        let images = match &module.memory_initialization {
            MemoryInitialization::Static { map } => Vec::from_iter(map.iter()),
            _ => Vec::new(),
        };
        let is_mapped = images.iter().all(|(memory, image)| {
            let end = image.map_or(0, |(offset, data)| {
                offset + translation.runtime_data[data].len() as u64
            });
            module.defined_memory_index(*memory).is_some()
                && module.memories[*memory]
                    .minimum_byte_size()
                    .is_ok_and(|size| end <= size)
        });
        let has_work = match module.startup {
            ModuleStartup::None => false,
            ModuleStartup::Always(_) => true,
            ModuleStartup::IfMemoriesNeedInit(_) => {
                !is_mapped || images.iter().any(|(_, image)| image.is_none())
            }
        };
        if !has_work {
            return Ok(0);
        }

        let costs = &self.0.variable;
        let mut meter = Meter {
            costs,
            charged: ENTRY_FUEL,
            pending: 0,
            globals: HashMap::new(),
        };
        for (index, value) in module.global_initializers.iter() {
            if let GlobalConstValue::I32(value) = value {
                meter.globals.insert(module.global_index(*index), *value);
            }
        }
        for (index, expression) in &translation.global_initializers {
            let value = meter.evaluate(expression);
            meter.globals.insert(module.global_index(*index), value);
        }
        translation
            .passive_elements
            .values()
            .for_each(|elements| meter.elements(elements));
        for (table, initial) in translation.table_initialization.initial_values.iter() {
            if let TableInitialValue::Expr(expression) = initial {
                meter.evaluate(expression);
                meter.constant_bulk(
                    module.tables[module.table_index(table)].limits.min,
                    costs.table_fill_per_element,
                );
            }
        }
        for segment in translation.table_initialization.segments.iter() {
            meter.evaluate(&segment.offset);
            meter.constant_bulk(segment.elements.len(), costs.table_init_per_element);
            meter.elements(&segment.elements);
        }
        if let MemoryInit::Processed(segments) = &translation.memory_init {
            for (_, offset, data) in segments {
                match offset {
                    MemorySegmentOffset::Expr(offset) => _ = meter.evaluate(offset),
                    MemorySegmentOffset::Static(_) if !is_mapped => {}
                    MemorySegmentOffset::Static(_) => {
                        // The code that is skipped holds the charge for all that was pending.
                        meter.pending = 0;
                        continue;
                    }
                }
                meter.pending += translation.runtime_data[*data].len() as u64
                    * u64::from(costs.memory_init_per_byte);
                meter.flush();
            }
        }
        // What is still pending is charged only with the call of a start function.
        if translation.start_func.is_some() {
            meter.pending += 1;
            meter.flush();
        }
        Ok(meter.charged)
    }
}

/// Follows Wasmtime's compiler, which gathers constant costs and charges them at certain points.
struct Meter<'a> {
    costs: &'a VariableOperatorCost,
    charged: u64,
    pending: u64,
    /// Only the lengths of arrays matter. An imported global counts as 0.
    globals: HashMap<GlobalIndex, i32>,
}

impl Meter<'_> {
    fn flush(&mut self) {
        self.charged = self
            .charged
            .saturating_add(std::mem::take(&mut self.pending));
    }

    fn constant_bulk(&mut self, units: u64, cost: u8) {
        const SMALL: u64 = 128;
        let fuel = units.saturating_mul(cost.into()).min(i64::MAX as u64);
        self.pending += fuel;
        if fuel > SMALL {
            self.flush();
        }
    }

    fn elements(&mut self, elements: &TableSegmentElements) {
        if let TableSegmentElements::Expressions { exprs, .. } = elements {
            for expression in exprs {
                self.evaluate(expression);
            }
        }
    }

    /// Charges a constant expression, and returns its value if that is an `i32`.
    fn evaluate(&mut self, expression: &ConstExpr) -> i32 {
        // An array's length is computed right before it, so other operands need not be popped.
        let mut stack: Vec<i32> = Vec::new();
        for operator in expression.ops() {
            self.pending += 1;
            let mut pop = || stack.pop().unwrap_or(0);
            let value = match operator {
                ConstOp::I32Const(value) => *value,
                ConstOp::GlobalGet(global) => self.globals.get(global).copied().unwrap_or(0),
                ConstOp::I32Add => pop().wrapping_add(pop()),
                ConstOp::I32Mul => pop().wrapping_mul(pop()),
                ConstOp::I32Sub => pop().wrapping_neg().wrapping_add(pop()),
                ConstOp::ArrayNew { .. } => {
                    self.constant_bulk((pop() as u32).into(), self.costs.array_new_per_element);
                    0
                }
                ConstOp::ArrayNewDefault { .. } => {
                    self.constant_bulk(
                        (pop() as u32).into(),
                        self.costs.array_new_default_per_element,
                    );
                    0
                }
                _ => 0,
            };
            stack.push(value);
        }
        stack.pop().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use wasmheat_rewrite::probes::DefaultCosts;
    use wasmheat_wasm::{Binary, read_body};

    use super::*;

    #[test]
    fn the_default_costs_are_wasmtime_s() {
        let text = "(module (func nop drop block loop end end if else end unreachable return br 0
            i32.add call 0 i32.load memory.size memory.grow memory.copy memory.fill memory.init 0
            table.copy table.fill table.init 0 table.grow table.get struct.new 0 array.len
            array.copy 0 0 array.fill 0 array.new_data 0 0 array.init_data 0 0 array.new_elem 0 0
            array.init_elem 0 0 array.new_default 0 array.new 0 array.new_fixed 0 1))";
        let binary = Binary::parse(wat::parse_str(text).unwrap()).unwrap();
        let body = read_body(binary.bytes(), &binary.modules()[0].bodies[0]);
        let operators = Vec::from_iter(
            body.get_operators_reader()
                .unwrap()
                .into_iter()
                .map(Result::unwrap),
        );
        assert!(operators.len() > 30);
        for operator in operators {
            assert_eq!(
                DefaultCosts.of(&operator),
                FuelCosts(OperatorCost::new()).of(&operator),
                "{operator:?}"
            );
        }
    }
}
