//! What converting a large profile costs, and sampling Pulley.

use std::fmt::Write;
use std::time::Instant;

use anyhow::Result;
use wasmheat::profile::Format;
use wasmheat::{Profile, Profiler};
use wasmheat_report::{Finder, write_html};

use super::paired::{compare, median};
use super::programs::REAL;
use super::{Options, print_heading, print_means, print_row};

const ROUNDS: usize = 3;
const FORMATS: [Option<Format>; 7] = [
    Some(Format::Pprof),
    Some(Format::Collapsed),
    Some(Format::Speedscope),
    Some(Format::Firefox),
    Some(Format::Svg),
    Some(Format::Callgrind),
    None,
];

pub fn convert() -> Result<()> {
    print_heading(
        "Seconds to read a profile, and then to write it",
        &[
            "Samples, distinct stacks",
            "Read collapsed",
            "Read pprof",
            "pprof",
            "Collapsed",
            "speedscope",
            "Firefox",
            "SVG",
            "Callgrind",
            "HTML",
        ],
    );
    for (samples, distinct) in [
        (1_000_000, 100_000),
        (250_000, 250_000),
        (1_000_000, 1_000_000),
    ] {
        let text = collapsed(samples, distinct);
        let profile = Profile::from_bytes(text.as_bytes())?;
        let mut pprof = Vec::new();
        profile.write(Format::Pprof, &mut pprof)?;
        let reading =
            [text.as_bytes(), &pprof].map(|bytes| seconds(|| Ok(Profile::from_bytes(bytes)?)));
        let writing = FORMATS.map(|format| {
            seconds(|| {
                let mut out = std::io::BufWriter::new(std::fs::File::create("/dev/null")?);
                Ok(match format {
                    Some(format) => profile.write(format, &mut out),
                    None => write_html(&profile, &Finder::default(), &mut out),
                }?)
            })
        });
        let times = reading
            .into_iter()
            .chain(writing)
            .collect::<Result<Vec<_>>>()?;
        print_row(
            &format!("{samples}, {}", profile.samples().len()),
            times.iter().map(|time| format!("{time:.2}")),
        );
    }
    Ok(())
}

fn seconds<T>(work: impl Fn() -> Result<T>) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        work().map(|_| start.elapsed().as_secs_f64())
    };
    Ok(median((0..ROUNDS).map(time).collect::<Result<_>>()?))
}

/// A line for each sample, in random order, which is the slow one. Stacks are about 20 frames
/// deep, of 5000 functions that each call up to 12 others.
fn collapsed(samples: usize, distinct: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    let mut lines = Vec::new();
    // Each frame is a function, and how many of its callees have been visited.
    let mut stack = vec![(0, 0)];
    while lines.len() < distinct {
        let depth = stack.len();
        let (caller, visited) = stack[depth - 1];
        if depth > 1 && (visited == 12 || random.usize(..40) < depth) {
            stack.pop();
            continue;
        }
        stack[depth - 1].1 += 1;
        stack.push(((caller * 31 + visited * 977 + 1) % 5000, 0));
        let names = Vec::from_iter(
            stack
                .iter()
                .map(|(function, _)| format!("app::f{function}")),
        );
        lines.push(names.join(";"));
    }
    random.shuffle(&mut lines);
    for line in lines.iter().cycle().take(samples) {
        let _ = writeln!(text, "{line} 1");
    }
    text
}

pub fn pulley(options: &Options) -> Result<()> {
    print_heading(
        "Run time on Pulley, against the same build unsampled",
        &["Program", "Plain run", "Plain again", "Sampled, 1 kHz"],
    );
    let mut rows = Vec::new();
    for program in options.chosen(&REAL) {
        let plain = program.compile(|config| drop(config.target("pulley64")))?;
        let profiler = plain.profiler(Profiler::builder())?;
        profiler.start()?;
        let comparison = compare(
            options.rounds.div_ceil(4),
            &|| plain.time(1),
            &[&|| plain.time(1), &|| plain.time_observed(&profiler, 1)],
        )?;
        print_row(program.name, comparison.cells(3));
        rows.push(comparison.ratios);
    }
    print_means(&rows, 3);
    Ok(())
}
