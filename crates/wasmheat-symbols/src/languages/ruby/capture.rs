//! Reading the stack of Ruby's running fiber, with the names that its backtraces have. Nothing here
//! allocates or locks.

use std::ops::Range;

use super::objects::{Internal, Objects};
use crate::image::Read;
use crate::languages::spelled::{BUILT_IN, Speller, Text};

/// Offsets in `rb_execution_context_t`, and in its thread.
const CONTEXT_STACK: u64 = 0;
const CONTEXT_STACK_WORDS: u64 = 4;
const CONTEXT_FRAME: u64 = 8;
const CONTEXT_THREAD: u64 = 0x1c;
const THREAD_WORDS: u64 = 16;

/// `rb_control_frame_t`
const FRAME_BYTES: u64 = 0x1c;
const FRAME_INSTRUCTION: u64 = 0;
const FRAME_CODE: u64 = 8;
const FRAME_ENVIRONMENT: u64 = 0x10;
/// An environment's first word has flags. Its outer one and its method lie before that.
const IS_OUTERMOST: u64 = 2;
const KIND_MASK: u64 = 0x7fff_0001;
const BUILT_IN_FRAME: u64 = 0x5555_0001;

/// `rb_iseq_t` and its body.
const CODE_BODY: u64 = 8;
const BODY_TYPE: u64 = 0;
const BODY_WORDS: u64 = 4;
const BODY_INSTRUCTIONS: u64 = 8;
const BODY_PATH: u64 = 0x34;
const BODY_BASE_LABEL: u64 = 0x38;
const BODY_LABEL: u64 = 0x3c;
const BODY_FIRST_LINE: u64 = 0x40;
const BODY_LINES: u64 = 0x58;
const BODY_LINE_COUNT: u64 = 0x60;
const BODY_LINE_INDEX: u64 = 0x64;
const BODY_PARENT: u64 = 0x70;
const BODY_METHOD: u64 = 0x74;
const LINE_BYTES: u64 = 12;
const METHOD: u64 = 1;
/// The types of the clauses `rescue` and `ensure`.
const CLAUSES: [u64; 2] = [4, 5];
const EVAL: u64 = 6;

/// `rb_method_entry_t` and its definition.
const ENTRY_DEFINITION: u64 = 8;
const ENTRY_OWNER: u64 = 0x10;
const DEFINITION_ID: u64 = 0x14;
/// Blocks and clauses lie no deeper in each other, unless memory is corrupt.
const MAX_NESTING: usize = 256;

/// Whether this is an execution context with a stack, which its thread is running.
pub(super) fn is_context(memory: &[u8], context: u64) -> bool {
    let thread = memory.field(context, CONTEXT_THREAD).unwrap_or(0);
    frames(memory, context).is_some()
        && (0..THREAD_WORDS).any(|word| memory.field(thread, 4 * word) == Some(context))
}

/// Frames grow down from the end of the stack. The outermost is a dummy, and is left out.
fn frames(memory: &[u8], context: u64) -> Option<Range<u64>> {
    let start = memory.field(context, CONTEXT_STACK)?;
    let end = start + 4 * memory.field(context, CONTEXT_STACK_WORDS)?;
    let innermost = memory.field(context, CONTEXT_FRAME)?;
    let is_sound = (start..end).contains(&innermost)
        && (end - innermost) % FRAME_BYTES == 0
        && end <= memory.len() as u64;
    is_sound.then(|| innermost..end - FRAME_BYTES)
}

pub(super) struct Thread<'m> {
    memory: &'m [u8],
    objects: Objects<'m>,
    context: u64,
    symbols: u64,
}

impl<'m> Thread<'m> {
    pub fn new(memory: &'m [u8], context: u64, symbols: u64) -> Self {
        Self {
            memory,
            objects: Objects(memory),
            context,
            symbols,
        }
    }

    pub fn spell(&self, speller: &mut Speller<'_, 'm>) -> Option<()> {
        // A fiber that is starting or has ended has no stack.
        if self.memory.field(self.context, CONTEXT_FRAME)? == 0 {
            return Some(());
        }
        let mut is_under_a_clause = false;
        for frame in frames(self.memory, self.context)?.step_by(FRAME_BYTES as usize) {
            let field = |offset| self.memory.field(frame, offset);
            let environment = field(FRAME_ENVIRONMENT)?;
            let has_room = if field(FRAME_INSTRUCTION)? != 0 {
                let body = self.body(field(FRAME_CODE)?)?;
                // A clause has a frame of its own, which takes the place of its method's.
                let is_clause = CLAUSES.contains(&self.memory.field(body, BODY_TYPE)?);
                std::mem::replace(&mut is_under_a_clause, is_clause)
                    || self.add_code(body, field(FRAME_INSTRUCTION)?, environment, speller)?
            } else if self.memory.field(environment, 0)? & KIND_MASK == BUILT_IN_FRAME {
                self.add_built_in(environment, speller)?
            } else {
                true
            };
            if !has_room {
                break;
            }
        }
        Some(())
    }

