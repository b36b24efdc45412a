//! Running a script on ruby.wasm's builds, which are made for a JavaScript host and have no `_start`.

use anyhow::{Result, ensure};
use wasmtime::{Instance, Linker, Module, Store, bail, format_err};

use super::buffers::Buffers;
use crate::runner::guest::arguments::Arguments;
use crate::runner::guest::remarks::Remarks;
use crate::runner::guest::wasi::Host;

const INIT: &str = "ruby-init: func(args: list<string>) -> ()";
const EVAL: &str = "rb-eval-string-protect: func(str: string) -> tuple<handle<rb-abi-value>, s32>";
const INTERN: &str = "rb-intern: func(name: string) -> u32";
const CALL: &str = "rb-funcallv-protect: func(recv: handle<rb-abi-value>, mid: u32, args: \
    list<handle<rb-abi-value>>) -> tuple<handle<rb-abi-value>, s32>";
/// The modules of the imports that lead to JavaScript, and of those that keep handles.
const JAVASCRIPT: &str = "rb-js-abi-host";
const HANDLES: &str = "canonical_abi";

/// [`INIT`] takes Ruby's options but runs nothing, so it is given an empty `-e`, and leaves the script's
/// name in `ARGV`. This compiles the script. The host calls that, so that no frame of ours lies under it.
const PROLOGUE: &str = r#"
  exit!(false) unless $0 == "-e"
  $wasmheat_at_exit = []
  $VERBOSE, verbose = nil, $VERBOSE
  Kernel.define_method(:at_exit) { |&block| $wasmheat_at_exit.push(block).last }
  Kernel.module_eval { module_function :at_exit }
  $VERBOSE = verbose
  $0 = ARGV.shift
  data = File.binread($0).match(/^__END__\r?\n/)
  DATA = File.open($0).tap { _1.seek(data.end(0)) } if data
  RubyVM::InstructionSequence.compile_file($0)"#;

/// No export ends Ruby, so this does what `ruby` does last.
const EPILOGUE: &str = "
  errors = [$!]
  until $wasmheat_at_exit.empty?
    begin
      $wasmheat_at_exit.pop.call
    rescue Exception => error
      errors << error
    end
  end
  errors.compact.grep_v(SystemExit) do |error|
    $stderr.write(SyntaxError === error ? error.message : error.full_message)
  end
  last = errors.compact.last
  [$stdout, $stderr, STDOUT].each(&:flush)
  exit!(SystemExit === last ? last.status : !last)";

/// One run of a script.
pub struct Ruby {
    buffers: Buffers,
    /// The command line of `ruby`.
    words: Vec<String>,
}

impl Ruby {
    /// `None` for any other module, and for one whose exports the user calls.
    pub fn new(module: &Module, arguments: &Arguments, remarks: &Remarks) -> Result<Option<Self>> {
        let is_ruby = [INIT, EVAL]
            .iter()
            .all(|it| module.get_export(it).is_some());
        if !is_ruby || !arguments.invoke.is_empty() {
            return Ok(None);
        }
        let given = &arguments.command[1..];
        let options = Vec::from_iter(given.iter().take_while(|word| word.starts_with('-')));
        let is_refused = |word: &&String| {
            ["-e", "-c", "-n", "-p"]
                .iter()
                .any(|it| word.starts_with(it))
        };
        ensure!(
            options.len() < given.len() && !options.iter().any(is_refused),
            "this is Ruby, and needs the file of a script, without -e, -c, -n or -p; write \
             `--dir . ruby.wasm script.rb`"
        );
        let words = ["ruby", "-EUTF-8", "-e_=0"].map(str::to_owned).into_iter();
        Ok(Some(Self {
            buffers: Buffers::new(module, arguments, remarks)?,
            words: words.chain(given.iter().cloned()).collect(),
        }))
    }

    /// Stands in for the JavaScript host.
    pub fn link(linker: &mut Linker<Host>, module: &Module) -> wasmtime::Result<()> {
        for import in module.imports() {
            let (from, name) = (import.module(), import.name());
            match import.ty().func().cloned() {
                // A handle can be the value itself, as none is kept.
                Some(ty) if from == HANDLES => {
                    linker.func_new(from, name, ty, |_, given, results| {
                        results
                            .iter_mut()
                            .zip(given)
                            .for_each(|(result, it)| *result = *it);
                        Ok(())
                    })?
                }
                Some(ty) if from == JAVASCRIPT => linker.func_new(from, name, ty, |_, _, _| {
                    bail!("the script has called JavaScript, which only its own host has")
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
            let address = self
                .buffers
                .put(format!("{text}\0").as_bytes(), instance, store)?;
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
        let eval = instance.get_typed_func::<(u32, u32), u32>(&mut *store, EVAL)?;
        let prologue = put(PROLOGUE, store)?;
        let result = eval.call(&mut *store, prologue)?;
        let (mut value_and_state, memory) =
            ([[0; 4]; 2], instance.get_memory(&mut *store, "memory"));
        let memory = memory.ok_or_else(|| format_err!("this Ruby exports no memory"))?;
        memory.read(&*store, result as usize, value_and_state.as_flattened_mut())?;
        if let [script, 0] = value_and_state.map(u32::from_le_bytes) {
            let name = put("eval", store)?;
            let method: u32 =
                (instance.get_typed_func(&mut *store, INTERN)?).call(&mut *store, name)?;
            let call = instance.get_typed_func::<_, u32>(&mut *store, CALL)?;
            call.call(&mut *store, (script, method, 0_u32, 0_u32))?;
        }
        let epilogue = put(EPILOGUE, store)?;
        eval.call(store, epilogue)?;
        bail!("Ruby could not end the script")
    }
}
