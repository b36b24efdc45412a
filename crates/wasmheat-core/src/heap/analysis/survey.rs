//! Finding the allocators of one core module, and the parameters that each was compiled to.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use wasmheat_rewrite::Error;
use wasmheat_rewrite::heap::{Allocator, Constants, Convention, ScannedModule};
use wasmheat_symbols::{NamedFunction, demangle};
use wasmheat_wasm::CoreModule;

use super::call_graph::{CallGraph, Functions};
use super::stripped_quickjs;
use crate::heap::allocators::{self, AllocatorList, Family, KnownAllocator};
use crate::wasm::Wasm;

pub(super) struct Survey<'a> {
    pub wasm: &'a Wasm,
    /// The module's position in the file.
    pub module: usize,
    /// The functions that have an allocator's name, by index.
    pub found: BTreeMap<u32, Found<'a>>,
    /// Where DWARF says that an allocator was inlined, in the order of the file.
    pub inlined: Vec<InlinedCopy<'a>>,
    pub graph: CallGraph,
    /// Whether some of `found` have no names, and are known only as those that QuickJS calls.
    pub has_inferred_allocators: bool,
    /// The other functions whose names have passed [`AllocatorList::may_know`].
    others: Vec<NamedFunction>,
}

/// A function with an allocator's name.
pub(super) struct Found<'a> {
    pub function: NamedFunction,
    pub known: &'a KnownAllocator,
    /// `None` if its parameters are not those of any such allocator.
    pub signature: Option<&'a Allocator>,
    pub parameter_count: usize,
}

/// One stretch of the code of an inlined call.
pub(super) struct InlinedCopy<'a> {
    pub code: Range<u32>,
    pub name: String,
    /// `None` for one of an allocator's [internals](allocators::is_internal).
    pub known: Option<&'a KnownAllocator>,
}

impl<'a> Survey<'a> {
    pub fn of(
        wasm: &'a Wasm,
        module: &ScannedModule<'_>,
        list: &'a AllocatorList,
    ) -> Result<Self, Error> {
        let position = module.position();
        let mut survey = Self {
            wasm,
            module: position,
            found: BTreeMap::new(),
            inlined: Vec::new(),
            graph: CallGraph::default(),
            has_inferred_allocators: false,
            others: Vec::new(),
        };
        if !module.has_memory() {
            return Ok(survey);
        }
        let mut functions = wasm
            .symbolizer()
            .functions(position, &|it| list.may_know(it));
        let numbered = list.described().filter(|_| !wasm.is_component());
        functions.extend(
            numbered
                .filter_map(|known| by_number(&wasm.binary.modules()[position], &known.pattern)),
        );
        let functions = functions.into_iter().map(|function| {
            let known = Vec::from_iter(list.find(&function.name));
            (function, known)
        });
        let functions = Vec::from_iter(functions);
        // An allocator whose stack is in memory is never inlined, so its callers need not be read.
        let mut known = functions.iter().flat_map(|(_, known)| known);
        let is_never_inlined =
            known.any(|it| it.signatures[0].convention == Convention::MemoryStack);
        if !is_never_inlined {
            survey.graph = CallGraph::new(module.functions()?);
        }
        let candidates = functions.iter().filter(|(_, known)| !known.is_empty());
        let constants = survey
            .graph
            .constants(&candidates.map(|it| it.0.index).collect());
        for (function, known) in functions {
            let constants = constants.get(&function.index).copied().unwrap_or_default();
            for known in &known {
                survey.consider(module, &function, constants, known);
            }
            survey.others.extend(known.is_empty().then_some(function));
        }
        if survey
            .probed()
            .all(|it| it.function.is_export_alone && it.known.family != Family::C)
        {
            for function in stripped_quickjs::allocators(&wasm.binary, module, &survey.graph) {
                survey.has_inferred_allocators = true;
                for known in list.find(&function.name) {
                    survey.consider(module, &function, Constants::default(), known);
                }
            }
        }
        if !is_never_inlined
            && (list.described().next().is_some() || !survey.has_only_libc_s_heap())
        {
            survey.inlined = inlined_copies(wasm, position, list);
        }
        Ok(survey)
    }

