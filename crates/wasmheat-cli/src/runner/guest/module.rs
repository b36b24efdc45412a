//! Running a core module on WASI p1.

use anyhow::{Context, Result, bail, ensure};
use wasmheat::Wasm;
use wasmheat_wasm::Index;
use wasmtime::{
    ExternType, FuncType, Instance, InstancePre, Linker, Module, Store, Trap, Val, ValType,
};
use wasmtime_wasi::I32Exit;

use super::wasi::Host;
use super::{Arguments, Outcome, Stubs, imports};
use crate::terminal;

/// What a command adds to the run of a core module.
pub trait Hooks: Send + 'static {
    /// Defines more imports.
    fn link(&self, _linker: &mut Linker<Host>) -> wasmtime::Result<()> {
        Ok(())
    }

    /// Sees the instance once the guest has ended, however it did.
    fn inspect(&self, _instance: Instance, _store: &mut Store<Host>) {}
}

pub struct ModuleProgram {
    pub hooks: Option<Box<dyn Hooks>>,
    module: Module,
    preloads: Vec<(String, Module)>,
    linker: Linker<Host>,
    stubs: Option<Stubs>,
    /// The export to call, and its arguments.
    entry: Option<(String, Vec<Val>)>,
    has_start_function: bool,
}

impl ModuleProgram {
    pub fn new(
        module: Module,
        wasm: &Wasm,
        preloads: Vec<(String, Module)>,
        arguments: &Arguments,
        stubs: &Stubs,
    ) -> Result<Self> {
        let mut linker = Linker::new(module.engine());
        linker.allow_unknown_exports(true);
        wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
        wasmtime_wasi::p0::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
        Ok(Self {
            hooks: None,
            entry: entry(&module, arguments)?,
            has_start_function: (Index::parse(wasm.bytes())?.modules.iter())
                .any(|it| it.start.is_some()),
            stubs: arguments.stub_imports.then(|| stubs.clone()),
            module,
            preloads,
            linker,
        })
    }

    pub fn run(mut self, store: &mut Store<Host>) -> Outcome {
        match self.link(store) {
            // A run that succeeds with no work done would pass any limit on its cost.
            Ok(_) if self.entry.is_none() && !self.has_start_function => bail!(
                "the module has no `_start`; name a function with --invoke: {}",
                exports(&self.module)
            ),
            Ok(linked) => Ok(self.call(&linked, store)),
            // A preloaded module has run by now, and may have ended the program.
            Err(error) if error.is::<Trap>() || error.is::<I32Exit>() => Ok(Err(error)),
            Err(error) if error.is::<imports::Missing>() => Err(error.into()),
            Err(error) => Err(anyhow::Error::from(error).context("cannot link the module")),
        }
    }

    fn link(&mut self, store: &mut Store<Host>) -> wasmtime::Result<InstancePre<Host>> {
        if let Some(clock) = &store.data().fixed_clock {
            clock.follow_sleeps(&mut self.linker)?;
        }
        if let Some(hooks) = &self.hooks {
            hooks.link(&mut self.linker)?;
        }
        let provide =
            |linker: &mut Linker<Host>, store: &mut Store<Host>, module: &Module| match &self.stubs
            {
                Some(stubs) => stubs.define(linker, store, module),
                None => Ok(imports::check(linker, store, module)?),
            };
        for (name, module) in &self.preloads {
            provide(&mut self.linker, store, module)?;
            self.linker.module(&mut *store, name, module)?;
        }
        provide(&mut self.linker, store, &self.module)?;
        self.linker.instantiate_pre(&self.module)
    }

    fn call(&self, linked: &InstancePre<Host>, store: &mut Store<Host>) -> wasmtime::Result<()> {
        let instance = linked.instantiate(&mut *store)?;
        let result = self.enter(instance, store);
        if let Some(hooks) = &self.hooks {
            hooks.inspect(instance, store);
        }
        result
    }

