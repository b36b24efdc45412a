//! Why a piece of DWARF was refused.

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum DwarfError {
    #[error("{0}")]
    Malformed(#[from] gimli::Error),
    #[error("its functions do not line up with the code, as if a tool had changed the code since")]
    Stale,
    #[error(
        "some entries do not line up with the code, as when the linker has kept another file's copy of an inline function"
    )]
    Misplaced,
    #[error("its inlined calls nest deeper than the limit of {0}")]
    TooDeep(usize),
    #[error("its entries share so much that they would take many times their size to read")]
    TooCostly,
}
