//! What a module's functions call, and which fixed places they read and write.
//!
//! An allocator keeps its state at fixed addresses or in globals. So another function that writes
//! those places holds an inlined copy of it, even where no debug information says so.
//!
//! Values are followed through the operand stack and through locals in the order of the code,
//! without regard to branches. That is enough to recognise how compilers form addresses.

use std::collections::HashMap;

use wasmheat_wasm::constant;
use wasmparser::{ElementItems, ElementKind, FuncType, MemArg, Operator};

use super::{Allocator, arenas};
use crate::Error;
use crate::edit::body::Body;
use crate::edit::features;
use crate::edit::file::ValidFile;
use crate::edit::module::Module;

/// Linkers put no static data below this address, so a smaller constant is a field's offset.
const FIRST_STATIC_ADDRESS: u64 = 1024;
/// From here on, a 32-bit constant is taken to be negative.
const END_OF_STATIC_DATA: u64 = 1 << 31;

/// One core module. Its function bodies are only read on request.
pub struct ScannedModule<'a> {
    module: &'a Module<'a>,
}

/// What one function does. Offsets are those of the file.
#[derive(Debug, Default)]
pub struct ScannedFunction {
    /// Its direct calls, in the order of the code.
    pub calls: Vec<Call>,
    /// Its loads and stores at fixed places, in the order of the code.
    pub accesses: Vec<Access>,
    /// The globals that it subtracts a constant from, as a function does to make a stack frame.
    pub stack_pointers: Vec<u32>,
    /// Whether it has a `memory.grow`.
    pub grows_memory: bool,
    /// Whether it has a store like that with which quickjs-ng takes a block from an arena.
    pub may_take_arena_block: bool,
}

/// A `call` or `return_call`.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Where the instruction is.
    pub offset: u32,
    /// The index of the function that is called.
    pub callee: u32,
    /// False if `unreachable` follows, as after a panic or a failed assertion.
    pub returns: bool,
    /// What its constant arguments reveal.
    pub constants: Constants,
}

/// A bit for each of a function's first eight parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Constants {
    /// The parameter is given a constant other than 0, so it is no block of the heap.
    pub nonzero: u8,
    /// The parameter is given a constant that is no power of two, so it is no alignment.
    pub not_power_of_two: u8,
}

/// An instruction that reads or writes a fixed place.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Where the instruction is.
    pub offset: u32,
    /// What it reads or writes.
    pub place: Place,
    /// Which of the two it does.
    pub effect: Effect,
}

/// Where static data lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// At this address of the first memory.
    Address(u64),
    /// Somewhere in an array that starts at this address.
    Array(u64),
    /// In this global.
    Global(u32),
}

/// What an [`Access`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It reads.
    Load,
    /// It writes a constant, as for a lock, a flag or `errno`.
    StoreConstant,
    /// It writes what has been computed.
    Store,
}

