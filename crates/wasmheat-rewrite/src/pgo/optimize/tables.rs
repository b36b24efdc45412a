//! Which function a table holds at an index, where that is certain for the instance's whole life.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wasmparser::{BinaryReaderError, ConstExpr, ElementItems, ElementKind, ExternalKind, Operator};

use super::Reason;
use crate::edit::module::Module;

pub(super) struct Tables {
    /// By table and index.
    functions: HashMap<(u32, u64), u32>,
    uncertain: BTreeMap<u32, Reason>,
    pub exported: BTreeSet<u32>,
}

impl Tables {
    pub fn new(
        module: &Module<'_>,
        changed: &BTreeSet<u32>,
        trusts_exports: bool,
    ) -> Result<Self, BinaryReaderError> {
        let exports = module.exports.iter();
        let exported = exports.filter(|export| export.kind == ExternalKind::Table);
        let exported: BTreeSet<_> = exported.map(|export| export.index).collect();
        // Of several reasons, the later stands, as no promise lifts it.
        let (mut functions, mut uncertain) = (HashMap::new(), BTreeMap::new());
        if !trusts_exports {
            uncertain.extend(exported.iter().map(|&table| (table, Reason::TableExported)));
        }
        // Once an imported table holds the module's functions, they can run even if a later segment
        // does not fit, and instantiation stops there.
        let (mut has_escaped, mut may_be_unwritten) = (false, false);
        for element in &module.elements {
            let ElementKind::Active {
                table_index,
                offset_expr,
            } = &element.kind
            else {
                continue;
            };
            let table = table_index.unwrap_or(0);
            let items = items(&element.items)?;
            let offset = match only_operator(offset_expr) {
                Some(Operator::I32Const { value }) => Some(u64::from(value as u32)),
                Some(Operator::I64Const { value }) => Some(value as u64),
                _ => None,
            };
            let end = offset.and_then(|offset| offset.checked_add(items.len() as u64));
            let fits = end.is_some_and(|end| end <= module.tables[table as usize].initial);
            may_be_unwritten |= has_escaped && !fits;
            has_escaped |= table < module.imported_tables;
            let Some(offset) = offset else {
                uncertain.insert(table, Reason::TableOffsetUnknown);
                continue;
            };
            for (index, item) in (offset..=u64::MAX).zip(items) {
                match item.filter(|_| !may_be_unwritten) {
                    Some(function) => functions.insert((table, index), function),
                    None => functions.remove(&(table, index)),
                };
            }
        }
        uncertain.extend(changed.iter().map(|&table| (table, Reason::TableChanged)));
        uncertain.extend((0..module.imported_tables).map(|table| (table, Reason::TableImported)));
        Ok(Self {
            functions,
            uncertain,
            exported,
        })
    }

    pub fn function_at(&self, table: u32, index: u32) -> Result<u32, Reason> {
        if let Some(&reason) = self.uncertain.get(&table) {
            return Err(reason);
        }
        let function = self.functions.get(&(table, index.into()));
        function.copied().ok_or(Reason::CalleeUnknown)
    }
}

/// `None` for an item that is null or comes from elsewhere.
fn items(items: &ElementItems<'_>) -> Result<Vec<Option<u32>>, BinaryReaderError> {
    let function = |item: ConstExpr<'_>| match only_operator(&item)? {
        Operator::RefFunc { function_index } => Some(function_index),
        _ => None,
    };
    match items.clone() {
        ElementItems::Functions(all) => all.into_iter().map(|item| item.map(Some)).collect(),
        ElementItems::Expressions(_, all) => {
            all.into_iter().map(|item| item.map(function)).collect()
        }
    }
}

fn only_operator<'a>(expression: &ConstExpr<'a>) -> Option<Operator<'a>> {
    let mut operators = expression.get_operators_reader();
    let first = operators.read().ok()?;
    operators.is_end_then_eof().then_some(first)
}
