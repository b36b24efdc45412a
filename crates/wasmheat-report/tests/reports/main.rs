//! Reports of made-up profiles.

mod diffs;
mod listings;
mod my_code;

use unicode_width::UnicodeWidthStr;
use wasmheat_profile::{Function, LabelsId, Line, Location, Mapping, Profile, ValueType};
use wasmheat_report::{Grouping, Order, Top, Tree};

fn collapsed(text: &str) -> Profile {
    Profile::from_bytes(text.as_bytes()).unwrap()
}

/// Stacks of frames such as `name @file #line:column:first line`. Python's are interpreted.
fn located(stacks: &[(&str, i64)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("fuel", "count")]);
    for (frames, value) in stacks {
        let stack = frames.split(';').fold(None, |caller, frame| {
            let (name, place) = frame.split_once(" @").unwrap_or((frame, ""));
            let (file, numbers) = place.split_once(" #").unwrap_or((place, "0"));
            let mut numbers = numbers.split(':').map(|it| it.parse().unwrap());
            let mut function = Function::new(name);
            function.file = file.to_owned();
            let [line, column, start_line] = [(); 3].map(|()| numbers.next().unwrap_or(0));
            function.start_line = start_line;
            let line = Line::new(profile.add_function(function), line, column);
            let mapping =
                (file.ends_with(".py")).then(|| profile.add_mapping(Mapping::new("[python]")));
            let location = profile.add_location(Location::new(mapping, 0, vec![line]));
            Some(profile.add_stack(caller, location))
        });
        profile.add_sample(stack.unwrap(), LabelsId::NONE, &[*value]);
    }
    profile
}

#[test]
fn recursion_counts_once_in_a_total() {
    let profile = collapsed("main;even;odd;even 6\nmain;even;odd 3\nmain 1\n");
    let mut top = Top::new(&profile, 0, Grouping::Function);
    let expected = "\
samples: 10
self      %  total      %  function  source
   6  60.0%      9  90.0%  even
   3  30.0%      9  90.0%  odd
… and 1 more, with 10.0% of self
";
    assert_eq!(top.render(2, None, None), expected);
    top.sort(Order::Total);
    assert_eq!((top.rows[0].name, top.rows[0].total), ("main", 10));
}

#[test]
fn functions_show_their_hottest_line_and_namesakes_stay_apart() {
    let mut profile = Profile::new(vec![ValueType::new("cpu", "nanoseconds")]);
    for (file, start_line, line, value) in [
        ("a.c", 1, 2, 10),
        ("a.c", 1, 3, 30),
        ("macro.h", 1, 9, 5),
        ("b.c", 50, 51, 20),
    ] {
        let mut function = Function::new("helper");
        (function.file, function.start_line) = (file.to_owned(), start_line);
        let line = Line::new(profile.add_function(function), line, 0);
        let location = profile.add_location(Location::new(None, 0, vec![line]));
        let stack = profile.add_stack(None, location);
        profile.add_sample(stack, LabelsId::NONE, &[value]);
    }
    let rows = |grouping| {
        Vec::from_iter(
            Top::new(&profile, 0, grouping)
                .rows
                .iter()
                .map(|row| (row.file, row.line, row.own)),
        )
    };
    assert_eq!(rows(Grouping::Function), [("a.c", 3, 45), ("b.c", 51, 20)]);
    assert_eq!(
        rows(Grouping::Line),
        [
            ("a.c", 3, 30),
            ("b.c", 51, 20),
            ("a.c", 2, 10),
            ("macro.h", 9, 5)
        ]
    );
}

#[test]
fn names_are_escaped_and_cut_to_the_terminal() {
    let profile = collapsed(&format!("\x1b[2Jclear 2\n{} 1\n", "長".repeat(200)));
    let text = Top::new(&profile, 0, Grouping::Function).render(10, Some(80), None);
    assert!(
        text.contains("\\u{1b}[2Jclear") && text.contains('…'),
        "{text}"
    );
    assert!(text.lines().all(|line| line.width() <= 80), "{text}");
}

#[test]
fn a_very_deep_stack_needs_no_deep_recursion() {
    let profile = collapsed(&format!("{}leaf 1", "frame;".repeat(300_000)));
    assert_eq!(Top::new(&profile, 0, Grouping::Function).rows.len(), 2);
}

#[test]
fn a_tree_keeps_its_costliest_calls_with_their_callers() {
    let profile = collapsed("main;small 1\nmain;big;leaf 6\nmain;big 1\nother 2\n");
    let expected = "\
samples: 10
total      %  self      %  function
    8  80.0%     0   0.0%  main
    7  70.0%     1  10.0%    big
    6  60.0%     6  60.0%      leaf
    2  20.0%     2  20.0%  other
… and 1 smaller calls
";
    assert_eq!(Tree::new(&profile, 0).render(4, None), expected);

    let deep = collapsed(&format!(
        "{}leaf 1",
        "a_function_with_a_long_name;".repeat(5000)
    ));
    let text = Tree::new(&deep, 0).render(usize::MAX, Some(60));
    assert!(text.ends_with("[5000] leaf\n") && text.lines().all(|line| line.width() <= 60));
}

#[test]
fn json_has_exact_names_and_is_harmless_to_print() {
    let name = "</script>\x1b\u{9b}\u{202e}😀";
    let profile = collapsed(&format!("{name} 3\nb 1"));
    let top = Top::new(&profile, 0, Grouping::Function);
    for text in [top.json(1), Tree::new(&profile, 0).json(1)] {
        assert!(
            text.trim_end()
                .bytes()
                .all(|byte| (b' '..=b'~').contains(&byte))
        );
        let value: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(value["rows"][0]["function"], name);
        assert_eq!(
            [
                &value["rows"][0]["self"],
                &value["total"],
                &value["omitted_rows"]
            ],
            [3, 4, 1]
        );
    }
}

#[test]
fn code_with_no_line_lies_in_its_function_s_file() {
    // A line table gives such code whichever file came before it.
    let mut profile = Profile::new(vec![ValueType::new("fuel", "count")]);
    let mut function = Function::new("spin");
    (function.file, function.declaring_file) = ("range.rs".to_owned(), "spin.rs".to_owned());
    let line = Line::new(profile.add_function(function), 0, 0);
    let location = profile.add_location(Location::new(None, 0, vec![line]));
    let stack = profile.add_stack(None, location);
    profile.add_sample(stack, LabelsId::NONE, &[1]);
    for grouping in [Grouping::Function, Grouping::Line] {
        assert_eq!(Top::new(&profile, 0, grouping).rows[0].file, "spin.rs");
    }
}
