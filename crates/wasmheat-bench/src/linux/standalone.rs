//! What the modules of `wasmheat instrument` cost. Fuel has its stacks only from Node 22 on.

use anyhow::Result;
use wasmheat::Event;
use wasmheat::standalone::{DumpTo, Instrumenter};

use super::exact::SCALE;
use super::process::{Cost, in_turns, measure, wasmheat};
use super::programs::{Program, REAL, Run};
use super::{Options, node, print_heading, print_means, print_row};

const EVENTS: [Event; 3] = [Event::Coverage, Event::Fuel, Event::Heap];

pub fn run(options: &Options) -> Result<()> {
    let columns = [
        "Program",
        "Plain run",
        "Plain again",
        "Coverage",
        "Fuel",
        "Heap",
    ];
    print_heading("Run time on V8", &columns);
    let rows = options.chosen(&REAL).map(|program| {
        let (wasm, mut variants) = (program.wasm()?, with_probes(program)?);
        variants.insert(0, wasm.bytes().to_vec());
        let rounds = options.rounds.div_ceil(6);
        let comparison = node::compare(&program.wasi(SCALE), wasm.bytes(), &variants, rounds)?;
        print_row(program.name, comparison.cells(2));
        Ok(comparison.ratios)
    });
    print_means(&rows.collect::<Result<Vec<_>>>()?, 2);

    print_heading(
        "The fuel that a metered tenant is charged",
        &["Program", "Without probes", "Coverage", "Fuel", "Heap"],
    );
    let rows = options.chosen(&REAL).map(metered_fuel);
    print_means(&rows.collect::<Result<Vec<_>>>()?, 2);

    print_heading(
        "Time and peak memory of a whole process, for fuel",
        &[
            "Program",
            "Code",
            "`run -e none`",
            "`run -e fuel`",
            "`resolve`",
            "Dump",
            "Profile",
        ],
    );
    options.chosen(&REAL).try_for_each(processes)
}

fn with_probes(program: Program) -> Result<Vec<Vec<u8>>> {
    let wasm = program.wasm()?;
    let instrument = |event| Ok(Instrumenter::new(event).instrument(&wasm)?);
    EVENTS.into_iter().map(instrument).collect()
}

fn metered_fuel(program: Program) -> Result<Vec<f64>> {
    let burnt = |bytes: &[u8]| {
        let compiled = program.compile_as(bytes, |config| _ = config.consume_fuel(true))?;
        let Run { mut store, start } = compiled.instantiate(SCALE)?;
        let before = store.get_fuel()?;
        start.time(&mut store)?;
        anyhow::Ok((before - store.get_fuel()?) as f64)
    };
    let plain = burnt(program.wasm()?.bytes())?;
    let ratios = with_probes(program)?
        .into_iter()
        .map(|bytes| Ok(burnt(&bytes)? / plain));
    let ratios = ratios.collect::<Result<Vec<_>>>()?;
    let cells = ratios.iter().map(|ratio| format!("{ratio:.2}"));
    print_row(
        program.name,
        [format!("{:.0} million", plain / 1e6)]
            .into_iter()
            .chain(cells),
    );
    Ok(ratios)
}

fn processes(program: Program) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    let run = |words: &[&str], rest: &[String]| {
        measure(wasmheat()?.args(words).args(rest).current_dir(&folder))
    };
    let (words, wasm) = (program.command_line(1), program.wasm()?);
    let instrumenter = Instrumenter::new(Event::Fuel).dump_to(DumpTo::File("/out/dump".to_owned()));
    std::fs::write(path("probed.wasm"), instrumenter.instrument(&wasm)?)?;
    let is_module = |word: &&String| word.ends_with(".wasm");
    let module = Vec::from_iter(words.iter().find(is_module).cloned());
    let probed = words
        .iter()
        .map(|it| if is_module(&it) { "probed.wasm" } else { it });
    run(
        &["run", "-e", "none", "--dir=.::/out"],
        &Vec::from_iter(probed.map(str::to_owned)),
    )?;

    let mut cells = vec![format!("{:.1} MB", program.code_megabytes()?)];
    let ways = [
        (&["run", "--native", "--event=none"][..], &words),
        (&["run", "--native", "--event=fuel"], &words),
        (
            &["resolve", "dump", "-o", "resolved.pb.gz", "--module"],
            &module,
        ),
    ];
    let costs = in_turns(&ways, |(start, rest)| run(start, rest))?;
    cells.extend(costs.iter().map(Cost::to_string));
    for file in ["dump", "resolved.pb.gz"] {
        cells.push(format!(
            "{:.1} MB",
            path(file).metadata()?.len() as f64 / 1e6
        ));
    }
    print_row(program.name, cells);
    Ok(())
}