    fn enter(&self, instance: Instance, store: &mut Store<Host>) -> wasmtime::Result<()> {
        if let Some(initialize) = instance.get_func(&mut *store, "_initialize") {
            initialize.call(&mut *store, &[], &mut [])?;
        }
        let entry = self.entry.as_ref();
        if entry.is_none() && self.module.exports().any(|it| it.ty().func().is_some()) {
            terminal::warning(&format!(
                "the module has no `_start`, so only its start function ran; name another with --invoke: {}",
                exports(&self.module)
            ));
        }
        let Some((function, arguments)) = entry
            .and_then(|(name, arguments)| Some((instance.get_func(&mut *store, name)?, arguments)))
        else {
            return Ok(());
        };
        let mut results = vec![Val::I32(0); function.ty(&*store).results().len()];
        function.call(&mut *store, arguments, &mut results)?;
        let lines: String = results
            .iter()
            .map(|value| format_result(value) + "\n")
            .collect();
        terminal::print(&lines).map_err(wasmtime::Error::from_anyhow)
    }
}

fn entry(module: &Module, arguments: &Arguments) -> Result<Option<(String, Vec<Val>)>> {
    let function = |name: &str| Some((name.to_owned(), module.get_export(name)?.func()?.clone()));
    let advice = |name: &str| match name.ends_with(')') {
        true => "give --invoke the name alone, and put its arguments after the module".to_owned(),
        false => exports(module),
    };
    let found = match &arguments.invoke {
        Some(name) => Some(function(name).with_context(|| {
            format!("the module exports no function `{name}`; {}", advice(name))
        })?),
        None => function("").or_else(|| function("_start")),
    };
    let Some((name, ty)) = found else {
        return Ok(None);
    };
    let values = parse_arguments(&ty, &arguments.command[1..])
        .with_context(|| format!("cannot call `{name}`"))?;
    Ok(Some((name, values)))
}

fn exports(module: &Module) -> String {
    let functions = (module.exports()).filter(|export| matches!(export.ty(), ExternType::Func(_)));
    let names = functions.map(|export| export.name().to_owned());
    super::list_exports(names.filter(|name| name != "_initialize"))
}

fn parse_arguments(ty: &FuncType, texts: &[String]) -> Result<Vec<Val>> {
    let wanted = ty.params().len();
    ensure!(
        texts.len() >= wanted,
        "it takes {wanted} argument{} after the module's name, and got {}",
        if wanted == 1 { "" } else { "s" },
        texts.len()
    );
    let parse = |ty: &ValType, text: &str| {
        let (digits, radix) = text
            .strip_prefix("0x")
            .or(text.strip_prefix("0X"))
            .map_or((text, 10), |hex| (hex, 16));
        Ok(match ty {
            ValType::I32 => Val::I32(i32::from_str_radix(digits, radix)?),
            ValType::I64 => Val::I64(i64::from_str_radix(digits, radix)?),
            ValType::F32 => text.parse::<f32>()?.into(),
            ValType::F64 => text.parse::<f64>()?.into(),
            _ => bail!("only numbers can be given on a command line"),
        })
    };
    let values = ty.params().zip(texts);
    values
        .map(|(ty, text)| {
            parse(&ty, text).with_context(|| format!("`{text}` is not a value of type {ty}"))
        })
        .collect()
}

/// In Wasmtime's spelling, so that scripts read the same from both.
fn format_result(value: &Val) -> String {
    let reference =
        |kind: &str, is_null: bool| format!("<{}{kind}>", if is_null { "null " } else { "" });
    match value {
        Val::I32(number) => number.to_string(),
        Val::I64(number) => number.to_string(),
        Val::F32(bits) => f32::from_bits(*bits).to_string(),
        Val::F64(bits) => f64::from_bits(*bits).to_string(),
        Val::V128(vector) => vector.as_u128().to_string(),
        Val::FuncRef(target) => reference("funcref", target.is_none()),
        Val::ExternRef(target) => reference("externref", target.is_none()),
        Val::AnyRef(target) => reference("anyref", target.is_none()),
        Val::ExnRef(target) => reference("exnref", target.is_none()),
        Val::ContRef(target) => reference("contref", target.is_none()),
    }
}
