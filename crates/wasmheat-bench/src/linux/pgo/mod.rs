//! The tables of docs/pgo-measurements.md. They need `guests/pgo/build` too, and Node.

mod peers;
mod workloads;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use wasmheat_rewrite::pgo::{Objective, Optimized, Optimizer, Pass, Profile, Storage};
use wasmtime::{Engine, Module};

use self::workloads::{Group, Workload, engine, instrument};
use super::paired::{Variant, compare, geometric_means};
use super::{Options, print_heading, print_row};

#[derive(Clone, Copy, ValueEnum)]
pub enum Table {
    /// Speed-ups on Wasmtime, and code growth
    Speed,
    /// The same, beside winliner and wasm-opt
    Peers,
    /// The fuel after optimizing for speed and for fuel, and how well it was foretold
    Fuel,
    /// Speed-ups with each pass left out
    Passes,
    /// Speed-ups on Node's V8
    V8,
    /// The cost of a training run
    Costs,
}

impl Table {
    /// The tables with many variants of each program leave out the programs that take minutes to
    /// compile. winliner also cannot read GC code.
    fn includes(self, workload: &Workload) -> bool {
        match self {
            Self::Speed | Self::Fuel | Self::V8 => true,
            Self::Peers | Self::Costs => {
                workload.group == Group::FirstEight || workload.name == "go-text"
            }
            Self::Passes => matches!(
                workload.name,
                "sqlite" | "quickjs" | "lua" | "json" | "markdown" | "liquid" | "go-text"
            ),
        }
    }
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

/// Gives one row of a table.
type Measure<'a> = fn(&Subject<'a>) -> Result<Vec<f64>>;

pub fn run(options: &Options, tables: &[Table]) -> Result<()> {
    let engine = engine(|config| config)?;
    let tables = if tables.is_empty() {
        Table::value_variants()
    } else {
        tables
    };
    // A program that is asked for by name goes into every table.
    let is_chosen = |table: Table, workload: &Workload| {
        options.allows(workload.name) && (table.includes(workload) || !options.only.is_empty())
    };
    let mut subjects = Vec::new();
    for workload in &workloads::ALL {
        if tables.iter().any(|&table| is_chosen(table, workload)) {
            let wasm = workload.wasm()?;
            let profile = workload.train(&engine, &wasm)?;
            subjects.push(Subject {
                optimized: Optimizer::new().optimize_with_report(&profile, &wasm)?,
                engine: &engine,
                rounds: options.rounds.div_ceil(3),
                workload,
                wasm,
                profile,
            });
        }
    }
    for &table in tables {
        let passes = Pass::ALL.iter().map(|pass| pass.name());
        let passes = Vec::from_iter(["all"].into_iter().chain(passes));
        let (title, columns, measure): (_, &[_], Measure<'_>) = match table {
            Table::Speed => (
                "Speed-up on Wasmtime",
                &["Control", "wasmheat", "Code size"],
                Subject::speed,
            ),
            Table::Peers => (
                "Speed-up beside other optimizers",
                &["wasmheat", "winliner", "wasm-opt", "Both", "With hints"],
                Subject::peers,
            ),
            Table::Fuel => (
                "Fuel against the original",
                &[
                    "For speed",
                    "For fuel",
                    "In training",
                    "Foretold",
                    "Speed-up",
                ],
                Subject::fuel,
            ),
            Table::Passes => ("Speed-up without a pass", &passes, Subject::passes),
            Table::V8 => ("Speed-up on V8", &["Control", "wasmheat"], Subject::v8),
            Table::Costs => (
                "Time of a training run",
                &["Counting in a memory", "In globals"],
                Subject::costs,
            ),
        };
        let chosen = subjects.iter().filter(|it| is_chosen(table, it.workload));
        print(title, columns, &Vec::from_iter(chosen), measure)?;
    }
    Ok(())
}

fn print<'a>(
    title: &str,
    columns: &[&str],
    subjects: &[&Subject<'a>],
    measure: Measure<'a>,
) -> Result<()> {
    let cells = |row: &[f64]| Vec::from_iter(row.iter().map(|ratio| format!("{ratio:.3}")));
    print_heading(title, &[&["Program"], columns].concat());
    let mut rows = Vec::new();
    for subject in subjects {
        rows.push(measure(subject)?);
        print_row(subject.workload.name, cells(&rows[rows.len() - 1]));
    }
    print_row("**geometric mean**", cells(&geometric_means(&rows)));
    for (group, name) in Group::MEANS {
        let members = subjects
            .iter()
            .zip(&rows)
            .filter(|(it, _)| it.workload.group == group);
        let members = Vec::from_iter(members.map(|(_, row)| row.clone()));
        if members.len() == workloads::ALL.iter().filter(|it| it.group == group).count() {
            print_row(
                &format!("the same, {name}"),
                cells(&geometric_means(&members)),
            );
        }
    }
    Ok(())
}

impl Subject<'_> {
    /// The original again, and ours.
    fn contenders(&self) -> [Vec<u8>; 2] {
        [self.wasm.clone(), self.optimized.wasm.clone()]
    }

    fn speed(&self) -> Result<Vec<f64>> {
        let mut row = self.speed_ups(&self.compile(&self.contenders())?)?;
        row.push(self.optimized.new_code_size as f64 / self.optimized.old_code_size as f64);
        Ok(row)
    }

    fn peers(&self) -> Result<Vec<f64>> {
        let mut modules = self.compile(&[
            self.optimized.wasm.clone(),
            peers::winliner(&self.profile, &self.wasm)?,
            peers::wasm_opt(&self.wasm)?,
            peers::wasm_opt(&self.optimized.wasm)?,
        ])?;
        let hinted = engine(|config| config.wasm_branch_hinting(true))?;
        modules.push(Module::new(&hinted, &self.optimized.wasm)?);
        self.speed_ups(&modules)
    }

    fn fuel(&self) -> Result<Vec<f64>> {
        let (workload, metered) = (self.workload, engine(|config| config.consume_fuel(true))?);
        let lean = (Optimizer::new().objective(Objective::Fuel))
            .optimize_with_report(&self.profile, &self.wasm)?;
        let burnt = |wasm: &[u8]| {
            let module = Module::new(&metered, wasm)?;
            let runs = [workload.run(&module)?, workload.run_training(&module)?];
            anyhow::Ok(runs.map(|run| run.fuel as f64))
        };
        let (original, fast, frugal) = (
            burnt(&self.wasm)?,
            burnt(&self.optimized.wasm)?,
            burnt(&lean.wasm)?,
        );
        Ok(vec![
            fast[0] / original[0],
            frugal[0] / original[0],
            frugal[1] / original[1],
            lean.new_fuel as f64 / lean.old_fuel as f64,
            self.speed_ups(&self.compile(&[lean.wasm])?)?[0],
        ])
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
        let rounds = self.rounds.div_ceil(2);
        peers::speed_ups_in_node(self.workload, &self.wasm, &self.contenders(), rounds)
    }

    fn costs(&self) -> Result<Vec<f64>> {
        let in_memory = instrument(&self.wasm, Storage::Memory)?;
        let in_globals = instrument(&self.wasm, Storage::Globals)?;
        let speed_ups = self.speed_ups(&self.compile(&[in_memory, in_globals])?)?;
        Ok(speed_ups.into_iter().map(f64::recip).collect())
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
