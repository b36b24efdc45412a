// `annotate` in a real terminal, which `script` provides.
import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "./support.mjs";

function annotate(columns, variables) {
  const command = `stty cols ${columns} rows 24; "$WASMHEAT" annotate tests/cases/fib31-pulley.data`;
  const env = { ...process.env, TERM: "xterm", NO_COLOR: "", ...variables };
  return run("script", ["--quiet", "--return", "--command", command, "/dev/null"], { env });
}

test("a terminal gets colour, unless NO_COLOR is set or it is dumb", () => {
  const hasColor = (variables) => annotate(80, variables).includes("\x1b[");
  assert.deepEqual([{}, { NO_COLOR: "1" }, { TERM: "dumb" }].map(hasColor), [true, false, false]);
});

test("no line is wider than a narrow terminal", () => {
  const lines = annotate(40, { NO_COLOR: "1" }).split("\r\n");
  assert.equal(Math.max(...lines.map((line) => line.length)), 40);
  assert.ok(lines.some((line) => /16\.74%.*push_frame/.test(line)));
});
