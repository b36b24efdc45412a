// `.ci/check-reports` sets WASMHEAT to the command, WASMHEAT_NODE_MODULES to the packages, and
// WASMHEAT_GUESTS to the programs.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));
export const packages = process.env.WASMHEAT_NODE_MODULES;
export const require = createRequire(`${packages}/`);
export const folder = mkdtempSync(join(tmpdir(), "wasmheat-test-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));

export function run(program, args, options = {}) {
  return execFileSync(program, args, { cwd: root, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28, ...options });
}

export function wasmheat(...args) {
  return run(process.env.WASMHEAT, args);
}

export function file(name, content) {
  const path = join(folder, name);
  if (content !== undefined) writeFileSync(path, content);
  return path;
}

export function convert(profile, name) {
  wasmheat("convert", profile, "-o", file(name));
  return file(name);
}

/** Stacks that share few callers, which is the hard case. */
export function manyStacks(count) {
  let state = 1;
  const random = (limit) => (state = (state * 48271) % 2147483647) % limit;
  const lines = Array.from({ length: count }, (_, index) => {
    const frames = Array.from({ length: 10 + random(21) }, (_, depth) => `app::part_${depth}::step_${random(2 + 8 * depth)}`);
    return `main;${frames.join(";")};leaf_${index % 500} ${1 + random(9)}\n`;
  });
  return lines.join("");
}

/** Firefox is the system's own, which Playwright drives through WebDriver BiDi. */
export function launch(name = "chromium") {
  const executablePath = run("sh", ["-c", name === "firefox" ? "command -v firefox-esr || command -v firefox" : "command -v chromium"]).trim();
  const args = ["--disable-background-networking", "--disable-component-update", "--disable-sync"];
  return require("playwright-core")[name].launch({ executablePath, ...(name === "firefox" ? { channel: "moz-firefox" } : { args }) });
}

/** Runs `use` on a page, which must throw nothing, open no dialog and ask for no other file. */
export async function withPage(browser, path, use, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 680 }, offline: true, ...options });
  page.setDefaultTimeout(20_000);
  const url = path.startsWith("file:") ? path : pathToFileURL(path).href;
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("dialog", (dialog) => problems.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.url().split("#")[0] !== url.split("#")[0] && !request.url().startsWith("data:") && problems.push(request.url()));
  await page.goto(url);
  try {
    return await use(page);
  } finally {
    await page.close();
    assert.deepEqual(problems, []);
  }
}
