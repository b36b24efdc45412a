//! The tables of docs/pgo.md. They need `guests/pgo/build` too, and Node.

mod peers;
mod workloads;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use wasmheat_rewrite::pgo::{Optimized, Optimizer, Pass, Profile, Storage};
use wasmtime::{Engine, Module};

use self::workloads::{Workload, engine, instrument};
use super::paired::{Variant, compare, geometric_means};
use super::{Options, print_heading, print_row};

#[derive(Clone, Copy, ValueEnum)]
pub enum Table {
    /// Speed-ups on Wasmtime, beside winliner and wasm-opt
    Speed,
    /// Speed-ups with each pass left out
    Passes,
    /// Speed-ups on Node's V8
    V8,
    /// The cost of a training run, and code growth
    Costs,
}

/// A program that has been trained and optimized.
struct Subject<'a> {
    workload: &'a Workload,
    engine: &'a Engine,
    rounds: usize,
    wasm: Vec<u8>,
    profile: Profile,
    optimized: Optimized,
}

pub fn run(options: &Options, tables: &[Table]) -> Result<()> {
    let engine = engine(false)?;
    let mut subjects = Vec::new();
    for workload in &workloads::ALL {
        if options.only.is_empty() || options.only.iter().any(|name| name == workload.name) {
            let wasm = workload.wasm()?;
            let profile = workload.train(&engine, &wasm)?;
            subjects.push(Subject {
                optimized: Optimizer::new().optimize_with_report(&profile, &wasm)?,
                engine: &engine,
                rounds: options.rounds,
                workload,
                wasm,
                profile,
            });
        }
    }
    let tables = if tables.is_empty() {
        Table::value_variants()
    } else {
        tables
    };
    for table in tables {
        let peers = ["Control", "wasmheat", "winliner", "wasm-opt", "Both"];
        match table {
            Table::Speed => {
                let columns = [&peers[..], &["With hints"]].concat();
                print("Speed-up on Wasmtime", &columns, &subjects, Subject::speed)?;
            }
            Table::Passes => {
                let columns = Vec::from_iter(
                    ["all"]
                        .into_iter()
                        .chain(Pass::ALL.iter().map(|it| it.name())),
                );
                print(
                    "Speed-up without a pass",
                    &columns,
                    &subjects,
                    Subject::passes,
                )?;
            }
            Table::V8 => print("Speed-up on V8", &peers, &subjects, Subject::v8)?,
            Table::Costs => {
                let columns = ["Counting in a memory", "In globals", "Optimized code size"];
                print(
                    "Cost against the original",
                    &columns,
                    &subjects,
                    Subject::costs,
                )?;
            }
        }
    }
    Ok(())
}

fn print<'a>(
    title: &str,
    columns: &[&str],
    subjects: &[Subject<'a>],
    measure: fn(&Subject<'a>) -> Result<Vec<f64>>,
) -> Result<()> {
    let cells = |row: &[f64]| Vec::from_iter(row.iter().map(|ratio| format!("{ratio:.3}")));
    print_heading(title, &[&["Program"], columns].concat());
    let (mut all, mut ordinary) = (Vec::new(), Vec::new());
    for subject in subjects {
        let row = measure(subject)?;
        print_row(subject.workload.name, cells(&row));
        ordinary.extend((!subject.workload.is_dispatch_heavy).then(|| row.clone()));
        all.push(row);
    }
    print_row("Geometric mean", cells(&geometric_means(&all)));
    if !ordinary.is_empty() {
        print_row(
            "The same, without the dispatch-heavy",
            cells(&geometric_means(&ordinary)),
        );
    }
    Ok(())
}

impl Subject<'_> {
    /// The original again, then ours, winliner's, wasm-opt's, and wasm-opt's of ours.
    fn contenders(&self) -> Result<[Vec<u8>; 5]> {
        Ok([
            self.wasm.clone(),
            self.optimized.wasm.clone(),
            peers::winliner(&self.profile, &self.wasm)?,
            peers::wasm_opt(&self.wasm)?,
            peers::wasm_opt(&self.optimized.wasm)?,
        ])
    }

    fn speed(&self) -> Result<Vec<f64>> {
        let mut modules = self.compile(&self.contenders()?)?;
        modules.push(Module::new(&engine(true)?, &self.optimized.wasm)?);
        self.speed_ups(&modules)
    }

    fn passes(&self) -> Result<Vec<f64>> {
        let mut variants = vec![self.optimized.wasm.clone()];
        for &pass in Pass::ALL {
            variants.push(
                Optimizer::new()
                    .skip(pass)
                    .optimize(&self.profile, &self.wasm)?,
            );
        }
        self.speed_ups(&self.compile(&variants)?)
    }

    fn v8(&self) -> Result<Vec<f64>> {
        peers::speed_ups_in_node(self.workload, &self.wasm, &self.contenders()?, self.rounds)
    }

    fn costs(&self) -> Result<Vec<f64>> {
        let in_memory = instrument(&self.wasm, Storage::Memory)?;
        let in_globals = instrument(&self.wasm, Storage::Globals)?;
        let speed_ups = self.speed_ups(&self.compile(&[in_memory, in_globals])?)?;
        let size = self.optimized.new_code_size as f64 / self.optimized.old_code_size as f64;
        Ok(vec![1.0 / speed_ups[0], 1.0 / speed_ups[1], size])
    }

    fn compile(&self, variants: &[Vec<u8>]) -> Result<Vec<Module>> {
        variants
            .iter()
            .map(|wasm| Ok(Module::new(self.engine, wasm)?))
            .collect()
    }

    /// Each must first print what the original prints.
    fn speed_ups(&self, modules: &[Module]) -> Result<Vec<f64>> {
        let (workload, original) = (self.workload, Module::new(self.engine, &self.wasm)?);
        let expected = workload.run(&original)?.output;
        for (column, module) in modules.iter().enumerate() {
            let is_same = workload.run(module)?.output == expected;
            ensure!(
                is_same,
                "{}: variant {column} prints something else",
                workload.name
            );
        }
        let timer = |module| move || Ok(workload.run(module)?.nanoseconds);
        let timers: Vec<_> = modules.iter().map(timer).collect();
        let variants: Vec<_> = timers.iter().map(|timer| timer as Variant<'_>).collect();
        let ratios = compare(self.rounds, &timer(&original), &variants)?.ratios;
        Ok(ratios.into_iter().map(f64::recip).collect())
    }
}
