//! Comparing builds whose source was edited, and recordings that only chance tells apart.

use wasmheat_profile::{LabelsId, Profile, ValueType};
use wasmheat_report::{Diff, Grouping};

use crate::located;

/// A function declared at `start`. Each line has a number, a column, a callee or none, and a cost.
fn function(start: u32, lines: &[(u32, u32, &str, i64)]) -> Profile {
    let stacks = lines.iter().map(|(line, column, callee, cost)| {
        let frames = format!("f @a.c #{line}:{column}:{start};{callee}");
        (frames.trim_end_matches(';').to_owned(), *cost)
    });
    let stacks = Vec::from_iter(stacks);
    located(&Vec::from_iter(
        stacks.iter().map(|(frames, cost)| (frames.as_str(), *cost)),
    ))
}

/// The changes of `f`, as a line and its two totals.
fn changes(base: &Profile, new: &Profile) -> Vec<(u32, [i64; 2])> {
    let diff = Diff::new(base, new, &new.sample_types()[0], Grouping::Line).unwrap();
    let changes = diff.changes.iter().filter(|it| it.name == "f");
    let mut changes = Vec::from_iter(changes.map(|it| (it.line, it.total)));
    changes.sort();
    changes
}

#[test]
fn lines_are_followed_through_edits() {
    let base = function(
        10,
        &[
            (11, 5, "", 100),
            (12, 9, "g", 700),
            (13, 5, "", 30),
            (15, 7, "h", 250),
        ],
    );
    let moved = function(
        14,
        &[
            (15, 5, "", 100),
            (16, 9, "g", 700),
            (17, 5, "", 30),
            (19, 7, "h", 250),
        ],
    );
    assert_eq!(changes(&base, &moved), []);
    let added = function(
        10,
        &[
            (11, 5, "", 100),
            (12, 3, "", 55),
            (13, 9, "g", 700),
            (14, 5, "", 30),
            (16, 7, "h", 900),
        ],
    );
    assert_eq!(changes(&base, &added), [(12, [0, 55]), (16, [250, 900])]);
    let removed = function(10, &[(11, 5, "", 100), (12, 5, "", 30), (14, 7, "h", 250)]);
    assert_eq!(changes(&base, &removed), [(12, [700, 0])]);
}

fn sampled(counts: &[i64]) -> Profile {
    let mut profile = Profile::new(vec![
        ValueType::new("samples", "count"),
        ValueType::new("cpu", "nanoseconds"),
    ]);
    for (at, count) in counts.iter().enumerate() {
        let location = profile.add_named_location(&format!("f{at}"));
        let stack = profile.add_stack(None, location);
        profile.add_sample(stack, LabelsId::NONE, &[*count, count * 1_000_000]);
    }
    profile
}

#[test]
fn chance_explains_two_draws_of_the_same_work_and_not_a_real_change() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut draw = || {
        let mut counts = vec![0; 1000];
        (0..200_000).for_each(|_| counts[random.usize(..1000)] += 1);
        counts
    };
    let (base, mut new) = (sampled(&draw()), draw());
    new[7] *= 2;
    let new = sampled(&new);
    let diff = Diff::new(&base, &new, &new.sample_types()[1], Grouping::Function).unwrap();
    assert_eq!(
        (diff.changes[0].name, diff.changes[0].is_within_chance),
        ("f7", false)
    );
    // Two standard deviations leave out 4.6%.
    let unexplained = diff
        .changes
        .iter()
        .filter(|it| !it.is_within_chance)
        .count();
    assert!((25..70).contains(&unexplained), "{unexplained}");
    assert!(
        diff.render(100, None, None)
            .ends_with("~ marks a change that chance alone could give.\n")
    );

    let [base, new] = [100, 101].map(|fuel| located(&[("f", fuel)]));
    let exact = Diff::new(&base, &new, &new.sample_types()[0], Grouping::Function).unwrap();
    assert!(!exact.changes[0].is_within_chance);
}

#[test]
fn a_line_that_is_gone_is_not_taken_for_another() {
    let base = function(
        6,
        &[
            (7, 3, "g", 16),
            (8, 3, "g", 320),
            (9, 9, "", 400),
            (10, 9, "", 35),
        ],
    );
    let new = function(8, &[(10, 3, "", 90), (11, 3, "g", 320), (12, 9, "", 400)]);
    assert_eq!(
        changes(&base, &new),
        [(7, [16, 0]), (10, [0, 90]), (10, [35, 0])]
    );
    let diff = Diff::new(&base, &new, &new.sample_types()[0], Grouping::Line).unwrap();
    assert_eq!(diff.render(9, None, None).matches("was a.c:").count(), 2);
}

#[test]
fn files_of_one_name_stay_apart_and_follow_their_build_to_another_folder() {
    let base = located(&[
        ("a @/one/core/util.c #1", 10),
        ("b @/one/net/util.c #1", 20),
    ]);
    let new = located(&[
        ("a @/two/core/util.c #1", 42),
        ("b @/two/net/util.c #1", 12),
    ]);
    let diff = Diff::new(&base, &new, &new.sample_types()[0], Grouping::File).unwrap();
    let rows = Vec::from_iter(diff.changes.iter().map(|it| (it.name, it.own)));
    assert_eq!(
        rows,
        [
            ("/two/core/util.c", [10, 42]),
            ("/two/net/util.c", [20, 12])
        ]
    );
}
