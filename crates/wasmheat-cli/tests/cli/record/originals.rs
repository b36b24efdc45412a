//! Which file gives the lines, and what there is without one.

use super::*;

/// The same code with other names, on later lines.
fn renamed() -> String {
    format!("\n\n\n{}", guest().replace("$spin", "$whirl"))
}

#[test]
#[ignore = "needs guests/build hosts"]
fn modules_that_come_and_go_keep_their_own_names_and_lines() {
    let sandbox = Sandbox::with("one.wat", guest()).and("two.wat", renamed());
    let steps = "load:one.wat hot save:one.cwasm load:two.wat cold load:one.cwasm calls";
    let (profile, finished) = record(&sandbox, &[], &host(NEWEST, steps));
    assert_time(&profile, &finished.stdout, "hot", &["hot", "spin"]);
    assert_time(&profile, &finished.stdout, "cold", &["cold", "whirl"]);
    assert_time(&profile, &finished.stdout, "calls", &["calls"]);
    assert_eq!(lines(&profile, "hot"), [("one.wat".to_owned(), 12)].into());
    assert_eq!(lines(&profile, "cold"), [("two.wat".to_owned(), 17)].into());
    let listing = sandbox
        .succeed(&["annotate", "wasmheat.pb.gz", "whirl"])
        .stdout;
    assert!(listing.contains("i32.store"), "{listing}");
}

#[test]
#[ignore = "needs guests/build hosts"]
fn without_its_file_a_module_has_names_and_never_another_s_lines() {
    for version in [14, 24, NEWEST] {
        let edited = guest().replace("(i32.const 31)", "(i32.const 3100)");
        let sandbox = Sandbox::with("guest.wat", guest()).and("other.wat", renamed());
        let mut host = Paused::start(&sandbox, &host(version, "load:guest.wat pause long hashes"));
        let sandbox = sandbox.and("guest.wat", edited);
        let mut recorder = host.attach(&sandbox, &["--module", "guest.wat"]);
        recorder.line_with("recording process");
        let printed = host.go_on();
        let (status, said) = recorder.wait();
        assert!(status.success(), "{said}");

        let profile = sandbox.profile();
        assert_time(&profile, &printed, "long", &[LONG_NAME, "spin"]);
        assert_time(&profile, &printed, "hashes", &["hashes"]);
        assert_eq!(lines(&profile, "spin"), BTreeSet::new());
        assert!(said.contains("its .wasm file was not found"), "{said}");
        assert!(said.contains("guest.wat is not the original"), "{said}");
        assert!(said.contains("other instructions"), "{said}");
        let later = ["top", "--symbols", "other.wat"];
        sandbox.fail(&later, 1, "was recorded without the .wasm file");
    }
}

#[test]
#[ignore = "needs guests/build hosts"]
fn a_file_that_was_rebuilt_under_its_host_gets_a_warning() {
    for is_rebuilt in [false, true] {
        let sandbox = Sandbox::with("guest.wat", guest());
        let mut host = Paused::start(&sandbox, &host(NEWEST, "load:guest.wat pause hot"));
        if is_rebuilt {
            std::thread::sleep(std::time::Duration::from_millis(100));
            std::fs::write(sandbox.path("guest.wat"), format!("\n{}", guest())).unwrap();
        }
        let mut recorder = host.attach(&sandbox, &["--module", "guest.wat"]);
        recorder.line_with("recording process");
        host.go_on();
        let (_, said) = recorder.wait();
        assert_eq!(
            said.contains("written after its host"),
            is_rebuilt,
            "{said}"
        );
    }
}

#[test]
#[ignore = "needs guests/build hosts"]
fn two_files_that_fit_are_told_apart_only_by_the_user() {
    let sandbox = Sandbox::with("a.wat", guest()).and("b.wat", format!("\n{}", guest()));
    let command = host(NEWEST, "load:a.wat load:b.wat hot");
    let (profile, finished) = record(&sandbox, &[], &command);
    assert!(
        finished.stderr.contains("b.wat both fit its code"),
        "{}",
        finished.stderr
    );
    assert_eq!(lines(&profile, "hot"), BTreeSet::new());
    let (profile, _) = record(&sandbox, &["--module", "b.wat"], &command);
    assert_eq!(lines(&profile, "hot"), [("b.wat".to_owned(), 13)].into());
}

#[test]
#[ignore = "needs guests/build hosts"]
fn a_process_in_namespaces_of_its_own_has_its_files_found() {
    let sandbox = Sandbox::with("guest.txt", guest());
    let script =
        r#"mkdir inner && mount -t tmpfs none inner && cp guest.txt inner/guest.wat && "$@""#;
    let unshare = [
        "unshare",
        "--map-root-user",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "sh",
        "-c",
        script,
        "sh",
    ];
    let mut command = unshare.map(str::to_owned).to_vec();
    let load = format!("load:{}", sandbox.path("inner/guest.wat").display());
    command.extend(host(NEWEST, &format!("{load} pause hot hashes")));
    let mut host = Paused::start(&sandbox, &command);
    assert!(!sandbox.path("inner/guest.wat").exists());
    let mut recorder = host.attach(&sandbox, &[]);
    recorder.line_with("recording process");
    let printed = host.go_on();
    assert!(recorder.wait().0.success());
    let profile = sandbox.profile();
    assert_time(&profile, &printed, "hashes", &["hashes", "work"]);
    assert_eq!(
        lines(&profile, "hot"),
        [("guest.wat".to_owned(), 12)].into()
    );
}
