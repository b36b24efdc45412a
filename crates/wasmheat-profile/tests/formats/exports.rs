//! What other viewers get. `.ci/check-reports` gives the same formats to the viewers themselves.

use std::time::Duration;

use serde_json::{Value, json};
use wasmheat_profile::{Format, LabelsId, Moment, Profile, Timeline, ValueType};

use crate::{collapsed, example, written};

const EXPORTS: [Format; 4] = [
    Format::Speedscope,
    Format::Firefox,
    Format::Svg,
    Format::Callgrind,
];

fn text(profile: &Profile, format: Format) -> String {
    String::from_utf8(written(profile, format)).unwrap()
}

fn parsed(profile: &Profile, format: Format) -> Value {
    serde_json::from_slice(&written(profile, format)).unwrap()
}

#[test]
fn speedscope_gets_every_sample_type_with_the_default_first() {
    let file = parsed(&example(), Format::Speedscope);
    assert_eq!(
        file["shared"]["frames"][0],
        json!({"name": "main", "file": "app.rs", "line": 19})
    );
    let [cpu, samples] = [&file["profiles"][0], &file["profiles"][1]];
    assert_eq!(cpu["samples"], json!([[0, 1], [0, 1, 2]]));
    assert_eq!(
        (&cpu["unit"], &cpu["weights"]),
        (&json!("nanoseconds"), &json!([3000, 4000]))
    );
    assert_eq!(samples["weights"], json!([3, 4]));
}

#[test]
fn firefox_gets_lines_and_inline_depths() {
    let thread = &parsed(&example(), Format::Firefox)["threads"][0];
    assert_eq!(thread["frameTable"]["line"], json!([20, 7, null]));
    assert_eq!(thread["frameTable"]["inlineDepth"], json!([0, 1, 0]));
    assert_eq!(thread["samples"]["weight"], json!([0.003, 0.004]));
}

#[test]
fn firefox_gets_a_track_in_time_for_each_thread() {
    let mut profile = example();
    let stacks = Vec::from_iter(profile.stacks().map(|(stack, _)| stack));
    let moments =
        [(9, 1, 0, 2000), (5, 1, 1, 4000), (7, 2, 0, 1000)].map(|(time, thread, stack, weight)| {
            Moment::new(Duration::from_millis(time), thread, stacks[stack], weight)
        });
    profile.timeline = Some(Timeline::new(1, moments.to_vec()));
    let file = parsed(&profile, Format::Firefox);
    assert_eq!(file["threads"][0]["samples"]["time"], json!([5.0, 9.0]));
    assert_eq!(file["threads"][0]["samples"]["stack"], json!([2, 1]));
    assert_eq!(file["threads"][1]["stackTable"]["prefix"], json!([null, 0]));

    profile.ignore(|function| function.name.starts_with("a;b"));
    assert_eq!(profile.total(1), 3000);
    assert_eq!(
        parsed(&profile, Format::Firefox)["threads"][0]["samples"]["time"],
        json!([9.0])
    );
}

#[test]
fn a_flame_graph_keeps_the_width_of_what_is_too_small_to_draw() {
    let tiny = String::from_iter((0..100).map(|index| format!("main;f{index} 1\nr{index} 1\n")));
    let profile = Profile::from_bytes(format!("{tiny}main;item 7 99800\n").as_bytes()).unwrap();
    let svg = text(&profile, Format::Svg);
    for title in [
        "all (100,000 ",
        "main (99,900 ",
        "item\u{a0}7 (99,800 ",
        "[small frames] (100 ",
    ] {
        assert!(svg.contains(&format!("<title>{title}")), "{title}");
    }
    assert!(!svg.contains("f17"));
}

#[test]
fn names_cannot_break_out_of_any_format() {
    let mut profile = Profile::new(vec![ValueType::new("]]></text>\nevents: x", "<b>")]);
    profile.notes.push("--></svg>\n".to_owned());
    let mut stack = None;
    for name in [
        "# a",
        "</script>",
        "\nfn=evil",
        "\x1b[2J",
        "\u{ffff}",
        "",
        "12",
    ] {
        let location = profile.add_named_location(name);
        stack = Some(profile.add_stack(stack, location));
    }
    profile.add_sample(stack.unwrap(), LabelsId::NONE, &[5]);
    for format in EXPORTS {
        let text = text(&profile, format);
        assert!(
            !text.contains('\x1b') && !text.contains("\nfn=evil"),
            "{format:?}"
        );
        assert!(!text.contains("\nevents: x"), "{format:?}");
    }
    let svg = text(&profile, Format::Svg);
    assert_eq!(svg.matches("</script>").count(), 1);
    assert_eq!(svg.matches("100.00%)</title>").count(), 7);
    assert!(!svg.contains("<b>") && !svg.contains('\u{ffff}'));
}

#[test]
fn negative_values_are_refused_where_they_would_be_misread() {
    let profile = Profile::from_bytes(b"a 5\nb -3\n").unwrap();
    for format in [Format::Speedscope, Format::Svg, Format::Callgrind] {
        let error = profile.write(format, Vec::new()).unwrap_err();
        assert!(error.to_string().contains("negative"), "{error}");
    }
    assert_eq!(collapsed(&profile), "a 5\nb -3\n");
}

#[test]
fn empty_and_very_deep_profiles_are_written_and_exports_are_not_read() {
    let deep =
        Profile::from_bytes(format!("{}leaf 1", "frame;".repeat(50_000)).as_bytes()).unwrap();
    for profile in [
        Profile::new(vec![ValueType::new("cpu", "nanoseconds")]),
        deep,
    ] {
        for format in EXPORTS {
            let error = Profile::from_bytes(&written(&profile, format)).unwrap_err();
            assert!(
                error.to_string().contains("viewer's format"),
                "{format:?}: {error}"
            );
        }
        assert!(parsed(&profile, Format::Speedscope).is_object());
        assert!(parsed(&profile, Format::Firefox).is_object());
    }
}
