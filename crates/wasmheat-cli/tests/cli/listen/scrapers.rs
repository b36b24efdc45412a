//! What Grafana Alloy, Pyroscope and Parca make of the profiles that they scrape.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use wasmheat::Profile;
use wasmheat::profile::Label;

use super::listening;
use crate::push::pyroscope;
use crate::service::{BUSY, eventually, fetch, get};
use crate::support::{Sandbox, under};

/// A stand-in for the difference that Alloy takes between two scrapes of `allocs`.
#[derive(Default)]
struct Alloy {
    /// The bytes allocated so far, by all that it knows a stack by.
    allocated: HashMap<(Vec<u64>, Vec<Label>), i64>,
}

impl Alloy {
    /// The bytes that are new, by the names of the first stack that has those addresses.
    fn difference(&mut self, profile: &Profile) -> BTreeMap<String, i64> {
        let types = Vec::from_iter(profile.sample_types().iter().map(ToString::to_string));
        assert_eq!(
            types.join(" "),
            "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes"
        );
        let mut sums = HashMap::new();
        for sample in profile.samples() {
            let addresses = profile.stack_locations(sample.stack);
            let addresses = addresses.map(|id| profile.location(id).address).collect();
            let key = (addresses, profile.labels(sample.labels).to_vec());
            let names = profile.stack_names(sample.stack).join(";");
            sums.entry(key).or_insert((names, 0)).1 += sample.values[1];
        }
        let mut new = BTreeMap::new();
        for (key, (names, bytes)) in sums {
            *new.entry(names).or_default() +=
                bytes - self.allocated.insert(key, bytes).unwrap_or(0);
        }
        new
    }
}

/// Three modules whose code has the same offsets. The main one calls the two others from one place.
fn twins() -> Sandbox {
    let library = |name: &str| {
        format!(
            r#"(module (memory 1)
              (func $malloc (param i32) (result i32) (i32.const 16))
              (func $free (param i32))
              (func ${name} (export "run") (call $free (call $malloc (i32.const 1000)))))"#
        )
    };
    let main = r#"(module
      (import "left" "run" (func $left)) (import "right" "run" (func $right))
      (import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))
      (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
      (memory (export "memory") 1)
      (table 3 funcref) (elem (i32.const 0) $left $right $right)
      (func $main (export "_start") (local $turn i32)
        (loop $forever
          (call_indirect (i32.rem_u (local.tee $turn (i32.add (local.get $turn) (i32.const 1))) (i32.const 3)))
          (drop (call $yield))
          (drop (call $random (i32.const 0) (i32.const 1)))
          (br $forever))))"#;
    (Sandbox::with("busy.wat", main).and("left.wat", library("left")))
        .and("right.wat", library("right"))
}

const TWINS: [&str; 8] = [
    "-e",
    "cpu,heap",
    "--heap-rate",
    "0",
    "--preload",
    "left=left.wat",
    "--preload",
    "right=right.wat",
];

#[test]
fn alloy_s_difference_is_what_each_stack_has_allocated() {
    let sandbox = twins();
    let (_service, address) = listening(&sandbox, &TWINS);
    let bytes = |profile: &Profile| ["left", "right"].map(|name| under(profile, 1, &[name]));
    let (mut alloy, mut before) = (Alloy::default(), [0, 0]);
    for _ in 0..3 {
        let mut scrape = fetch(&address, "allocs");
        eventually(|| {
            scrape = fetch(&address, "allocs");
            bytes(&scrape)[0] > before[0] + 1000
        });
        pyroscope::check(&scrape).unwrap();
        let (new, now) = (alloy.difference(&scrape), bytes(&scrape));
        assert_eq!(
            [new["main;left"], new["main;right"]],
            [now[0] - before[0], now[1] - before[1]]
        );
        before = now;
    }
    assert_eq!(fetch(&address, "heap").sample_types().len(), 6);
}

