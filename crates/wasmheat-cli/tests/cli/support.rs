use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use wasmheat::Profile;

/// A folder to run the command in.
pub struct Sandbox(TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        Self::new().and(name, content)
    }

    pub fn and(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_wasmheat"), arguments)
    }

    /// Runs a script in bash, with the command on its PATH.
    #[cfg(unix)]
    pub fn shell(&self, script: &str) -> Finished {
        finish(&mut self.bash(script))
    }

    #[cfg(unix)]
    pub fn bash(&self, script: &str) -> Command {
        let folder = Path::new(env!("CARGO_BIN_EXE_wasmheat")).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        let mut command = self.program("bash", &["-c", script]);
        command.env("PATH", path);
        command
    }

    /// It ignores no signal, even if the tests do, and leaves no core file.
    #[cfg(target_os = "linux")]
    pub fn killable(&self, arguments: &[&str]) -> Command {
        let mut command = self.bash(r#"ulimit -c 0; exec env --default-signal wasmheat "$@""#);
        command.arg("bash").args(arguments);
        command
    }

    pub fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &[&str]) -> Finished {
        let finished = self.run(arguments);
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
        finished
    }

    #[track_caller]
    pub fn fail(&self, arguments: &[&str], status: i32, cause: &str) {
        let finished = self.run(arguments);
        assert_eq!(finished.status, Some(status), "{}", finished.stderr);
        assert!(finished.stderr.contains(cause), "{}", finished.stderr);
    }

    pub fn profile(&self) -> Profile {
        Profile::open(self.path("wasmheat.pb.gz")).unwrap()
    }
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        status: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn in_repository(path: &str) -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap();
    root.join(path).to_str().unwrap().to_owned()
}

pub fn case(name: &str) -> String {
    in_repository(&format!("tests/cases/{name}"))
}

pub fn built(name: &str) -> String {
    let cache = std::env::var("WASMHEAT_GUESTS").unwrap_or_else(|_| in_repository(".cache/guests"));
    let path = format!("{cache}/{name}");
    assert!(
        Path::new(&path).exists(),
        "{path} is missing; run guests/build"
    );
    path
}

/// The sum of one sample type over the stacks that hold these functions, one right under the other.
pub fn under(profile: &Profile, sample_type: usize, functions: &[&str]) -> i64 {
    let holds = |names: Vec<&str>| {
        names
            .windows(functions.len())
            .any(|window| window == functions)
    };
    let samples = profile
        .samples()
        .filter(|sample| holds(profile.stack_names(sample.stack)));
    samples.map(|sample| sample.values[sample_type]).sum()
}

pub fn share(profile: &Profile, functions: &[&str]) -> f64 {
    let sample_type = profile.default_sample_type();
    under(profile, sample_type, functions) as f64 / profile.total(sample_type) as f64
}

#[track_caller]
pub fn assert_share(profile: &Profile, functions: &[&str], range: std::ops::RangeInclusive<f64>) {
    let share = share(profile, functions);
    let table = || {
        wasmheat_report::Top::new(
            profile,
            profile.default_sample_type(),
            wasmheat_report::Grouping::Function,
        )
        .render(20, None, None)
    };
    assert!(
        range.contains(&share),
        "{functions:?} has {share:.3} of\n{}",
        table()
    );
}

/// Wraps a WASI p1 command as a WASI p2 component.
pub fn as_component(module: &[u8]) -> Vec<u8> {
    use wasi_preview1_component_adapter_provider::{
        WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
    };
    let encoder = wit_component::ComponentEncoder::default()
        .module(module)
        .unwrap();
    let encoder = encoder.adapter(
        WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
        WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
    );
    encoder.unwrap().encode().unwrap()
}
