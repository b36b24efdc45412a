//! Running a script on ruby.wasm's builds, which are made for a JavaScript host and have no `_start`.

use anyhow::{Result, ensure};
use wasmtime::{Instance, Linker, Module, Store, bail};

use super::buffers::Buffers;
use crate::runner::guest::arguments::Arguments;
use crate::runner::guest::wasi::Host;

const INIT: &str = "ruby-init: func(args: list<string>) -> ()";
const EVAL: &str = "rb-eval-string-protect: func(str: string) -> tuple<handle<rb-abi-value>, s32>";
/// The modules of the imports that lead to JavaScript, and of those that keep handles.
const JAVASCRIPT: &str = "rb-js-abi-host";
const HANDLES: &str = "canonical_abi";

/// [`INIT`] takes Ruby's options and sets `$0`, but runs nothing. No export ends Ruby, so this also
/// does what `ruby` does last: report an error, run the blocks of `at_exit`, and flush.
const MAIN: &str = r#"
  ->(last) {
    Kernel.define_method(:at_exit) { |&block| last.push(block).last }
    Kernel.module_eval { module_function :at_exit }
    status = 0
    run = ->(work) do
      work.call
    rescue SystemExit => error
      status = error.status
    rescue Exception => error
      $stderr.write(error.full_message)
      status = 1
    end
    run.(-> { RubyVM::InstructionSequence.compile_file($0).eval })
    run.(last.pop) until last.empty?
    [$stdout, $stderr, STDOUT].each(&:flush)
    exit!(status)
  }.([])"#;

/// One run of a script.
pub struct Ruby {
    buffers: Buffers,
    /// The command line of `ruby`.
    words: Vec<String>,
}

impl Ruby {
    /// `None` for any other module, and for one whose exports the user calls.
    pub fn new(module: &Module, arguments: &Arguments) -> Result<Option<Self>> {
        let is_ruby = [INIT, EVAL].iter().all(|it| module.get_export(it).is_some());
        if !is_ruby || !arguments.invoke.is_empty() {
            return Ok(None);
        }
        let given = &arguments.command[1..];
        let mut options = given.iter().take_while(|word| word.starts_with('-'));
        ensure!(
            options.clone().count() < given.len() && !options.any(|it| it.starts_with("-e")),
            "this is Ruby, and needs the file of a script, as in `--dir . ruby.wasm script.rb`"
        );
        let words = ["ruby", "-EUTF-8"].map(str::to_owned).into_iter();
        Ok(Some(Self {
            buffers: Buffers::new(module, arguments)?,
            words: words.chain(given.iter().cloned()).collect(),
        }))
    }

    /// Stands in for the JavaScript host.
    pub fn link(linker: &mut Linker<Host>, module: &Module) -> wasmtime::Result<()> {
        for import in module.imports() {
            let (from, name) = (import.module(), import.name());
            match import.ty().func().cloned() {
                // A handle can be the value itself, as none is kept.
                Some(ty) if from == HANDLES => linker.func_new(from, name, ty, |_, given, results| {
                    results.iter_mut().zip(given).for_each(|(result, it)| *result = *it);
                    Ok(())
                })?,
                Some(ty) if from == JAVASCRIPT => linker.func_new(from, name, ty, |_, _, _| {
                    bail!("the script has called JavaScript, which only its own host has; profile it there with `wasmheat record`")
                })?,
                _ => continue,
            };
        }
        Ok(())
    }

    /// The guest exits at its end.
    pub fn run(&self, instance: Instance, store: &mut Store<Host>) -> wasmtime::Result<()> {
        // Ruby takes strings with their final zeros, and frees them.
        let put = |text: &str, store: &mut Store<Host>| {
            let address = self.buffers.put(format!("{text}\0").as_bytes(), instance, store)?;
            wasmtime::error::Ok((address as u32, text.len() as u32 + 1))
        };
        let mut list = Vec::new();
        for word in &self.words {
            let (address, length) = put(word, store)?;
            list.extend([address, length].map(u32::to_le_bytes).as_flattened());
        }
        let list = self.buffers.put(&list, instance, store)? as u32;
        let init = instance.get_typed_func::<(u32, u32), ()>(&mut *store, INIT)?;
        init.call(&mut *store, (list, self.words.len() as u32))?;
        let main = put(MAIN, store)?;
        (instance.get_typed_func::<(u32, u32), u32>(&mut *store, EVAL)?).call(store, main)?;
        bail!("Ruby could not run the script")
    }
}