/// Gives `read` the core modules of a file, in the file's order.
pub fn scan<T>(
    wasm: &[u8],
    mut read: impl FnMut(&ScannedModule<'_>) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let binary = ValidFile::parse_with(wasm, features::of_browsers())?;
    let modules = binary.modules.iter();
    (modules.map(|module| read(&ScannedModule { module }))).collect()
}

impl ScannedModule<'_> {
    /// Its position among the core modules of the file.
    pub fn position(&self) -> usize {
        self.module.position
    }

    /// Reads every function that has a body. The result is by index, with the imports counted.
    pub fn functions(&self) -> Result<Vec<ScannedFunction>, Error> {
        let imports = (0..self.module.imported_functions).map(|_| ScannedFunction::default());
        let defined = self.module.map_bodies(|_, body| scan_function(body))?;
        Ok(imports.chain(defined).collect())
    }

    /// Whether a function's type allows it to be this allocator.
    pub fn fits(&self, function: u32, allocator: &Allocator) -> bool {
        (self.type_of(function)).is_some_and(|ty| allocator.fits(ty, self.module))
    }

    /// How many parameters and results a function has. `None` for an import.
    pub fn arity(&self, function: u32) -> Option<[usize; 2]> {
        (self.type_of(function)).map(|ty| [ty.params().len(), ty.results().len()])
    }

    /// The functions that its segments put in its first table. `base` is the offset of a segment
    /// that has no constant one, as in a shared library.
    pub fn first_table(&self, base: u32) -> HashMap<u32, u32> {
        let mut table = HashMap::new();
        for segment in &self.module.elements {
            if let ElementKind::Active {
                table_index: None | Some(0),
                offset_expr,
            } = &segment.kind
                && let ElementItems::Functions(items) = segment.items.clone()
            {
                let start = constant(offset_expr).map_or(base, |start| start as u32);
                table.extend((start..=u32::MAX).zip(items.into_iter().map_while(Result::ok)));
            }
        }
        table
    }

    /// Whether it defines or imports a memory.
    pub fn has_memory(&self) -> bool {
        !self.module.memories.is_empty()
    }

    /// Whether it defines a struct or an array of the GC proposal.
    pub fn has_gc_types(&self) -> bool {
        self.module.has_gc_types()
    }

    /// The content of its data section.
    pub fn data(&self) -> &[u8] {
        &self.module.file[self.module.data.clone()]
    }

    fn type_of(&self, function: u32) -> Option<&FuncType> {
        Some(self.module.type_of(self.module.function(function)?))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unknown,
    Constant(u64),
    /// It may be this static address, or lie in an array that starts there.
    Near(u64),
    Global(u32),
    /// An address in the function's own frame of the shadow stack.
    Frame,
}

#[derive(Default)]
struct Scanner {
    found: ScannedFunction,
    stack: Vec<Value>,
    /// Each with the basic block that has set it.
    locals: HashMap<u32, (Value, u32), foldhash::fast::FixedState>,
    basic_block: u32,
}

fn scan_function(body: &mut Body<'_>) -> wasmparser::Result<ScannedFunction> {
    let mut scanner = Scanner::default();
    let mut follows_a_call = false;
    while !body.operators.eof() {
        let (operator, offset) = body.operators.read_with_offset()?;
        let (pops, _) = operator.operator_arity(&body.validator).unwrap_or_default();
        body.validator.op(offset, &operator)?;
        if let Some(call) = scanner.found.calls.last_mut().filter(|_| follows_a_call) {
            call.returns = !matches!(operator, Operator::Unreachable);
        }
        follows_a_call = matches!(operator, Operator::Call { .. });

        let first_operand = scanner.stack.len().saturating_sub(pops as usize);
        let result = scanner.step(&operator, offset as u32, first_operand);
        scanner.stack.truncate(first_operand);
        scanner.stack.extend(result);
        // The validator knows the height after branches, and after results that are not followed.
        let height = body.validator.operand_stack_height() as usize;
        scanner.stack.resize(height, Value::Unknown);
    }
    body.operators.finish()?;
    Ok(scanner.found)
}

impl Scanner {
    /// Notes what an instruction does, and returns its result if anything is known of that.
    fn step(
        &mut self,
        operator: &Operator<'_>,
        offset: u32,
        first_operand: usize,
    ) -> Option<Value> {
        use Operator::*;
        let operand = |position: usize| {
            let value = self.stack.get(first_operand + position);
            value.copied().unwrap_or(Value::Unknown)
        };
        let (first, second) = (operand(0), operand(1));
        match *operator {
            I32Const { value } => return Some(Value::Constant((value as u32).into())),
            I64Const { value } => return Some(Value::Constant(value as u64)),
            I32Add | I64Add => return Some(sum(first, second)),
            I32Sub | I64Sub => {
                if let (Value::Global(global), Value::Constant(_)) = (first, second) {
                    self.found.stack_pointers.push(global);
                    return Some(Value::Frame);
                }
            }
            LocalGet { local_index } => return Some(self.local(local_index)),
            LocalSet { local_index } | LocalTee { local_index } => {
                self.locals.insert(local_index, (first, self.basic_block));
                return matches!(operator, LocalTee { .. }).then_some(first);
            }
            GlobalGet { global_index } => {
                self.access(offset, Some(Place::Global(global_index)), Effect::Load);
                return Some(Value::Global(global_index));
            }
            GlobalSet { global_index } => {
                self.access(offset, Some(Place::Global(global_index)), storing(first))
            }
            I32Load { memarg }
            | I64Load { memarg }
            | I32AtomicLoad { memarg }
            | I64AtomicLoad { memarg } => self.access(offset, place(first, memarg), Effect::Load),
            I32Store { memarg }
            | I64Store { memarg }
            | I32AtomicStore { memarg }
            | I64AtomicStore { memarg } => {
                self.access(offset, place(first, memarg), storing(second))
            }
            I32AtomicRmwAdd { memarg } | I64AtomicRmwAdd { memarg } => {
                self.access(offset, place(first, memarg), Effect::Store)
            }
            Call { function_index } | ReturnCall { function_index } => {
                self.found.calls.push(self::Call {
                    offset,
                    callee: function_index,
                    returns: true,
                    constants: Constants::of(&self.stack[first_operand..]),
                })
            }
            MemoryGrow { .. } => self.found.grows_memory = true,
            _ if arenas::may_take_block(operator) => self.found.may_take_arena_block = true,
            Loop { .. } | Else | End | Catch { .. } | CatchAll | Delegate { .. } => {
                self.basic_block += 1
            }
            _ => {}
        }
        None
    }

    /// Where paths have met, a local only may still hold the constant that it was last given.
    fn local(&self, index: u32) -> Value {
        match self.locals.get(&index) {
            Some(&(Value::Constant(value), block)) if block != self.basic_block => near(value),
            Some((value, _)) => *value,
            None => Value::Unknown,
        }
    }

    fn access(&mut self, offset: u32, place: Option<Place>, effect: Effect) {
        self.found.accesses.extend(place.map(|place| Access {
            offset,
            place,
            effect,
        }));
    }
}

impl Constants {
    fn of(arguments: &[Value]) -> Self {
        let mut found = Self::default();
        for (position, argument) in (0..u8::BITS).zip(arguments) {
            if let Value::Constant(value @ 1..) = *argument {
                found.nonzero |= 1 << position;
                found.not_power_of_two |= u8::from(!value.is_power_of_two()) << position;
            }
        }
        found
    }
}

fn near(address: u64) -> Value {
    match (FIRST_STATIC_ADDRESS..END_OF_STATIC_DATA).contains(&address) {
        true => Value::Near(address),
        false => Value::Unknown,
    }
}

fn sum(first: Value, second: Value) -> Value {
    use Value::*;
    match (first, second) {
        (Frame, _) | (_, Frame) => Frame,
        (Near(base), Constant(field)) | (Constant(field), Near(base)) => {
            near(base.wrapping_add(field))
        }
        (Constant(first), Constant(second)) => near(first.wrapping_add(second)),
        (Constant(base) | Near(base), _) | (_, Constant(base) | Near(base)) => near(base),
        _ => Unknown,
    }
}

fn place(address: Value, memarg: MemArg) -> Option<Place> {
    let array = |base: u64| match near(base.wrapping_add(memarg.offset)) {
        Value::Near(start) => Some(Place::Array(start)),
        _ => None,
    };
    match address {
        _ if memarg.memory != 0 => None,
        Value::Constant(base) => Some(Place::Address(base.wrapping_add(memarg.offset))),
        Value::Near(base) => array(base),
        Value::Unknown | Value::Global(_) => array(0),
        Value::Frame => None,
    }
}

fn storing(value: Value) -> Effect {
    match value {
        Value::Constant(_) => Effect::StoreConstant,
        _ => Effect::Store,
    }
}