    /// Whether the C library's allocator is the only one. Its state is at fixed addresses, so its
    /// copies show without DWARF, which takes longer to search than all else.
    fn has_only_libc_s_heap(&self) -> bool {
        let has = |names: &[&str]| {
            let mut probed = self.probed().map(|found| &found.function.name);
            probed.any(|name| names.iter().any(|end| name.ends_with(end)))
        };
        let is_rust = !self
            .others(|name| name.contains("alloc::raw_vec::"))
            .is_empty();
        let allocators = (self.graph).reachable(&self.found.keys().copied().collect(), |_| true);
        let mut growers = self.graph.iter().filter(|(_, it)| it.grows_memory);
        has(&["dlmalloc", "emscripten_builtin_malloc"])
            && (!is_rust || has(&["__rdl_alloc"]))
            && self.probed().all(|found| found.known.family != Family::Zig)
            && growers.all(|(index, _)| allocators.contains(&index))
    }

    /// A function can have several names, and a name several meanings. The first that fits counts.
    fn consider(
        &mut self,
        module: &ScannedModule<'_>,
        function: &NamedFunction,
        constants: Constants,
        known: &'a KnownAllocator,
    ) {
        let fitting = || (known.signatures.iter()).filter(|it| module.fits(function.index, it));
        // The constants only choose between lists of one length.
        let signature =
            (fitting().find(|it| it.agrees_with(constants))).or_else(|| fitting().next());
        let is_better = match self.found.get(&function.index) {
            Some(earlier) => earlier.signature.is_none() && signature.is_some(),
            // A description that fits nothing is reported once, for all guests.
            None => signature.is_some() || known.family != Family::Described,
        };
        if is_better {
            let found = Found {
                function: function.clone(),
                known,
                signature,
                parameter_count: module.arity(function.index).map_or(0, |[count, _]| count),
            };
            self.found.insert(function.index, found);
        }
    }

    /// The functions that get probes.
    pub fn probed(&self) -> impl Iterator<Item = &Found<'a>> {
        self.found.values().filter(|it| it.signature.is_some())
    }

    pub fn is_probed(&self, function: u32) -> bool {
        (self.found.get(&function)).is_some_and(|it| it.signature.is_some())
    }

    /// Functions without an allocator's name whose demangled name is `wanted`.
    pub fn others(&self, wanted: impl Fn(&str) -> bool) -> Functions {
        let others = self.others.iter().filter(|it| wanted(&it.name));
        others.map(|function| function.index).collect()
    }

    /// The probed functions that are `wanted`, and those that call one of them.
    ///
    /// A call of any of these is seen, at least on some path. Longer chains are not followed, as
    /// nearly every function leads to an allocator in the end.
    pub fn gateways(&self, wanted: impl Fn(&KnownAllocator) -> bool) -> Functions {
        let probed = self.probed().filter(|it| wanted(it.known));
        let probed = probed.map(|it| it.function.index);
        (probed.flat_map(|it| self.graph.callers(it).chain([it]))).collect()
    }

    /// Whether a function calls one of `gateways` other than itself.
    pub fn passes_on(&self, function: u32, gateways: &Functions) -> bool {
        (self.graph.callees(function)).any(|it| it != function && gateways.contains(&it))
    }
}

fn inlined_copies<'a>(wasm: &Wasm, module: usize, list: &'a AllocatorList) -> Vec<InlinedCopy<'a>> {
    let mut meanings = HashMap::new();
    let is_wanted = |name: &str| list.knows(name) || allocators::is_internal(name);
    let is_wanted = |mangled: &str| list.may_know(mangled) && is_wanted(&demangle(mangled));
    let calls = wasm.symbolizer().inlined_calls(module, &is_wanted);
    let copies = calls.into_iter().map(|(code, name)| InlinedCopy {
        code: code.start.0..code.end.0,
        known: *(meanings.entry(name.clone())).or_insert_with(|| list.find(&name).next()),
        name,
    });
    let mut copies = Vec::from_iter(copies);
    copies.sort_by_key(|copy| copy.code.start);
    copies
}

/// The function that a profile of a stripped module calls `name`, such as `func[12]`.
fn by_number(module: &CoreModule, name: &str) -> Option<NamedFunction> {
    let index = name
        .strip_prefix("func[")?
        .strip_suffix(']')?
        .parse()
        .ok()?;
    module.body(index)?;
    Some(NamedFunction {
        index,
        name: name.to_owned(),
        is_export_alone: false,
    })
}
