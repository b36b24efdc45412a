//! What profiling costs `wasmheat serve`. It needs wrk, and the command built beside this program.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_PROXY_ADAPTER,
};

use super::paired::compare;
use super::process::{wasmheat, wasmtime};
use super::programs::cache;
use super::{Options, print_heading, print_row};

const UNPROFILED: &[&str] = &["-e", "none"];
const IDLE_LISTENER: &[&str] = &["-e", "none", "--listen", "0"];
const PROFILED: &[&str] = &["-e", "cpu,heap", "--frequency", "100"];
const PATHS: [&str; 2] = ["hello", "orders"];
const MANY_REQUESTS: u64 = 1_000_000;

struct Server {
    child: Child,
    url: String,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_component(&folder.path().join("service.wasm"))?;
    let start = |options| Server::start(folder.path(), options);
    let is_chosen = |name: &&str| options.allows(name);

    print_heading(
        "Throughput against an unprofiled server",
        &[
            "Path",
            "Requests a second",
            "Unprofiled again",
            "Idle listener",
            "cpu at 100 Hz, sampled heap",
            "`wasmtime serve`",
        ],
    );
    for path in PATHS.into_iter().filter(is_chosen) {
        let [plain, again, idle, profiled] =
            [UNPROFILED, UNPROFILED, IDLE_LISTENER, PROFILED].map(start);
        let (plain, again, idle, profiled) = (plain?, again?, idle?, profiled?);
        let peer = Server::of_wasmtime(folder.path())?;
        let time = |server: &Server| Ok((1e12 / server.load(path)?.1) as u64);
        let variants: [&dyn Fn() -> Result<u64>; 4] = [
            &|| time(&again),
            &|| time(&idle),
            &|| time(&profiled),
            &|| time(&peer),
        ];
        let comparison = compare(options.rounds.div_ceil(2), &|| time(&plain), &variants)?;
        let ratios = comparison
            .ratios
            .iter()
            .map(|ratio| format!("{:.3}", 1.0 / ratio));
        print_row(
            path,
            [format!("{:.0}", 1e12 / comparison.baseline)]
                .into_iter()
                .chain(ratios),
        );
    }

    if is_chosen(&"memory") {
        print_heading(
            "Resident memory of a profiled server",
            &["Requests", "Memory"],
        );
        let (server, mut requests) = (start(PROFILED)?, 0);
        for goal in [MANY_REQUESTS / 10, MANY_REQUESTS / 2, MANY_REQUESTS] {
            while requests < goal {
                requests += server.load("orders")?.0;
            }
            let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id()))?;
            let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
            print_row(
                &requests.to_string(),
                resident.map(|size| size.trim().to_owned()),
            );
        }
    }
    Ok(())
}

pub fn write_component(path: &Path) -> Result<()> {
    let module = std::fs::read(cache().join("service.wasm")).context("run guests/build first")?;
    let encoder = wit_component::ComponentEncoder::default().module(&module)?;
    let mut encoder = encoder.adapter(
        WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
        WASI_SNAPSHOT_PREVIEW1_PROXY_ADAPTER,
    )?;
    Ok(std::fs::write(path, encoder.encode()?)?)
}

impl Server {
    fn start(folder: &Path, options: &[&str]) -> Result<Self> {
        Self::spawn(
            folder,
            wasmheat()?.args(["serve", "--addr", "0"]).args(options),
        )
    }

    fn of_wasmtime(folder: &Path) -> Result<Self> {
        Self::spawn(folder, wasmtime()?.args(["serve", "--addr", "127.0.0.1:0"]))
    }

    fn spawn(folder: &Path, command: &mut Command) -> Result<Self> {
        command.arg("service.wasm").current_dir(folder);
        let child = command.stderr(Stdio::piped()).spawn()?;
        let mut server = Self {
            child,
            url: String::new(),
        };
        let said =
            BufReader::new(server.child.stderr.as_mut().context("it has no stderr")?).lines();
        let url = said.map_while(Result::ok).find_map(|line| {
            Some(line[line.find("http://").filter(|_| !line.contains("pprof"))?..].to_owned())
        });
        server.url = url.context("the server did not start")?;
        Ok(server)
    }

    /// The requests that were answered, and how many that is a second. wrk's shortest run is a
    /// second, which is too long for the machine's drift, so it is interrupted.
    fn load(&self, path: &str) -> Result<(u64, f64)> {
        let mut wrk = Command::new("timeout");
        wrk.args([
            "--signal=INT",
            "0.25",
            "wrk",
            "-t1",
            "-c8",
            "-d10s",
            &format!("{}{path}", self.url),
        ]);
        let report = String::from_utf8(wrk.output()?.stdout)?;
        ensure!(!report.contains("Non-2xx"), "requests failed: {report}");
        let count = report
            .lines()
            .find_map(|line| line.trim().split_once(" requests in ")?.0.parse().ok());
        let rate = report
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok());
        count
            .zip(rate)
            .context("wrk gave no figures; is it installed?")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
