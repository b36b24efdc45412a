//! Reading and validating one function.

use std::ops::Range;

use wasmparser::{
    Catch, FuncToValidate, FuncValidator, FuncValidatorAllocations, FunctionBody, OperatorsReader,
    Result, TryTable, ValidatorResources,
};

/// A function that has a body.
pub(crate) struct Function<'a> {
    context: FuncToValidate<ValidatorResources>,
    pub body: FunctionBody<'a>,
}

/// A function that is being read.
pub(crate) struct Body<'a> {
    /// Where it lies in the file.
    pub range: Range<usize>,
    pub bytes: &'a [u8],
    pub operators: OperatorsReader<'a>,
    /// The pass feeds it each operator, and may ask it about the operand stack.
    pub validator: FuncValidator<ValidatorResources>,
}

impl<'a> Function<'a> {
    pub fn new(context: FuncToValidate<ValidatorResources>, body: FunctionBody<'a>) -> Self {
        Self { context, body }
    }

    pub fn index(&self) -> u32 {
        self.context.index
    }

    pub fn type_index(&self) -> u32 {
        self.context.ty
    }

    /// Where its body lies in the file.
    pub fn range(&self) -> Range<usize> {
        self.body.range()
    }

    /// What the validator knows of its module.
    pub fn resources(&self) -> &ValidatorResources {
        &self.context.resources
    }

    /// Reads it up to its first instruction.
    pub fn open(&self, allocations: FuncValidatorAllocations) -> Result<Body<'a>> {
        let context = FuncToValidate {
            resources: self.context.resources.clone(),
            ..self.context
        };
        let mut validator = context.into_validator(allocations);
        let mut reader = self.body.get_binary_reader();
        reader.set_features(*validator.features());
        validator.read_locals(&mut reader)?;
        Ok(Body {
            range: self.range(),
            bytes: self.body.as_bytes(),
            operators: OperatorsReader::new(reader),
            validator,
        })
    }
}

impl Body<'_> {
    /// Validates the rest of it.
    pub fn pass_all_instructions(&mut self) -> Result<()> {
        self.pass_instructions(|_| true)?;
        self.operators.finish()
    }

    /// Validates the instructions up to the next one that branches, calls, uses a table or may take
    /// a length.
    pub fn pass_plain_instructions(&mut self) -> Result<()> {
        // `drop` and `select`; variables; loads and stores; constants and arithmetic.
        self.pass_instructions(
            |opcode| matches!(opcode, 0x1a..=0x1c | 0x20..=0x24 | 0x28..=0x3f | 0x41..=0xc4),
        )
    }

    /// Validates instructions for as long as their first byte is `of_no_interest`.
    ///
    /// Most are, and not decoding them into operators halves the time.
    pub fn pass_instructions(&mut self, of_no_interest: impl Fn(u8) -> bool) -> Result<()> {
        loop {
            let offset = self.operators.original_position();
            match self.bytes.get(offset - self.range.start) {
                Some(&opcode) if of_no_interest(opcode) => {
                    (self.operators).visit_operator(&mut self.validator.visitor(offset))??
                }
                _ => return Ok(()),
            }
        }
    }
}

/// The depth of the label that each handler branches to.
pub(crate) fn handler_labels(table: &TryTable) -> impl Iterator<Item = u32> {
    table.catches.iter().map(|catch| match *catch {
        Catch::One { label, .. }
        | Catch::OneRef { label, .. }
        | Catch::All { label }
        | Catch::AllRef { label } => label,
    })
}
