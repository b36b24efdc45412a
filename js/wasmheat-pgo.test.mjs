// Run by .ci/javascript, which names the command in $WASMHEAT.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { after, test } from "node:test";

import { extractProfile } from "./wasmheat-pgo.mjs";

const folder = mkdtempSync(join(tmpdir(), "wasmheat-"));
after(() => rmSync(folder, { recursive: true }));

const wasmheat = (...rest) =>
  execFileSync(process.env.WASMHEAT, ["pgo", ...rest], { cwd: folder, stdio: "pipe" });

function instantiate(name) {
  const module = new WebAssembly.Module(readFileSync(join(folder, name)));
  return { module, instance: new WebAssembly.Instance(module) };
}

// More callees than slots, more counters than one reader holds, and a function that never runs.
writeFileSync(
  join(folder, "app.wat"),
  `(module
    (table funcref (elem ${"$add $halve ".repeat(6)}))
    (func $add (param i32) (result i32) (i32.add (local.get 0) (i32.const 7)))
    (func $halve (param i32) (result i32) (i32.shr_u (local.get 0) (i32.const 1)))
    (func $unused ${"(drop (call_indirect (result i32) (i32.const 0)))".repeat(20)})
    (func (export "run") (param $n i32) (result i32) (local $x i32)
      (loop $next
        (local.set $x (call_indirect (param i32) (result i32) (local.get $x)
          (select (i32.const 0) (i32.rem_u (local.get $n) (i32.const 12)) (i32.rem_u (local.get $n) (i32.const 13)))))
        (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
      (local.get $x)))`,
);

test("a run in Node gives the profile of the same run in Wasmtime, and it optimizes", () => {
  wasmheat("instrument", "--strategy", "counters", "app.wat", "-o", "counting.wasm");
  const { module, instance } = instantiate("counting.wasm");
  const answer = instance.exports.run(5000);
  const profile = extractProfile(module, instance);
  assert.equal(JSON.parse(profile).call_sites[20].total_call_count, 5000);
  assert.deepEqual(JSON.parse(profile), JSON.parse(wasmheat("profile", "--invoke", "run", "app.wat", "5000")));

  writeFileSync(join(folder, "profile.json"), profile);
  wasmheat("optimize", "-p", "profile.json", "--emit-feedback-counters", "app.wat", "-o", "fast.wasm");
  const fast = instantiate("fast.wasm").instance.exports;
  assert.equal(fast.run(5000), answer);
  assert.ok(fast.__winliner_counter_0_correct.value > 4500n);
});

test("a module with another strategy is refused", () => {
  wasmheat("instrument", "app.wat", "-o", "globals.wasm");
  const { module, instance } = instantiate("globals.wasm");
  assert.throws(() => extractProfile(module, instance), /--strategy counters/);
});
