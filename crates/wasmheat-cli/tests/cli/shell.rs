//! Use from a shell and from other tools.

use crate::support::Sandbox;

#[test]
fn every_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = Sandbox::new().succeed(&["completions", shell]).stdout;
        assert!(
            script.contains("heap-rate") && script.contains("fail-above"),
            "{shell}"
        );
    }
}

#[test]
#[cfg(unix)]
fn bash_completes_an_event() {
    let sandbox = Sandbox::new();
    let script = r#"eval "$(wasmheat completions bash)"
        COMP_WORDS=(wasmheat run --event f) COMP_CWORD=3
        _wasmheat wasmheat f --event; echo "${COMPREPLY[@]}""#;
    assert_eq!(sandbox.shell(script).stdout, "fuel\n");
}

#[test]
fn runs_that_share_a_command_line_get_files_of_their_own() {
    let sandbox = Sandbox::with("tests-1f.wat", r#"(module (func (export "_start")))"#);
    let mut command = sandbox.command(&[
        "run",
        "-q",
        "-o",
        "{name}.{pid}.pb.gz",
        "--",
        "tests-1f.wat",
    ]);
    let mut child = command.stderr(std::process::Stdio::null()).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    assert!(
        sandbox
            .path(&format!("tests-1f.{}.pb.gz", child.id()))
            .exists()
    );
}
