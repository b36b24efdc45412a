// `wasmheat record -- node`, on a Node with multi-memory and on the machine's own.
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { file, folder, root, run, wasmheat } from "../viewers/support.mjs";
import { assertFound, built, programs, stacks, top } from "./support.mjs";

const newNode = process.env.WASMHEAT_NEW_NODE;
const nodes = { [`Node ${process.versions.node}`]: process.execPath, "a new Node": newNode };
const profile = file("node.pb.gz");

function record(event, command, options = []) {
  const words = ["record", "-q", "-e", event, "-o", event === "pgo" ? file("pgo.json") : profile, ...options, "--", ...command];
  return spawnSync(process.env.WASMHEAT, words, { cwd: folder, encoding: "utf8" });
}

function succeed(...parameters) {
  const finished = record(...parameters);
  assert.equal(finished.status, 0, finished.stderr);
  return finished;
}

/** With no counts, the optimizer only turns text into a binary. */
function assemble(name, text) {
  const empty = file("empty.json", '{"call_sites": {}}');
  wasmheat("pgo", "optimize", "--profile", empty, file(`${name}.wat`, text), "-o", file(`${name}.wasm`));
  return file(`${name}.wasm`);
}

const counter = assemble("counter", `(module (memory 1) (table funcref (elem $step))
  (func $step)
  (func $run (export "run") (param $left i32)
    (loop $next
      (call_indirect (i32.const 0))
      (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))))`);
const LOAD = `const bytes = require("node:fs").readFileSync(${JSON.stringify(counter)});
  const { run } = new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports;`;
const steps = () => top(profile, "--sample-type", "calls").rows.find((row) => row.function === "step").self;

const wasi = file("wasi.cjs", `const [path, ...args] = process.argv.slice(2);
  const wasi = new (require("node:wasi").WASI)({ version: "preview1", args: ["app", ...args], returnOnExit: true });
  const imports = { wasi_snapshot_preview1: wasi.wasiImport };
  WebAssembly.instantiate(require("node:fs").readFileSync(path), imports).then(({ instance }) => wasi.start(instance));`);
const commands = {
  emscripten: [built("web/emscripten/planted.js")],
  bindgen: [file("bindgen.cjs", `console.log(require(${JSON.stringify(built("web/bindgen/node/planted.js"))}).play(process.argv[2]))`)],
};

