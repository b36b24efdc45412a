//! One call of a module's export.

use anyhow::{Context, Result, bail, ensure};
use wasmtime::{FuncType, Instance, Module, Store, Val};

use super::buffers::{Buffers, integer};
use super::extism::Extism;
use super::values::{format_results, parse_number, parse_results};
use crate::runner::guest::arguments::Arguments;
use crate::runner::guest::call::{Argument, Call};
use crate::runner::guest::program::{Returned, list_exports};
use crate::runner::guest::remarks::Remarks;
use crate::runner::guest::wasi::Host;

pub struct Invocation {
    pub name: String,
    ty: FuncType,
    given: Given,
    /// The text of its results, or an Extism plugin's output.
    expected: Option<Vec<u8>>,
}

enum Given {
    Parameters(Vec<Parameter>, Option<Box<Buffers>>),
    ExtismInput(Vec<u8>),
}

enum Parameter {
    Number(Val),
    /// A pointer and a length.
    Bytes(Vec<u8>),
}

impl Invocation {
    /// After a bare name, the arguments are the first of `words`. A call of set-up has none.
    pub fn new(
        text: &str,
        words: Option<&[String]>,
        module: &Module,
        is_extism: bool,
        arguments: &Arguments,
        remarks: &Remarks,
    ) -> Result<Self> {
        let function = |name: &str| module.get_export(name)?.func().cloned();
        // The name of an export may have brackets in it.
        let Call {
            name,
            arguments: written,
        } = match function(text) {
            Some(_) => Call {
                name: text.to_owned(),
                arguments: None,
            },
            None => Call::parse(text)?,
        };
        let ty = function(&name).with_context(|| {
            format!(
                "the module exports no function `{name}`; {}",
                exports(module)
            )
        })?;
        let is_bare = written.is_none() && words.is_some();
        let words = words.into_iter().flatten().map(|it| Argument::new(it));
        let written = written.unwrap_or_else(|| words.collect());
        let given = match (is_extism && ty.params().len() == 0, &written[..]) {
            (true, []) => Ok(Given::ExtismInput(Vec::new())),
            (true, [input]) if is_bare => input.raw().map(Given::ExtismInput),
            (true, [input]) => input.bytes().map(Given::ExtismInput),
            (true, _) => bail!(
                "an Extism plugin takes one input, and `{name}` was given {}",
                written.len()
            ),
            (false, _) => parameters(&ty, &written, is_bare).and_then(|parameters| {
                let has_bytes = parameters
                    .iter()
                    .any(|it| matches!(it, Parameter::Bytes(_)));
                let buffers =
                    has_bytes.then(|| Buffers::new(module, arguments, remarks).map(Box::new));
                Ok(Given::Parameters(parameters, buffers.transpose()?))
            }),
        };
        Ok(Self {
            given: given.with_context(|| format!("cannot call `{name}`"))?,
            name,
            ty,
            expected: None,
        })
    }

    pub fn expect(&mut self, value: &Argument) -> Result<()> {
        self.expected = Some(match self.given {
            Given::ExtismInput(_) => value.raw()?,
            Given::Parameters(..) => {
                format_results(&parse_results(self.ty.results(), &value.text()?)?).into_bytes()
            }
        });
        Ok(())
    }

