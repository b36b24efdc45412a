//! What the command costs as a whole, on the smallest and the largest modules. The cache is warm.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::paired::{Variant, compare};
use super::process::{Cost, Measured, in_turns, measure, wasmheat, wasmtime};
use super::programs::{Program, cache, root};
use super::{Options, print_heading, print_row};

const EVENTS: [&str; 5] = ["cpu", "wall", "fuel", "calls", "heap"];
/// Stands in the place of an event for a run under Wasmtime's own command.
const PEER: &str = "`wasmtime run`";

/// A chain of multipliers, for Yosys to lower to gates.
const DESIGN: &str = "module chain(input clock, input [15:0] seed, output [15:0] result);
  wire [15:0] stages [0:6];
  assign stages[0] = seed;
  for (genvar i = 0; i < 6; i = i + 1) begin : stage
    reg [15:0] held;
    always @(posedge clock) held <= stages[i] * (stages[i] ^ (i + 3)) + held;
    assign stages[i + 1] = held;
  end
  assign result = stages[6];
endmodule";
const SYNTHESIS: &str =
    "read_verilog -sv design.v; proc; opt; alumacc; techmap; opt -full; write_json";

pub fn startup(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let columns = [
        &["Module", "`-e none`", "`-e none` again"][..],
        &EVENTS,
        &[PEER],
    ];
    print_heading(
        "Elapsed time of a run that does next to nothing",
        &columns.concat(),
    );
    let raytrace = [root().join("examples/raytrace.wasm"), "1".into()];
    let json = [cache().join("json.wasm"), "1".into()];
    for (name, words) in [("raytrace", raytrace), ("json", json)] {
        let time = |mut command: Command, options: &[&str]| {
            command.arg("run").args(options).args(&words);
            Ok(measure(command.current_dir(&folder))?.elapsed)
        };
        let ours = ["none"].into_iter().chain(EVENTS);
        let ours = Vec::from_iter(ours.map(|event| move || time(wasmheat()?, &["-e", event])));
        let theirs = || time(wasmtime()?, &[]);
        let mut variants = Vec::from_iter(ours.iter().map(|it| it as Variant<'_>));
        variants.push(&theirs);
        let comparison = compare(options.rounds, variants[0], &variants)?;
        let times = comparison.times().into_iter();
        print_row(name, times.map(|time| format!("{:.1} ms", time / 1e6)));
    }
    Ok(())
}

pub fn scale() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let programs = ["cpython", "yosys"].map(|name| Program::built(name, None, 0));
    print_heading(
        "A run that only prints its version: time and peak memory, and both for each MB of code",
        &["Event", "CPython", "A MB", "Yosys", "A MB"],
    );
    let events = Vec::from_iter([PEER, "none"].into_iter().chain(EVENTS));
    let mut rows = vec![Vec::new(); events.len()];
    for program in programs {
        let code = program.code_megabytes()?;
        let results = in_turns(&events, |event| run(folder, event, program.name, &["-V"]))?;
        for (cells, cost) in rows.iter_mut().zip(results) {
            cells.push(cost.to_string());
            cells.push(format!(
                "{:.0} ms, {:.1} MB",
                1e3 * cost.seconds / code,
                cost.megabytes / code
            ));
        }
    }
    for (event, cells) in events.iter().zip(rows) {
        print_row(event, cells);
    }

    print_heading(
        "Yosys lowers a design to gates",
        &["Event", "Time", "Peak memory"],
    );
    std::fs::write(folder.join("design.v"), DESIGN)?;
    let synthesize = |event: &str| run(folder, event, "yosys", &["-q", "-p", SYNTHESIS]);
    let expected = synthesize("none")?.stdout;
    let results = in_turns(&events, |&event| {
        let measured = synthesize(event)?;
        ensure!(
            !expected.is_empty() && measured.stdout == expected,
            "the result differs under {event}"
        );
        Ok(measured)
    })?;
    for (event, Cost { seconds, megabytes }) in events.iter().zip(results) {
        print_row(
            event,
            [format!("{seconds:.2} s"), format!("{megabytes:.0} MB")],
        );
    }
    Ok(())
}

pub fn size() -> Result<()> {
    let folder = tempfile::tempdir()?;
    print_heading(
        "The time and peak memory to find where a file's bytes go",
        &[
            "Module",
            "File",
            "Code",
            "`size`",
            "`size --retained`",
            "`twiggy top`",
            "`twiggy dominators`",
        ],
    );
    let twiggy: fn() -> Result<Command> = || Ok(Command::new(cache().join("twiggy")));
    let ways = [
        (wasmheat as _, &["size"][..]),
        (wasmheat as _, &["size", "--retained"]),
        (twiggy, &["top", "-n", "10"]),
        (twiggy, &["dominators", "-r", "10"]),
    ];
    for name in ["json", "sqlite", "cpython", "esbuild", "yosys"] {
        let file = cache().join(format!("{name}.wasm"));
        let costs = in_turns(&ways, |(program, words)| {
            measure(program()?.args(*words).arg(&file).current_dir(&folder))
        })?;
        let lengths = [
            std::fs::metadata(&file)?.len() as f64 / 1e6,
            Program::built(name, None, 0).code_megabytes()?,
        ];
        print_row(
            name,
            lengths
                .map(|it| format!("{it:.1} MB"))
                .into_iter()
                .chain(costs.iter().map(Cost::to_string)),
        );
    }
    Ok(())
}

pub fn listings() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let ours = |words: &[&str]| measure(wasmheat()?.args(words).current_dir(&folder));
    let (module, sources) = (cache().join("huge-go.wasm"), cache());
    let (module, sources) = (module.to_string_lossy(), sources.to_string_lossy());
    print_heading(
        "The time and peak memory to list a Go function of 28,000 blocks",
        &["Profile", "Source", "Wasm", "Machine code"],
    );
    for event in ["cpu", "fuel"] {
        ours(&["run", "-e", event, &module])?;
        let costs = in_turns(&["source", "wasm", "machine"], |language| {
            let function = ["annotate", "wasmheat.pb.gz", "main.build"];
            let words = [
                &function[..],
                &["--source-dir", &sources, "--show", language],
            ]
            .concat();
            ours(&words)
        })?;
        print_row(event, costs.iter().map(Cost::to_string));
    }
    Ok(())
}

fn run(folder: &Path, event: &str, program: &str, arguments: &[&str]) -> Result<Measured> {
    let (mut command, options) = match event {
        PEER => (wasmtime()?, &["run", "--dir"][..]),
        _ => (
            wasmheat()?,
            &["run", "--native", "-e", event, "--read-only-dir"][..],
        ),
    };
    let share = format!("{}::/share", cache().join("yosys-share").display());
    command
        .args(options)
        .arg(share)
        .args(["--dir", ".", "--dir", ".::/tmp"]);
    command
        .arg(cache().join(format!("{program}.wasm")))
        .args(arguments);
    measure(command.current_dir(folder))
}