for (const [version, node] of Object.entries(nodes)) {
  for (const [name, command] of Object.entries(commands)) {
    // Without stacks, the fuel of a library's sort does not lead to the line that called it.
    for (const [event, mode] of [["heap", "leak"], ...(node === newNode || name === "emscripten" ? [["fuel", "slow"]] : [])]) {
      test(`${version}, ${name}: ${event} finds the ${mode} line`, () => {
        assert.equal(succeed(event, [node, ...command, mode]).stdout, run(node, [...command, mode]));
        assertFound(profile, programs[name], mode);
      });
    }
  }

  test(`${version}: each way to load a module gets probes`, () => {
    const script = `${LOAD} run(1);
      const response = () => new Response(bytes, { headers: { "content-type": "application/wasm" } });
      (async () => {
        (await WebAssembly.instantiate(bytes)).instance.exports.run(2);
        (await WebAssembly.instantiate(await WebAssembly.compile(new Uint8Array(bytes).buffer))).exports.run(4);
        (await WebAssembly.instantiateStreaming(response())).instance.exports.run(8);
        new WebAssembly.Instance(await WebAssembly.compileStreaming(response())).exports.run(16);
      })();`;
    succeed("fuel", [node, file("ways.cjs", script)]);
    assert.equal(steps(), 31);
  });

  test(`${version}: workers and child processes count, however they end`, () => {
    const script = `const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads"); ${LOAD}
      if (!isMainThread) {
        run(workerData);
        if (workerData > 2) parentPort.on("message", () => {}).postMessage("idle");
      } else if (process.argv[2]) {
        run(16);
      } else {
        run(1);
        require("node:child_process").execFileSync(process.execPath, [__filename, "child"]);
        new Worker(__filename, { workerData: 2 }).on("exit", () => {
          const ended = new Worker(__filename, { workerData: 4 }).on("message", async () => {
            await ended.terminate();
            new Worker(__filename, { workerData: 8 }).on("message", () => process.exit(3));
          });
        });
      }`;
    const { status, stderr } = record("fuel", [node, file("workers.cjs", script)]);
    assert.equal(status, 3, stderr);
    assert.equal(steps(), 31);
    assert.doesNotMatch(stderr, /missing/);
  });

  test(`${version}: contexts, bare workers, late children and handlers of exit count`, () => {
    const script = `const { Worker, isMainThread } = require("node:worker_threads"), vm = require("node:vm"); ${LOAD}
      const code = "new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports.run(turns)";
      if (!isMainThread) {
        run(4);
      } else if (process.argv[2]) {
        process.send("ready");
        process.on("disconnect", () => setTimeout(() => run(8), 100));
      } else {
        vm.runInNewContext(code, { bytes, turns: 1 });
        vm.compileFunction(code, [], { parsingContext: vm.createContext({ bytes, turns: 2 }) })();
        process.on("exit", () => (run(16), process.exit()));
        new Worker(__filename, { env: {}, execArgv: [] }).on("exit", () => {
          require("node:child_process").fork(__filename, ["child"], { stdio: "ignore" }).on("message", () => process.exit());
        });
      }`;
    succeed("fuel", [node, file("hidden.cjs", script)]);
    assert.equal(steps(), 31);
  });

  test(`${version}: V8's samples get our names beside JavaScript's`, () => {
    succeed("cpu", [node, ...commands.bindgen, "slow"], ["--frequency", "10000", "-o", file("node.cpuprofile")]);
    const found = Object.keys(stacks(profile));
    assert.ok(found.some((stack) => /;play;.*planted_bindgen::median;/.test(stack)), found.join("\n"));
    assert.match(top(profile).rows.find((row) => row.function === "planted_bindgen::median").file, /lib\.rs$/);
    assert.deepEqual(stacks(file("node.cpuprofile")), stacks(profile));
    assert.ok(top(profile, "--mine").rows.some((row) => row.function === "planted_bindgen::median"));
  });

  test(`${version}: the tests of \`node --test\` are sampled, though their runner cannot be`, () => {
    const tests = file("runs.test.cjs", `${LOAD} require("node:test")("runs", () => run(1e8));`);
    // Node would take the program for a part of the tests that are running now.
    succeed("cpu", ["env", "-u", "NODE_TEST_CONTEXT", node, "--test", tests], ["--host", "node"]);
    assert.ok(top(profile).rows.some((row) => row.function === "run" && row.file.endsWith("counter.wat")));
  });

  test(`${version}: samples in V8's wrappers leave the module its names`, () => {
    const caller = assemble("caller", `(module (import "host" "next" (func $next (param i32) (result i32)))
      (func $_ZN3app3run17h0123456789abcdefE (export "run") (param $left i32)
        (loop $again (br_if $again (local.tee $left (call $next (local.get $left)))))))`);
    const script = `new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(${JSON.stringify(caller)})),
      { host: { next: (left) => left - 1 } }).exports.run(2e7)`;
    succeed("cpu", [node, "-e", script], ["--frequency", "10000"]);
    const found = Object.keys(stacks(profile));
    assert.ok(found.some((stack) => /;app::run;wasm-to-js[^;]*$/.test(stack)), found.join("\n"));
  });
}

for (const [version, node] of Object.entries(nodes)) {
  test(`${version}: a wait in V8's samples is said to be one, and so are their lines`, () => {
    const wait = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000)";
    const { stderr } = succeed("cpu", [node, "-e", `${LOAD} run(3e7); ${wait}`]);
    assert.ok(/at least (\d+)% of this time was spent off the CPU/.exec(stderr)[1] > 60, stderr);
    assert.match(stderr, /lies on its first line/);
  });

  test(`${version}: threads that run side by side do not lengthen the recording`, () => {
    const script = `const { Worker, isMainThread } = require("node:worker_threads"); ${LOAD}
      for (let made = 0; isMainThread && made < 4; made++) new Worker(__filename);
      setTimeout(() => run(1e6), 1500);`;
    const start = Date.now();
    const { stderr } = spawnSync(process.env.WASMHEAT, ["record", "-o", profile, "--", node, file("beside.cjs", script)], { encoding: "utf8" });
    const seconds = /, over ([\d.]+) s/.exec(stderr)[1];
    assert.ok(seconds >= 1.5 && seconds <= (Date.now() - start) / 1000 + 0.1, stderr);
  });

  test(`${version}: a program with frozen intrinsics is recorded`, () => {
    succeed("fuel", [node, "--frozen-intrinsics", "-e", `${LOAD} run(7)`]);
    assert.equal(steps(), 7);
  });
}