#[test]
fn every_location_has_one_address_that_symbol_knows() {
    let sandbox = twins();
    let (_service, address) = listening(&sandbox, &TWINS);
    let mut names = BTreeMap::new();
    eventually(|| {
        for route in ["allocs", "profile?seconds=0.2", "wall?seconds=0.2"] {
            let profile = fetch(&address, route);
            pyroscope::check(&profile).unwrap();
            for (_, location) in profile.locations() {
                let name = &profile.function(location.lines[0].function).name;
                assert_eq!(names.entry(location.address).or_insert(name.clone()), name);
            }
        }
        let is_seen = |name: &str| names.values().any(|it| it == name);
        ["left", "right", "sched_yield", "random_get"]
            .into_iter()
            .all(is_seen)
    });
    assert_eq!(names.values().filter(|it| *it == "random_get").count(), 1);
    let query = Vec::from_iter(names.keys().map(|it| format!("{it:#x}"))).join("+");
    let lines = names.iter().map(|(at, name)| format!("{at:#x} {name}\n"));
    assert_eq!(
        String::from_utf8(get(&address, &format!("/debug/pprof/symbol?{query}")).1).unwrap(),
        format!("num_symbols: 1\n{}", String::from_iter(lines))
    );
}

#[test]
fn a_snapshot_is_of_now_and_a_difference_has_a_duration() {
    let sandbox = Sandbox::with("busy.wat", BUSY);
    let (_service, address) = listening(&sandbox, &["-e", "cpu,heap"]);
    for route in ["heap", "allocs", "block", "mutex", "goroutine"] {
        let asked_at = SystemTime::now();
        let snapshot = fetch(&address, route);
        pyroscope::check(&snapshot).unwrap();
        assert!(snapshot.start_time >= Some(asked_at), "{route}");
        assert_eq!(
            snapshot.duration,
            Duration::ZERO,
            "Parca would add {route} up"
        );
    }
    for route in ["profile?seconds=0.2", "allocs?seconds=0.2"] {
        let asked_at = SystemTime::now();
        let difference = fetch(&address, route);
        pyroscope::check(&difference).unwrap();
        assert!(difference.start_time >= Some(asked_at), "{route}");
        assert!(difference.duration >= Duration::from_millis(200), "{route}");
    }
    eventually(|| {
        fetch(&address, "profile?seconds=0.2&format=full")
            .codes()
            .len()
            > 0
    });
    assert_eq!(
        fetch(&address, "allocs?format=full").sample_types().len(),
        6
    );
}

#[test]
fn exact_profiles_have_a_period_type_and_deep_stacks_keep_their_leaf() {
    let deep = r#"(module
      (func $leaf (loop (br 0)))
      (func $down (param i32)
        (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1)))) (else (call $leaf))))
      (func (export "_start") (call $down (i32.const 1500))))"#;
    let sandbox = Sandbox::with("busy.wat", deep);
    let (_service, address) = listening(&sandbox, &[]);
    let mut stack = String::new();
    eventually(|| {
        let profile = fetch(&address, "profile?seconds=0.2");
        pyroscope::check(&profile).unwrap();
        let heaviest = profile.samples().max_by_key(|it| it.values[1]);
        stack = heaviest.map_or_else(String::new, |it| profile.stack_names(it.stack).join(";"));
        stack.ends_with("leaf")
    });
    assert_eq!(stack, format!("[truncated];{}leaf", "down;".repeat(998)));

    let sandbox = Sandbox::with("busy.wat", BUSY);
    for (event, period) in [("fuel", "fuel/count"), ("calls", "cpu/nanoseconds")] {
        let (_service, address) = listening(&sandbox, &["-e", event]);
        let profile = fetch(&address, &format!("{event}?seconds=0.1"));
        pyroscope::check(&profile).unwrap();
        assert_eq!(profile.period.unwrap().0.to_string(), period);
    }
}
