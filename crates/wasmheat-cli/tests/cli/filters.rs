//! Choosing frames, samples and rows from a stored profile.

use wasmheat::Profile;
use wasmheat::profile::{Function, Label, LabelValue, Line, Location, ValueType};

use crate::support::{Sandbox, case};

const REGISTRY: &str = "/home/u/.cargo/registry/src/index-1/serde-1.0.2/src/de.rs";

/// `start` calls `main`, which calls `parse` in a registry's crate, which calls back `visit`.
fn stored() -> Sandbox {
    let mut profile = Profile::new(vec![ValueType::new("fuel", "count")]);
    let functions = [
        ("start", "/rustc/0a/library/std/src/rt.rs", 1),
        ("main", "/shop/src/main.rs", 10),
        ("parse", REGISTRY, 200),
        ("visit", "/shop/src/order.rs", 3000),
    ];
    let mut stack = None;
    for (name, file, value) in functions {
        let mut function = Function::new(name);
        function.file = file.to_owned();
        let line = Line::new(profile.add_function(function), 7, 0);
        let location = profile.add_location(Location::new(None, 0, vec![line]));
        stack = Some(profile.add_stack(stack, location));
        for (method, path, times) in [("GET", "/a", 1), ("GET", "/b", 2), ("PUT", "/b", 4)] {
            let labels = [("method", method), ("path", path)];
            let labels =
                labels.map(|(key, value)| Label::new(key, LabelValue::Text(value.to_owned())));
            let labels = profile.add_labels(labels.into());
            profile.add_sample(stack.unwrap(), labels, &[value * times]);
        }
    }
    let sandbox = Sandbox::with("plain.folded", "a;b 1\n");
    profile.save(sandbox.path("wasmheat.pb.gz")).unwrap();
    sandbox
}

fn folded(sandbox: &Sandbox, command: &[&str]) -> String {
    sandbox.succeed(&[command, &["-o", "out.folded"]].concat());
    let text = std::fs::read_to_string(sandbox.path("out.folded")).unwrap();
    let mut lines = Vec::from_iter(text.lines());
    lines.sort();
    lines.join(", ")
}

#[test]
fn hidden_frames_give_their_cost_to_their_callers() {
    let sandbox = stored();
    let cases: [(&[&str], &str); 6] = [
        (
            &["--mine"],
            "[not your code] 7, main 1470, main;visit 21000",
        ),
        (
            &["--my-code", "serde"],
            "[not your code] 7, main 70, main;parse 1400, main;parse;visit 21000",
        ),
        (
            &["--not-my-code", "order.rs"],
            "[not your code] 7, main 22470",
        ),
        (
            &["--keep", "pa*", "--keep", "start"],
            "start 77, start;parse 22400",
        ),
        (&["--skip", "*a*"], "[skipped functions] 1477, visit 21000"),
        (
            &["--mine", "--focus", "parse"],
            "main 1400, main;visit 21000",
        ),
    ];
    for (options, expected) in cases {
        assert_eq!(
            folded(&sandbox, &[&["convert"], options].concat()),
            expected
        );
    }
    let said = sandbox.succeed(&["top", "--mine", "--json"]).stderr;
    assert_eq!(said, "your code: /shop/src/main.rs, /shop/src/order.rs\n");
    sandbox.fail(&["top", "--my-code", "serd"], 0, "matches `serd`");
    sandbox.fail(&["top", "--keep", "pars"], 0, "is called `pars`");
    sandbox.fail(
        &["top", "plain.folded", "--mine"],
        1,
        "name it with --my-code",
    );
}

#[test]
fn values_of_one_label_are_alternatives_and_all_keys_must_match() {
    let sandbox = stored();
    let cases: [(&[&str], i64); 4] = [
        (&["path=/b"], 6),
        (&["path=/b", "method=GET"], 2),
        (&["path=/a", "method=GET", "path=/b"], 3),
        (&["method=P*"], 4),
    ];
    for (labels, times) in cases {
        let mut command = vec!["convert", "--keep", "start"];
        command.extend(labels.iter().flat_map(|label| ["--label", label]));
        assert_eq!(
            folded(&sandbox, &command),
            format!("start {}", 3211 * times)
        );
    }
    sandbox.fail(&["top", "--label", "path=/c"], 0, "it has /a, /b");
    sandbox.fail(&["top", "--by", "label:host"], 1, "it has method, path");
    let gate = [
        "diff",
        "wasmheat.pb.gz",
        "wasmheat.pb.gz",
        "--fail-above",
        "1%",
    ];
    sandbox.fail(
        &[&gate[..], &["--label", "path=/c"]].concat(),
        2,
        "nothing to hold to the limit",
    );
}

