//! Made-up stacks over a real image, for what a real host does only by chance.

use wasmheat_core::guest::GuestId;

use super::*;
use crate::image::tests::image;

const TEXT: usize = 0x10_0000;
const HOST: usize = 0x20_0000;
const STACK: usize = 0x7000_0000;
const FRAME_BYTES: usize = 32;

struct Process(Arc<Loaded>, AddressSpace);

impl Process {
    fn new() -> Self {
        let loaded = Arc::new(Loaded::new(
            GuestId(0),
            image(51),
            String::new(),
            Vec::new(),
            None,
        ));
        let mut code = AddressSpace::default();
        code.map(TEXT..TEXT + 4096, Code::Guest(loaded.clone(), TEXT), 0);
        code.map(HOST..HOST + 4096, Code::Other, 0);
        Self(loaded, code)
    }

    /// An address past the prologue of a function, in the `host`, or in an `entry` trampoline.
    fn address(&self, name: &str) -> usize {
        let functions = &self.0.image.functions;
        match functions.iter().find(|it| it.name.as_deref() == Some(name)) {
            Some(function) => TEXT + function.text.start.0 as usize + 4,
            None if name == "host" => HOST + 4,
            None => TEXT + functions.last().unwrap().text.end.0 as usize + 40,
        }
    }

    /// Of these frames, the copy has the records of so many, and the kernel's chain so many more.
    fn sample(&self, frames: &str, copied: usize, chained: usize) -> Sample {
        let addresses = Vec::from_iter(frames.split(' ').map(|it| self.address(it)));
        let records = (1..).zip(&addresses[1..]).take(copied);
        let words =
            records.flat_map(|(count, address)| [STACK + count * FRAME_BYTES, *address, 0, 0]);
        Sample {
            registers: Registers {
                pc: addresses[0],
                sp: STACK,
                fp: STACK,
                lr: None,
            },
            stack: words.flat_map(usize::to_ne_bytes).collect(),
            is_cut: true,
            chain: addresses[1..].iter().copied().take(chained).collect(),
            ..Sample::default()
        }
    }

    fn walk(&self, sample: &Sample, has_run_wasm: bool) -> String {
        let name = |frame: &RawFrame| match frame {
            RawFrame::Native(_, offset) => {
                let function = self
                    .0
                    .image
                    .functions
                    .iter()
                    .find(|it| it.text.contains(offset));
                function.map_or("entry".to_owned(), |it| it.name.clone().unwrap())
            }
            other => format!("{other:?}"),
        };
        let mut walker = Walker::default();
        Vec::from_iter(walker.walk(sample, &self.1, has_run_wasm).iter().map(name)).join(" ")
    }
}

#[test]
fn the_chain_goes_on_where_the_copy_ends() {
    let process = Process::new();
    let frames = "spin hot entry host reenters entry host";
    let whole = "spin hot entry Exit reenters entry";
    for copied in 0..=6 {
        assert_eq!(
            process.walk(&process.sample(frames, copied, 6), true),
            whole,
            "{copied}"
        );
    }
    assert_eq!(process.walk(&process.sample(frames, 6, 0), true), whole);
    let from_host = process.sample("host host host hashes entry host", 1, 5);
    assert_eq!(process.walk(&from_host, false), "Exit hashes entry");
}

#[test]
fn a_stack_that_neither_reaches_the_end_of_is_truncated() {
    let process = Process::new();
    let sample = process.sample("spin descend descend descend deep entry host", 1, 3);
    assert_eq!(
        process.walk(&sample, true),
        "spin descend descend descend Marker(Truncated)"
    );
    let in_host = process.sample("host host host host", 2, 2);
    assert_eq!(process.walk(&in_host, true), "Marker(Truncated)");
    assert_eq!(process.walk(&in_host, false), "");
}

#[test]
fn a_stray_pointer_to_wasm_in_the_chain_is_no_frame() {
    let process = Process::new();
    for stray in ["cold", "cold host", "entry host"] {
        let sample = process.sample(&format!("spin hot entry host {stray}"), 3, 9);
        assert_eq!(process.walk(&sample, true), "spin hot entry", "{stray}");
    }
}

#[test]
fn a_failed_walk_is_outside_only_if_the_stack_has_no_wasm() {
    let process = Process::new();
    for (frames, expected) in [("host host host", ""), ("host host hot", "Marker(Broken)")] {
        let mut sample = process.sample(frames, 2, 0);
        sample.registers.fp = 1;
        assert_eq!(process.walk(&sample, true), expected);
    }
}
