//! Which import a call instruction reached, once it is known to have left the guest.

use std::collections::BTreeSet;

use wasmparser::{BinaryReader, Operator, OperatorsReader};

use crate::binary::Binary;
use crate::module::{CoreModule, read_body};
use crate::offset::FileOffset;

/// Tail calls are followed through this many functions at most.
const MAX_TAIL_CALL_CHAIN: usize = 64;

/// What an instruction that left the guest has called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee<'a> {
    /// This import.
    Import {
        /// The name of the module that it is imported from.
        module: &'a str,
        /// Its own name.
        name: &'a str,
    },
    /// A host function that the code alone cannot tell.
    Unknown,
    /// The instruction is no call, so the engine did its work.
    NotACall,
}

impl Binary {
    /// `None` where a function's body starts, and outside one.
    pub fn instruction_at(&self, site: FileOffset) -> Option<Operator<'_>> {
        let (_, body) = self.module_at(site)?.function_at(site)?;
        let rest = self
            .bytes()
            .get(site.index()..body.end)
            .filter(|_| site.index() > body.start)?;
        OperatorsReader::new(BinaryReader::new(rest, site.index()))
            .read()
            .ok()
    }

    /// What the instruction at `site` called, given that it ended up in the host.
    pub fn host_callee(&self, site: FileOffset) -> Callee<'_> {
        let Some(module) = self.module_at(site).filter(|_| !self.is_outline) else {
            return Callee::Unknown;
        };
        if module.function_at(site).is_none() {
            return Callee::Unknown;
        }
        let import = match self.instruction_at(site) {
            Some(Operator::Call { function_index } | Operator::ReturnCall { function_index }) => {
                self.import_behind(module, function_index)
            }
            Some(
                Operator::CallIndirect { type_index, .. }
                | Operator::ReturnCallIndirect { type_index, .. },
            ) => only_import_in_table(module, type_index),
            Some(Operator::CallRef { .. } | Operator::ReturnCallRef { .. }) => None,
            _ => return Callee::NotACall,
        };
        import.map_or(Callee::Unknown, |index| {
            let import = &module.imports[index as usize];
            Callee::Import {
                module: &import.module,
                name: &import.name,
            }
        })
    }

    /// Whether the function at `offset` only hands its arguments to a fixed table slot.
    ///
    /// Components reach most imports through such a shim, so its caller knows the import's name.
    pub fn is_import_shim(&self, offset: FileOffset) -> bool {
        let rest_of_body = || {
            let (_, body) = self.module_at(offset)?.function_at(offset)?;
            let operators = read_body(self.bytes(), body).get_operators_reader().ok()?;
            let rest = (operators.into_iter().map_while(Result::ok))
                .skip_while(|operator| matches!(operator, Operator::LocalGet { .. }));
            Some(rest.take(4).collect::<Vec<_>>())
        };
        self.is_component()
            && matches!(
                rest_of_body().as_deref(),
                Some([
                    Operator::I32Const { .. },
                    Operator::CallIndirect { .. },
                    Operator::End
                ])
            )
    }

    /// The import that `function` is, or the only one that its tail calls can reach.
    fn import_behind(&self, module: &CoreModule, function: u32) -> Option<u32> {
        let mut reached = BTreeSet::from([function]);
        let mut unread = vec![function];
        while let Some(function) = unread.pop() {
            let Some(body) = module.body(function) else {
                continue;
            };
            for operator in read_body(self.bytes(), body).get_operators_reader().ok()? {
                match operator.ok()? {
                    Operator::ReturnCall { function_index } if reached.insert(function_index) => {
                        unread.push(function_index);
                    }
                    Operator::ReturnCallIndirect { .. } | Operator::ReturnCallRef { .. } => {
                        return None;
                    }
                    _ => {}
                }
            }
            if reached.len() > MAX_TAIL_CALL_CHAIN {
                return None;
            }
        }
        only(reached.range(..module.imports.len() as u32).copied())
    }
}

fn only_import_in_table(module: &CoreModule, type_index: u32) -> Option<u32> {
    // Code outside the module can put any function in a table that it shares.
    if module.imported_tables > 0 || module.exports_a_table {
        return None;
    }
    let candidates = (0..).zip(&module.imports);
    only(candidates.filter_map(|(index, import)| {
        (import.in_table && import.type_index == type_index).then_some(index)
    }))
}

fn only(mut candidates: impl Iterator<Item = u32>) -> Option<u32> {
    candidates.next().filter(|_| candidates.next().is_none())
}
