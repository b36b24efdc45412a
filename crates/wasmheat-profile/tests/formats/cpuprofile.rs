//! V8's profiles. `.ci/javascript` reads real ones, and `.ci/check-reports` gives ours to a viewer.

use serde_json::{Value, json};
use wasmheat_profile::{Format, Profile};

use crate::{collapsed, example, written};

fn file(change: impl FnOnce(&mut Value)) -> Vec<u8> {
    let node = |id: u32, name: &str, url: &str, children: &[u32]| {
        let column = if name.contains("-to-") { 0 } else { 40 };
        let frame =
            json!({"functionName": name, "url": url, "lineNumber": 6, "columnNumber": column});
        json!({"id": id, "callFrame": frame, "hitCount": 1, "children": children})
    };
    let nodes = [
        node(1, "(root)", "", &[2, 5]),
        node(2, "", "file:///my%20app.js", &[3]),
        node(3, "js-to-wasm:i:i", "wasm://wasm/01", &[4]),
        node(4, "work", "wasm://wasm/01", &[]),
        node(5, "(idle)", "", &[]),
    ];
    // The last two samples are out of order.
    let mut file = json!({
        "nodes": nodes, "startTime": 1000, "endTime": 2000,
        "samples": [2, 4, 4, 5], "timeDeltas": [100, 200, 600, -300],
    });
    change(&mut file);
    serde_json::to_vec_pretty(&file).unwrap()
}

#[test]
fn a_sample_lasts_until_the_next_and_waiting_is_left_out() {
    let profile = Profile::from_bytes(&file(|_| {})).unwrap();
    assert_eq!(
        collapsed(&profile),
        "(anonymous) 200000\n(anonymous);work 400000\n"
    );
    let (_, script) = profile.functions().next().unwrap();
    assert_eq!((script.file.as_str(), script.start_line), ("/my app.js", 7));
}

#[test]
fn a_wrapper_is_the_engines_code_and_a_function_with_such_a_name_is_not() {
    let bytes = file(|it| {
        it["nodes"][3]["callFrame"]["functionName"] = json!("copyWasmToJs");
        it["nodes"][3]["children"] = json!([5]);
        it["nodes"][0]["children"] = json!([2]);
        it["nodes"][4]["callFrame"] = json!({"functionName": "wasm-to-js::", "url": "wasm://wasm/01", "lineNumber": 0, "columnNumber": 0});
    });
    let profile = Profile::from_bytes(&bytes).unwrap();
    assert!(collapsed(&profile).contains("(anonymous);copyWasmToJs;wasm-to-js:: 300000\n"));
    let in_module = profile.locations().filter(|(_, it)| {
        (it.mapping).is_some_and(|id| profile.mapping(id).path == "wasm://wasm/01")
    });
    assert_eq!(Vec::from_iter(in_module.map(|(_, it)| it.address)), [40]);
}

#[test]
fn without_samples_the_time_is_shared_by_hits() {
    let bytes = file(|it| (it["samples"], it["timeDeltas"]) = (json!([]), json!([])));
    let profile = Profile::from_bytes(&bytes).unwrap();
    assert!(collapsed(&profile).contains("(anonymous);work 200000\n"));
}

#[test]
fn a_file_that_makes_no_sense_is_refused() {
    type Change = fn(&mut Value);
    let changes: [(Change, &str); 4] = [
        (|it| it["samples"][0] = json!(9), "no node 9"),
        (|it| it["timeDeltas"] = json!([1]), "a time for each sample"),
        (|it| it["nodes"][1]["id"] = json!(1), "the same id"),
        (|it| it["nodes"][3]["children"] = json!([2]), "frames"),
    ];
    for (change, cause) in changes {
        let error = Profile::from_bytes(&file(change)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let whole = file(|_| {});
    assert!((0..whole.len()).all(|length| Profile::from_bytes(&whole[..length]).is_err()));
}

#[test]
fn what_is_written_reads_back() {
    let read = Profile::from_bytes(&written(&example(), Format::CpuProfile)).unwrap();
    assert_eq!(collapsed(&read), collapsed(&example()));
}