    fn add_built_in(&self, environment: u64, speller: &mut Speller<'_, 'm>) -> Option<bool> {
        let entry = self.method_entry(environment)?;
        let id = (self.memory).field(self.memory.field(entry, ENTRY_DEFINITION)?, DEFINITION_ID)?;
        let [owner, separator] = self.owner(entry).unwrap_or_default();
        let name = [owner, separator, self.objects.symbol(self.symbols, id)?];
        Some(speller.add(&name.map(Text::utf8), BUILT_IN, 0, 0))
    }

    fn add_code(
        &self,
        body: u64,
        instruction: u64,
        environment: u64,
        speller: &mut Speller<'_, 'm>,
    ) -> Option<bool> {
        let field = |body, offset| self.memory.field(body, offset);
        let text = |body, offset| self.objects.string(field(body, offset)?);
        let declared = self.enclosing(body, &CLAUSES)?;
        let named = self.enclosing(declared, &[CLAUSES[0], CLAUSES[1], EVAL])?;
        // A block's label is such as `block in each`, and the class goes before the method's name.
        let (label, base) = (text(named, BODY_LABEL)?, text(named, BODY_BASE_LABEL)?);
        let method = self.body(field(named, BODY_METHOD)?)?;
        let entry = (field(method, BODY_TYPE)? == METHOD).then(|| self.method_entry(environment));
        let name = match (
            label.strip_suffix(base),
            entry.flatten().and_then(|it| self.owner(it)),
        ) {
            (Some(prefix), Some([owner, separator])) => [prefix, owner, separator, base],
            _ => [label, b"", b"", b""],
        };
        // A path is a string, or an array of that and the real path.
        let path = field(body, BODY_PATH)?;
        let file = self
            .objects
            .string(self.objects.element(path, 0).unwrap_or(path))?;
        let [first_line, line] = [
            field(declared, BODY_FIRST_LINE)?,
            self.line(body, instruction)?,
        ]
        .map(|line| (line as i32).max(0) as u32);
        Some(speller.add(&name.map(Text::utf8), Text::utf8(file), first_line, line))
    }

    fn body(&self, code: u64) -> Option<u64> {
        (self.memory.field(code, CODE_BODY)).filter(|_| self.objects.is(code, Internal::Code))
    }

    /// The body itself, or the nearest around it, that is of none of these types.
    fn enclosing(&self, mut body: u64, types: &[u64]) -> Option<u64> {
        for _ in 0..MAX_NESTING {
            let parent = self.memory.field(body, BODY_PARENT)?;
            if parent == 0 || !types.contains(&self.memory.field(body, BODY_TYPE)?) {
                return Some(body);
            }
            body = self.body(parent)?;
        }
        None
    }

    fn method_entry(&self, mut environment: u64) -> Option<u64> {
        for _ in 0..MAX_NESTING {
            let before = |words: u64| self.memory.field(environment.checked_sub(4 * words)?, 0);
            let mut entry = before(2)?;
            // A method that has matched a regular expression keeps its entry behind the result.
            if self.objects.is(entry, Internal::SpecialVariables) {
                entry = self.memory.field(entry, 4)?;
            }
            if self.objects.is(entry, Internal::MethodEntry) {
                return Some(entry);
            }
            let has_outer = self.memory.field(environment, 0)? & IS_OUTERMOST == 0;
            environment = before(1).filter(|_| has_outer)? & !3;
        }
        None
    }

    fn owner(&self, entry: u64) -> Option<[&'m [u8]; 2]> {
        self.objects.owner(self.memory.field(entry, ENTRY_OWNER)?)
    }

    /// `instruction` points after the one that is running.
    fn line(&self, body: u64, instruction: u64) -> Option<u64> {
        let field = |offset| self.memory.field(body, offset);
        let words = instruction.checked_sub(field(BODY_INSTRUCTIONS)?)? / 4;
        let position = words.saturating_sub(1);
        let entry = match field(BODY_LINE_COUNT)? {
            _ if words > field(BODY_WORDS)? => return None,
            0 => return Some(0),
            1 => 0,
            _ => rank(self.memory, field(BODY_LINE_INDEX)?, position)?.saturating_sub(1),
        };
        self.memory.field(field(BODY_LINES)?, entry * LINE_BYTES)
    }
}

/// How many entries of a table of lines start at or before `position`.
///
/// The index has that number in 7 bits for each of the first 54 positions. For each further 512, it has
/// the number before them, that before each 64 of them in 9 bits, and a bit for each position.
fn rank(memory: &[u8], index: u64, position: u64) -> Option<u64> {
    const DIRECT: u64 = 54;
    const BLOCK_BYTES: u64 = 80;
    let Some(rest) = position.checked_sub(DIRECT) else {
        return Some(memory.u64_at(index + position / 9 * 8)? >> (position % 9 * 7) & 0x7f);
    };
    let (block, word) = (
        index + DIRECT / 9 * 8 + rest / 512 * BLOCK_BYTES,
        rest % 512 / 64,
    );
    let before_word = match word.checked_sub(1) {
        Some(field) => memory.u64_at(block + 8)? >> (9 * field) & 0x1ff,
        None => 0,
    };
    let bits = memory.u64_at(block + 16 + 8 * word)? << (63 - rest % 64);
    Some(u64::from(memory.u32_at(block)?) + before_word + u64::from(bits.count_ones()))
}