#[test]
fn every_command_that_reads_a_profile_takes_the_filters() {
    let sandbox = stored();
    let (file, filters) = ("wasmheat.pb.gz", ["--skip", "parse", "--label", "path=/a"]);
    for command in [&["top"][..], &["top", "--tree"], &["annotate"]] {
        let text = sandbox.succeed(&[command, &filters].concat()).stdout;
        assert!(
            text.starts_with("fuel: 3,211\n") && !text.contains("parse"),
            "{text}"
        );
    }
    let diff = sandbox
        .succeed(&[&["diff", file, file][..], &filters].concat())
        .stdout;
    assert!(diff.starts_with("fuel: 3,211 → 3,211"), "{diff}");
    let sum = folded(&sandbox, &[&["merge", file, file][..], &filters].concat());
    assert_eq!(sum, "start 2, start;main 420, start;main;visit 6000");
    sandbox.succeed(&[&["view", "--no-open", "-o", "a.html"][..], &filters].concat());
    let page = std::fs::read_to_string(sandbox.path("a.html")).unwrap();
    assert!(page.contains("order.rs") && !page.contains("de.rs"));
}

#[test]
fn rows_can_be_files_packages_or_the_values_of_a_label() {
    let sandbox = stored();
    let rows = |by| {
        let text = sandbox.succeed(&["top", "--by", by]).stdout;
        let rows = text.lines().skip(2).map(|line| {
            let words = Vec::from_iter(line.split_whitespace());
            format!("{} {} {}", words[4], words[0], words[2])
        });
        Vec::from_iter(rows)
    };
    assert_eq!(
        rows("package"),
        ["shop 21,070 22,470", "serde 1,400 22,400", "std 7 22,477"]
    );
    assert_eq!(rows("file")[0], "/shop/src/order.rs 21,000 21,000");
    assert_eq!(rows("label:path"), ["/b 19,266 19,266", "/a 3,211 3,211"]);
    sandbox.fail(&["top", "--by", "label:"], 2, "label:KEY");
}

#[test]
fn top_leads_with_the_user_s_lines_and_leaves_start_up_out() {
    let expected = "\
fuel: 22,477
  cost      %  your function  line
21,000  93.4%  visit          /shop/src/order.rs:7
 1,470   6.5%  main           /shop/src/main.rs:7
                 6.2% in parse
… and 0.0% under none of your lines

  self      %   total       %  function  source
21,000  93.4%  21,000   93.4%  visit     /shop/src/order.rs:7
 1,400   6.2%  22,400   99.7%  parse     …/serde-1.0.2/src/de.rs:7
    70   0.3%  22,470  100.0%  main      /shop/src/main.rs:7
… and 1 of start-up code

your code: /shop/src/main.rs, /shop/src/order.rs
  help: correct that with --my-code or --not-my-code PATTERN
";
    let sandbox = stored();
    assert_eq!(sandbox.succeed(&["top"]).stdout, expected);
    for all in [["-n", "0"], ["--json", "-n30"]] {
        assert!(
            sandbox
                .succeed(&[&["top"][..], &all].concat())
                .stdout
                .contains("rt.rs")
        );
    }
}

#[test]
fn the_leak_example_points_to_the_line_that_leaks() {
    let said = Sandbox::new()
        .succeed(&["run", "-e", "heap", &case("../../examples/leak.wasm")])
        .stderr;
    assert!(said.trim_start().starts_with("Never freed"), "{said}");
    assert!(
        said.contains("1.83 MiB was never freed. Look first at examples/leak.c:19,"),
        "{said}"
    );
}

#[test]
fn a_trap_s_backtrace_has_the_offsets_of_the_original_under_every_event() {
    let text = "(module (memory 1)\n(func $_ZN3app5inner17h0123456789abcdefE\nunreachable)\n\
        (func $main (export \"_start\")\ncall $_ZN3app5inner17h0123456789abcdefE))";
    let sandbox = Sandbox::with("trap.wat", text);
    let backtraces = ["cpu", "wall", "fuel", "calls", "heap", "none"].map(|event| {
        let said = sandbox.run(&["run", "-q", "-e", event, "trap.wat"]).stderr;
        said.split("warning").next().unwrap().to_owned()
    });
    let expected = [
        "0: app::inner (0x",
        "trap.wat:3",
        "1: main (0x",
        "trap.wat:5",
        "unreachable",
    ];
    let rest = (expected.iter()).try_fold(&*backtraces[0], |rest, it| Some(rest.split_once(it)?.1));
    assert!(rest.is_some(), "{}", backtraces[0]);
    assert!(
        backtraces.iter().all(|it| *it == backtraces[0]),
        "{backtraces:#?}"
    );
}

#[test]
fn a_name_can_be_given_as_tables_show_it() {
    let sandbox = Sandbox::with(
        "wasmheat.pb.gz",
        "main;<shop::Store<u8> as shop::Add>::add;copy 5\nmain;add_all 1\n",
    );
    for name in ["shop::Store::add", "Store::add", "shop::*"] {
        let kept = folded(&sandbox, &["convert", "--keep", name]);
        assert_eq!(
            kept,
            "<shop::Store<u8> as shop::Add>::add 5, [skipped functions] 1"
        );
    }
    assert_eq!(
        folded(&sandbox, &["convert", "--ignore", "Store::add"]),
        "main;add_all 1"
    );
    let listing = sandbox
        .succeed(&["annotate", "wasmheat.pb.gz", "Store::add"])
        .stdout;
    assert!(listing.contains("total 5 (83.3%)"), "{listing}");
}
