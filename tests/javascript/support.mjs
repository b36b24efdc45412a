// `.ci/javascript` sets what tests/viewers/support.mjs needs, and WASMHEAT_NEW_NODE to a Node that
// has multi-memory.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { convert, root, wasmheat } from "../viewers/support.mjs";

export const built = (path) => join(process.env.WASMHEAT_GUESTS, path);

export const programs = {
  emscripten: { source: "guests/web/planted.c", folder: built("web/emscripten"), wasm: "planted.wasm" },
  bindgen: { source: "guests/web/planted/src/lib.rs", folder: built("web/bindgen/web"), wasm: "planted_bg.wasm" },
};

export function top(profile, ...options) {
  return JSON.parse(wasmheat("top", profile, "--json", "-n", "0", ...options));
}

/** The value of each stack, in the default sample type or in that of `--sample-type`. */
export function stacks(profile, ...options) {
  const path = options.length > 0 ? `${profile}.folded` : convert(profile, "stacks.folded");
  if (options.length > 0) wasmheat("convert", profile, ...options, "-o", path);
  const lines = readFileSync(path, "utf8").split("\n").filter((line) => line && !line.startsWith("[instantiation]"));
  return Object.fromEntries(lines.map((line) => line.split(/ (?=\d+$)/)).map(([stack, value]) => [stack, Number(value)]));
}

/** The marked line must be the user's costliest, and a leak must have all its bytes. */
export function assertFound(profile, { source }, mode) {
  const line = readFileSync(join(root, source), "utf8").split("\n").findIndex((text) => text.endsWith(`planted: ${mode}`)) + 1;
  const { rows: [first], total } = top(profile, "--mine", "--by", "line", "--sample-type", mode === "leak" ? "inuse_space" : "fuel");
  assert.deepEqual([basename(first.file), first.line], [basename(source), line]);
  assert.ok(mode === "leak" ? first.self === 500 * 4000 : first.self > 0.8 * total, JSON.stringify(first));
}
