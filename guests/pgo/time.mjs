// Times modules in V8 for `wasmheat-bench pgo`, which passes a job as JSON and takes the medians.
import { closeSync, openSync, readFileSync, writeSync } from "node:fs";
import process from "node:process";
import { setFlagsFromString } from "node:v8";
import { WASI } from "node:wasi";

// With these, Node 20 crashes after some tens of runs of a WASI program.
setFlagsFromString("--no-turbo-fast-api-calls");

/**
 * @typedef {object} Job
 * @property {string[]} files
 * @property {string[]} args
 * @property {Record<string, string>} env
 * @property {Record<string, string>} preopens
 * @property {string} output Where each run's stdout goes.
 * @property {number} rounds
 */

/** @type {Job} */
const { files, args, env, preopens, output, rounds } = JSON.parse(process.argv[2]);
const modules = files.map((file) => new WebAssembly.Module(readFileSync(file)));

/**
 * @param {WebAssembly.Module} module
 * @returns {number} Nanoseconds.
 */
function time(module) {
  const stdout = openSync(output, "w");
  const wasi = new WASI({ version: "preview1", args, env, preopens, stdout, returnOnExit: true });
  // Ruby and Dart import from JavaScript, and use none of that here.
  const stubs = new Proxy({}, { get: () => () => 0 });
  /** @type {Record<string | symbol, object>} */
  const real = { wasi_snapshot_preview1: wasi.wasiImport, WebAssembly };
  const imports = new Proxy({}, { get: (_, name) => real[name] ?? stubs });
  const instance = new WebAssembly.Instance(module, imports);
  const before = process.hrtime.bigint();
  // Ruby's `_start` calls its `_initialize`, and Node refuses a module that exports both.
  const { run, _start, memory } = instance.exports;
  const status = typeof run === "function" ? 0 : wasi.start({ exports: { _start, memory } });
  if (typeof run === "function") writeSync(stdout, String(run(...args.slice(1).map(Number))));
  const elapsed = process.hrtime.bigint() - before;
  closeSync(stdout);
  if (status !== 0) throw new Error(`the program exited with ${status}`);
  return Number(elapsed);
}

const outputs = modules.map((module) => {
  time(module);
  return readFileSync(output, "latin1");
});
if (outputs.some((text) => text !== outputs[0])) throw new Error("the outputs differ");

/** @type {number[][]} */
const times = modules.map(() => []);
for (let round = 0; round < rounds; round++) {
  const order = modules.map((_, variant) => ({ variant, key: Math.random() })).sort((a, b) => a.key - b.key);
  order.forEach(({ variant }) => times[variant].push(time(modules[variant])));
}
process.stdout.write(JSON.stringify(times));