test("a program under the permission model runs as it would, and is said to be left out", () => {
  const { stdout, stderr } = record("fuel", [newNode, "--permission", "--allow-fs-read=*", "-e", `${LOAD} run(7); console.log("done")`]);
  assert.equal(stdout, "done\n");
  assert.match(stderr, /cannot record process \d+ under Node's permission model/);
});

test("of two files with the same bytes, a module is the one that its glue is named after", () => {
  ["twin-a.wasm", "twin-b.wasm"].forEach((name) => file(name, readFileSync(assemble("twin", '(module (func (export "go")))'))));
  const glue = file("twin-b.cjs", `new WebAssembly.Instance(new WebAssembly.Module(require("node:fs").readFileSync("twin-b.wasm"))).exports.go()`);
  succeed("fuel", [newNode, glue]);
  assert.match(gunzipSync(readFileSync(profile)).toString(), /twin-b\.wasm/);
});

test("a real program has the same fuel, heap and coverage on V8 as in `run`", () => {
  for (const [module, argument] of [[join(root, "examples/leak.wasm"), "300"], [built("brotli.wasm"), "3"]]) {
    for (const [event, types] of Object.entries({ fuel: ["calls", "fuel"], heap: ["alloc_space", "inuse_objects", "peak_space", "grown_space"], coverage: ["runs", "branches"] })) {
      succeed(event, [newNode, "--no-warnings", wasi, module, argument]);
      wasmheat("run", "-q", "-e", event, "--argv0", "app", "-o", file("run.pb.gz"), module, argument);
      for (const type of types) {
        assert.deepEqual(stacks(profile, "--sample-type", type), stacks(file("run.pb.gz"), "--sample-type", type));
      }
    }
  }
});

test("V8 writes the stored dumps, and a heap without multi-memory is the same", async () => {
  const stored = join(root, "crates/wasmheat/tests/library/standalone/version-1");
  const script = file("stored.mjs", `import { readFileSync, writeFileSync } from "node:fs";
    import { dump, watch } from "./wasmheat.mjs";
    watch();
    const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]), { host: { call_back: (n) => instance.exports.inner(n) } });
    [9, 4].forEach((n) => instance.exports.run(n));
    writeFileSync(process.argv[3], dump());`);
  for (const [event, storage, name] of [["fuel", "memory", "fuel"], ["fuel", "globals", "fuel-by-line"], ["coverage", "globals", "coverage"], ["heap", "globals", "heap"]]) {
    const module = join(stored, "guest.wat");
    wasmheat("instrument", "-e", event, "--storage", storage, module, "-o", file("probed.wasm"), "--js", file("wasmheat.mjs"));
    run(newNode, [script, file("probed.wasm"), file("v8.dump")]);
    const [ours, theirs] = [file("v8.dump"), join(stored, `${name}.dump`)].map((dump) => {
      wasmheat("resolve", dump, "--module", module, "-o", profile);
      return [stacks(profile), top(profile, "--by", "line").rows];
    });
    assert.deepEqual(ours, theirs);
  }
});

test("legacy exceptions keep their stacks and their fuel", () => {
  const module = file("legacy.wat", `(module (tag $error)
    (func $fail throw $error)
    (func $cleanup)
    (func $pass try call $fail catch_all call $cleanup rethrow 0 end)
    (func $run (export "run") (result i32)
      try (result i32) try call $pass delegate 0 i32.const 1 catch $error call $cleanup i32.const 2 end))`);
  wasmheat("instrument", "-e", "fuel", module, "-o", file("legacy.wasm"), "--js", file("wasmheat.mjs"));
  const script = `import { readFileSync, writeFileSync } from "node:fs";
    import { dump } from "./wasmheat.mjs";
    const { instance } = await WebAssembly.instantiate(readFileSync("legacy.wasm"));
    console.log(instance.exports.run());
    writeFileSync("legacy.dump", dump(instance));`;
  assert.equal(run(process.execPath, [file("legacy.mjs", script)], { cwd: folder }), "2\n");
  wasmheat("resolve", file("legacy.dump"), "--module", module, "-o", profile);
  // Each function costs 1, and so do `try`, `throw`, `rethrow`, a call and a constant.
  assert.deepEqual(stacks(profile), { run: 6, "run;cleanup": 1, "run;pass": 5, "run;pass;cleanup": 1, "run;pass;fail": 2 });
});

test("a program may make more instances than fit in its address space", () => {
  const script = `${LOAD} const module = new WebAssembly.Module(bytes);
    for (let made = 0; made < 10_000; made++) new WebAssembly.Instance(module).exports.run(1);
    run(5);`;
  assert.match(succeed("fuel", [newNode, "-e", script]).stderr, /over 1,000 instances/);
  assert.equal(steps(), 10_005);
});

test("a training run gives the optimizer's profile", () => {
  succeed("pgo", [process.execPath, "-e", `${LOAD} run(5); run(7);`]);
  const sites = Object.values(JSON.parse(readFileSync(file("pgo.json"))).call_sites);
  assert.deepEqual(sites.map((site) => site.total_call_count), [12]);
});

test("legacy exceptions are trained on, and then optimized", () => {
  const source = readFileSync(join(root, "tests/cases/legacy-exceptions.wat"), "utf8");
  const start = (path) => ["-e", `new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(${JSON.stringify(path)}))).exports._start()`];
  const [legacy, fast] = [assemble("legacy", source), file("legacy-fast.wasm")];
  succeed("pgo", [process.execPath, ...start(legacy)]);
  const report = spawnSync(process.env.WASMHEAT, ["pgo", "optimize", "-p", file("pgo.json"), legacy, "-o", fast], { encoding: "utf8" }).stderr;
  assert.match(report, /100000 {2}inlined may/);
  assert.equal(spawnSync(process.execPath, start(fast)).status, 0);
});

test("a program that is ended by a signal is recorded up to then", async () => {
  const words = ["record", "-e", "fuel", "-o", profile, "--", newNode, "-e", `${LOAD} run(6); console.log(); setInterval(() => {}, 1000);`];
  const child = spawn(process.env.WASMHEAT, words, { stdio: ["ignore", "pipe", "ignore"] });
  await once(child.stdout, "data");
  child.kill("SIGTERM");
  assert.deepEqual(await once(child, "exit"), [null, "SIGTERM"]);
  assert.equal(steps(), 6);
});

test("an uncaught error keeps its status, and what is lost is said", () => {
  assert.equal(record("fuel", [newNode, "-e", `${LOAD} run(9); throw new Error("own");`]).status, 1);
  assert.equal(steps(), 9);

  const busy = `const { Worker, isMainThread, parentPort } = require("node:worker_threads"); ${LOAD}
    run(1);
    if (isMainThread) new Worker(__filename).on("message", () => process.exit());
    else for (parentPort.postMessage(0); ; ) run(1000);`;
  assert.match(succeed("fuel", [newNode, file("busy.cjs", busy)]).stderr, /what 1 thread recorded is missing/);
  assert.match(record("fuel", [newNode, "-e", "0"]).stderr, /saw no wasm being instantiated/);
  const threads = assemble("threads", "(module (memory 1 1 shared))");
  const load = `new WebAssembly.Instance(new WebAssembly.Module(require("node:fs").readFileSync(${JSON.stringify(threads)})))`;
  assert.match(record("heap", [newNode, "-e", load]).stderr, /ran without probes.*it uses threads/);
  const { stderr } = succeed("fuel", [newNode, "-e", `${LOAD} run(9)`], ["--module", threads, "--module", counter]);
  assert.deepEqual(stderr.match(/\w+\.wasm matches no module/g), ["threads.wasm matches no module"]);
});