    pub fn call(
        &self,
        instance: Instance,
        extism: Option<&Extism>,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<Returned<'_>> {
        let function = instance
            .get_func(&mut *store, &self.name)
            .expect("the module exports it");
        let mut results = vec![Val::I32(0); self.ty.results().len()];
        let (mut text, mut error) = (Vec::new(), None);
        match (&self.given, extism) {
            (Given::ExtismInput(input), Some(extism)) => {
                extism.set_input(input, store)?;
                function.call(&mut *store, &[], &mut results)?;
                (text, error) = extism.output(results.first().and_then(Val::i32), store)?;
            }
            (Given::ExtismInput(_), None) => unreachable!("an Extism plugin has a kernel"),
            (Given::Parameters(parameters, buffers), _) => {
                let (mut values, mut blocks) = (Vec::new(), Vec::new());
                for parameter in parameters {
                    match (parameter, buffers) {
                        (Parameter::Number(value), _) => values.push(*value),
                        (Parameter::Bytes(bytes), Some(buffers)) => {
                            let block = [buffers.put(bytes, instance, store)?, bytes.len() as u64];
                            let types = self.ty.params().skip(values.len());
                            values.extend(types.zip(block).map(|(ty, it)| integer(&ty, it)));
                            blocks.push((buffers, block));
                        }
                        (Parameter::Bytes(_), None) => {
                            unreachable!("bytes come with their buffers")
                        }
                    }
                }
                function.call(&mut *store, &values, &mut results)?;
                for (buffers, block) in blocks {
                    buffers.free(block, instance, store)?;
                }
                text.extend(format_results(&results).bytes());
            }
        }
        let expected = self.expected.as_ref().filter(|it| **it != text);
        let mismatch = expected.map(|expected| match self.given {
            Given::ExtismInput(_) => around_difference([&text, expected]),
            Given::Parameters(..) => [&text, expected]
                .map(|it| String::from_utf8_lossy(it).trim_end().replace('\n', ", ")),
        });
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        Ok(Returned {
            function: &self.name,
            text: Some(Box::new(|| text)),
            error,
            mismatch,
        })
    }
}

/// Two outputs in quotes, from shortly before the first byte in which they differ.
fn around_difference(outputs: [&Vec<u8>; 2]) -> [String; 2] {
    const BEFORE: usize = 20;
    let same = outputs[0]
        .iter()
        .zip(outputs[1])
        .take_while(|(a, b)| a == b)
        .count();
    let start = same.saturating_sub(BEFORE);
    let cut = if start > 0 {
        format!(" from byte {start} on")
    } else {
        String::new()
    };
    outputs.map(|bytes| {
        format!(
            "\"{}\"{cut}",
            bytes[start..bytes.len().min(same + 2 * BEFORE)].escape_ascii()
        )
    })
}

/// As with Wasmtime, more words may follow those that a bare name takes.
fn parameters(ty: &FuncType, written: &[Argument], is_bare: bool) -> Result<Vec<Parameter>> {
    let (types, mut filled, mut parameters) = (Vec::from_iter(ty.params()), 0, Vec::new());
    for argument in written {
        match &types[filled..] {
            [] if is_bare => break,
            [] => bail!(
                "it takes {} parameters, and got more; a string or a file fills two",
                types.len()
            ),
            [pointer, length, ..] if argument.is_bytes() => {
                let are_integers = [pointer, length]
                    .iter()
                    .all(|it| it.is_i32() || it.is_i64());
                ensure!(
                    are_integers,
                    "bytes go as a pointer and a length, and it has {pointer} and {length} there"
                );
                parameters.push(Parameter::Bytes(argument.bytes()?));
                filled += 2;
            }
            [_] if argument.is_bytes() => {
                bail!("bytes go as a pointer and a length, and it has one parameter left")
            }
            [ty, ..] => {
                let number = parse_number(ty, &argument.text()?);
                let advice =
                    "an argument cannot be read; text goes in double quotes, and a file after @";
                parameters.push(Parameter::Number(number.context(advice)?));
                filled += 1;
            }
        }
    }
    let (wanted, place) = (
        types.len(),
        if is_bare {
            " after the module's name"
        } else {
            ""
        },
    );
    let plural = if wanted == 1 { "" } else { "s" };
    ensure!(
        filled == wanted,
        "it takes {wanted} argument{plural}{place}, and got {filled}"
    );
    Ok(parameters)
}

pub fn exports(module: &Module) -> String {
    let functions = module
        .exports()
        .filter(|export| export.ty().func().is_some());
    let names = functions.map(|export| export.name().to_owned());
    list_exports(names.filter(|name| name != "_initialize"))
}
