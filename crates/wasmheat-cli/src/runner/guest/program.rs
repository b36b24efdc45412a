//! What modules and components have in common, as things to call.

use wasmtime::Store;
use wasmtime_wasi::async_trait;

use super::wasi::Host;

/// Why a run has ended early.
pub enum Stop {
    /// The fault is in what we were asked to run, so there is no profile to write.
    Unlinked(anyhow::Error),
    Guest(wasmtime::Error),
}

impl From<wasmtime::Error> for Stop {
    fn from(error: wasmtime::Error) -> Self {
        Self::Guest(error)
    }
}

/// A compiled guest, with its calls: those of `--setup`, and then the others.
#[async_trait(?Send)]
pub trait Program: Send {
    fn call_count(&self) -> usize;

    /// Whether it is a command, of which an instance can run only once.
    fn is_command(&self) -> bool;

    async fn instantiate(&self, store: &mut Store<Host>) -> Result<Box<dyn Running + '_>, Stop>;
}

/// An instance of a [`Program`].
#[async_trait(?Send)]
pub trait Running {
    /// Runs what must come before any call.
    fn initialize(&self, _store: &mut Store<Host>) -> wasmtime::Result<()> {
        Ok(())
    }

    async fn call(
        &self,
        position: usize,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<Returned<'_>>;

    /// Follows its last call, however that has ended.
    fn end(&self, _store: &mut Store<Host>) {}
}

/// The result of one call.
#[derive(Default)]
pub struct Returned<'a> {
    pub function: &'a str,
    /// What to print. It is only made if it is wanted, as a large result takes long.
    pub text: Option<Box<dyn FnOnce() -> Vec<u8>>>,
    /// The error that the function has returned, if it has.
    pub error: Option<String>,
    /// If it is not what `--expect` gives: what it is, and what that is.
    pub mismatch: Option<[String; 2]>,
}

/// Names the functions that could be invoked.
pub fn list_exports(names: impl Iterator<Item = String>) -> String {
    match listing(names).as_str() {
        "" => "it exports no functions".to_owned(),
        names => format!("it exports {names}"),
    }
}

/// The first few of `names`.
pub fn listing(mut names: impl Iterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(names.by_ref().take(SHOWN)).join(", ");
    match names.count() {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}
