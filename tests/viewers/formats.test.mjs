// Each exported format, in the program that it is for. They must find the costs that `top` does.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { convert, file, launch, packages, require, run, wasmheat, withPage } from "./support.mjs";

const recorded = file("ray.pprof");
wasmheat("run", "-q", "-o", recorded, "-o", file("timed.json"), "examples/raytrace.wasm");
const recursive = file("odd.folded", "main;even;odd;even 6\nmain;even;odd 3\nmain;</script>;(7) a 2\nmain 1\n");

/** For each function, its self and total. */
function top(profile) {
  const { rows } = JSON.parse(wasmheat("top", profile, "--json", "-n", "0"));
  return Object.fromEntries(rows.map((row) => [row.function, [row.self, row.total]]));
}

function inFirefoxProfiler(path, ...commands) {
  const env = { ...process.env, PROFILER_CLI_SESSION_DIR: file("sessions"), PROFILER_CLI_NO_SYMBOLICATE: "1" };
  const ask = (...args) => run(join(packages, ".bin/profiler-cli"), args, { env });
  ask("load", path);
  try {
    ask("thread", "select", "t-0");
    commands.forEach((command) => ask(...command));
    return JSON.parse(ask("thread", "functions", "--json", "--limit", "1000")).functions;
  } finally {
    ask("stop");
  }
}

test("the Firefox Profiler finds the same costs, with or without a timeline", () => {
  const files = [[recorded, file("timed.json"), 1e6], [recorded, convert(recorded, "ray.json"), 1e6], [recursive, convert(recursive, "odd.json"), 1]];
  for (const [profile, path, scale] of files) {
    const found = inFirefoxProfiler(path).map((each) => [each.name, [each.selfSamples, each.totalSamples].map((value) => Math.round(value * scale))]);
    assert.deepEqual(Object.fromEntries(found), top(profile));
  }
});

test("a part of the Firefox Profiler's timeline holds no more CPU time than has passed", () => {
  const functions = inFirefoxProfiler(file("timed.json"), ["zoom", "push", "0.1,0.3"]);
  const milliseconds = functions.reduce((sum, each) => sum + each.selfSamples, 0);
  assert.ok(milliseconds > 5 && milliseconds < 260, `${milliseconds} ms`);
});

test("speedscope's schema holds, and speedscope shows the profile", async () => {
  const release = join(packages, "speedscope/dist/release");
  const Ajv = require("ajv");
  const validate = new Ajv({ strict: false }).compile(JSON.parse(readFileSync(join(release, "file-format-schema.json"))));
  const paths = [convert(recorded, "ray.speedscope.json"), convert(recursive, "odd.speedscope.json")];
  for (const path of paths) assert.ok(validate(JSON.parse(readFileSync(path))), JSON.stringify(validate.errors));

  const browser = await launch();
  try {
    const page = await browser.newPage({ offline: true });
    const shown = async (path) => {
      await page.goto(pathToFileURL(join(release, "index.html")).href);
      await page.setInputFiles("#file", path);
      await page.waitForFunction(() => document.title.includes(" - "));
      await page.click("text=Sandwich");
      await page.waitForSelector("tr:has-text('even')");
      const rows = await page.$$eval("tr:has(td)", (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
      return Object.fromEntries(rows.map(([total, own, name]) => [name, [parseInt(own), parseInt(total)]]));
    };
    assert.deepEqual(await shown(paths[1]), top(recursive));
    // speedscope ends a .cpuprofile at the start of its last sample.
    const { even, odd } = await shown(convert(file("ended.folded", "main;even;odd 3000\nmain;even 6000\nzero 1\n"), "odd.cpuprofile"));
    assert.deepEqual([even, odd], [[6, 9], [3, 3]]);

    await withPage(browser, convert(recorded, "ray.svg"), async (page) => {
      const titles = await page.locator("#frames title").allTextContents();
      assert.ok(titles.some((title) => title.startsWith(`main (${top(recorded).main[1].toLocaleString("en-US")} nanoseconds`)));
    });
  } finally {
    await browser.close();
  }
});

test("callgrind_annotate finds the same costs, and counts recursion once", () => {
  for (const profile of [recorded, recursive]) {
    const path = convert(profile, "out.callgrind");
    const event = readFileSync(path, "utf8").match(/^events: (\w+)/m)[1];
    for (const [column, inclusive] of ["no", "yes"].entries()) {
      const report = run("callgrind_annotate", ["--auto=no", "--threshold=100", "--show-percs=no", `--show=${event}`, `--inclusive=${inclusive}`, path]);
      const rows = [...report.split("file:function")[1].matchAll(/^ *([\d,]+) +[^:]*:(.*)$/gm)];
      const found = rows.map(([, value, name]) => [name, Number(value.replaceAll(",", ""))]);
      const expected = Object.entries(top(profile)).map(([name, costs]) => [name, costs[column]]);
      const [ours, theirs] = [expected, found].map((entries) => Object.fromEntries(entries.filter(([, value]) => value)));
      assert.deepEqual(theirs, ours);
    }
  }
});
