//! Who refers to the functions of a core module.

use wasmparser::{
    BinaryReader, ConstExpr, ElementItems, ElementKind, ElementSectionReader, GlobalSectionReader,
    Operator, TableInit, TableSectionReader,
};

use crate::module::CoreModule;

const TABLE_SECTION: u8 = 4;
const GLOBAL_SECTION: u8 = 6;
const ELEMENT_SECTION: u8 = 9;

/// What holds a reference outside the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A table, or a segment that can be copied into one.
    Table,
    /// A segment that only allows code to take the reference.
    Declaration,
    /// The global of this index.
    Global(u32),
}

/// What a reference leads to, by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Referent {
    /// A function.
    Function(u32),
    /// A global, whose value may hold more references.
    Global(u32),
}

impl Referent {
    /// What an instruction calls or reads, if it names that.
    pub fn of(operator: &Operator<'_>) -> Option<Self> {
        match *operator {
            Operator::Call { function_index }
            | Operator::ReturnCall { function_index }
            | Operator::RefFunc { function_index } => Some(Self::Function(function_index)),
            Operator::GlobalGet { global_index } => Some(Self::Global(global_index)),
            _ => None,
        }
    }
}

impl CoreModule {
    /// The references in its segments, and in the first values of its globals and tables. The
    /// indices are not checked.
    pub fn references(&self, file: &[u8]) -> wasmparser::Result<Vec<(Holder, Referent)>> {
        let (mut found, mut expressions) = (Vec::new(), Vec::<(Holder, ConstExpr<'_>)>::new());
        let imported = self.globals.iter().filter(|it| it.import_name.is_some());
        let first_global = imported.count() as u32;
        for section in &self.sections {
            let reader = BinaryReader::new(&file[section.content.clone()], section.content.start);
            match section.id {
                ELEMENT_SECTION => {
                    for segment in ElementSectionReader::new(reader)? {
                        let segment = segment?;
                        let holder = match segment.kind {
                            ElementKind::Declared => Holder::Declaration,
                            _ => Holder::Table,
                        };
                        match segment.items {
                            ElementItems::Functions(items) => {
                                for function in items {
                                    found.push((holder, Referent::Function(function?)));
                                }
                            }
                            ElementItems::Expressions(_, items) => {
                                for expression in items {
                                    expressions.push((holder, expression?));
                                }
                            }
                        }
                    }
                }
                GLOBAL_SECTION => {
                    for (index, global) in (first_global..).zip(GlobalSectionReader::new(reader)?) {
                        expressions.push((Holder::Global(index), global?.init_expr));
                    }
                }
                TABLE_SECTION => {
                    for table in TableSectionReader::new(reader)? {
                        if let TableInit::Expr(expression) = table?.init {
                            expressions.push((Holder::Table, expression));
                        }
                    }
                }
                _ => {}
            }
        }
        for (holder, expression) in expressions {
            for operator in expression.get_operators_reader() {
                found.extend(Referent::of(&operator?).map(|referent| (holder, referent)));
            }
        }
        Ok(found)
    }
}
