// The report's filters, time and address, against what the command gives for the same profile.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { names, point, testPage, text, texts } from "./browsers.mjs";
import { convert, file, root, wasmheat } from "./support.mjs";

const guests = process.env.WASMHEAT_GUESTS;
const PYTHON = [`--dir=${root}/guests/planted::/app`, `--dir=${guests}/cpython::/python`, `--remap=/app=${root}/guests/planted`];
const PROGRAMS = {
  "rust/src/main.rs": [`${guests}/planted-rust.wasm`],
  "planted.cpp": [`${guests}/planted-cpp.wasm`],
  "planted.go": [`${guests}/planted-go.wasm`],
  "planted.py": [...PYTHON, "--env=PYTHONHOME=/python", "--env=PYTHONDONTWRITEBYTECODE=1", `${guests}/cpython.wasm`, "/app/planted.py"],
};

const recorded = new Set();
/** The path of a report, beside which lies its profile. */
function record(name, event, ...command) {
  if (!recorded.has(name)) wasmheat("run", "-q", "-e", event, "-o", file(`${name}.html`), "-o", file(`${name}.html.pprof`), ...command);
  recorded.add(name);
  return file(`${name}.html`);
}
/** The same, but several can run at once. */
async function recordAside(name, event, ...command) {
  const options = ["run", "-q", "-e", event, "-o", file(`${name}.html`)];
  if (!recorded.has(name)) await promisify(execFile)(process.env.WASMHEAT, [...options, ...command], { cwd: root });
  recorded.add(name);
  return file(`${name}.html`);
}
const leak = () => record("leak", "heap", "examples/leak.wasm");
const fuel = () => record("fuel", "fuel", `${guests}/planted-rust.wasm`, "leak");

const number = (text) => Number(text.replaceAll(",", ""));
/** The exact self and total of the rows in view, by function. */
const costs = (page) =>
  page.$$eval("#functions .row", (rows) => rows.map((row) => [row.lastChild.title.split("\n")[0], ...[...row.querySelectorAll(".amount")].map((cell) => cell.title)]));

async function assertAsTop(page, report, ...options) {
  const { rows } = JSON.parse(wasmheat("top", `${report}.pprof`, "--json", "-n", "0", ...options));
  const shown = (await costs(page)).map(([name, own, total]) => `${name} ${number(own)} ${number(total)}`);
  const known = rows.map((row) => `${row.function} ${row.self} ${row.total}`);
  assert.ok(shown.length >= Math.min(8, known.length));
  assert.deepEqual(shown.filter((row) => !known.includes(row)), []);
}

for (const [source, command] of Object.entries(PROGRAMS)) {
  testPage(`the first screen names the planted lines of ${source}`, async (open) => {
    const lines = readFileSync(`${root}/guests/planted/${source}`, "utf8").split("\n");
    const modes = ["slow", "leak", "peak"];
    const reports = await Promise.all(modes.map((mode) => recordAside(`${source.slice(-3)}-${mode}`, mode === "slow" ? "cpu" : "heap", ...command, mode)));
    for (const [at, mode] of modes.entries()) {
      const line = lines.findIndex((text) => text.endsWith(`planted: ${mode}`)) + 1;
      await open(reports[at], async (page) => {
        // Go's frees cannot be seen, so the line that makes the most garbage comes first.
        if (source.endsWith(".go") && mode !== "slow") await page.click("#functions .row >> nth=1");
        assert.match(await text(page, "#hottest"), new RegExp(`${source}:${line} `));
        assert.match(await text(page, "#source .cursor"), new RegExp(`planted: ${mode}$`));
        const cut = await page.$$eval("#functions .name, #name", (all) => all.filter((name) => name.scrollWidth > name.clientWidth).map((name) => name.textContent));
        assert.deepEqual(cut, []);
      });
    }
  });
}

testPage("my code and the other filters give what top gives", (open) =>
  open(fuel(), async (page) => {
    await assertAsTop(page, fuel(), "--mine");
    await page.selectOption("#type", "calls");
    await assertAsTop(page, fuel(), "--mine", "--sample-type", "calls");
    await page.selectOption("#type", "fuel");
    await page.click("#mine");
    await assertAsTop(page, fuel());

    const { rows, total } = JSON.parse(wasmheat("top", `${fuel()}.pprof`, "--json", "--by", "package"));
    await page.selectOption("[aria-label=package]", "itoa");
    const [part, whole] = (await text(page, "#totals")).match(/[\d,]+/g).map(number);
    assert.deepEqual([part, whole], [rows.find((row) => row.package === "itoa").total, total]);
    assert.ok((await costs(page)).every(([name]) => name.includes("itoa")));
    await page.selectOption("[aria-label=package]", "");
    await page.selectOption("[aria-label=file]", "guests/planted/rust/src/main.rs");
    await page.selectOption("[aria-label=kind]", "inlined");
    assert.deepEqual((await names(page)).filter((name) => !name.includes("closure")).sort(), ["planted::remember", "planted::scores"]);
  }));

testPage("a heap opens on its leak, and the chosen function follows the view", (open) =>
  open(leak(), async (page) => {
    assert.match(await text(page, "#heap"), /^allocated 154 MiB in 40,066 objects .* Never freed: what was still in use/);
    assert.match(await text(page, "#hottest"), /leak\.c:19 /);
    await page.selectOption("#type", { label: "All allocated" });
    assert.notEqual(await text(page, "#name"), "log_in");
    await page.selectOption("#type", "alloc_objects");
    await page.selectOption("[aria-label=size_up_to]", "128");
    await assertAsTop(page, leak(), "--mine", "--sample-type", "alloc_objects", "--label", "size_up_to=128");
  }));

testPage("the address holds the view through reload, Back, Forward and a link", (open) =>
  open(fuel(), async (page) => {
    const state = async () => [
      await page.$$eval("select, #search", (all) => all.map((it) => it.value)),
      await page.$$eval("#mine, #invert", (all) => all.map((it) => it.ariaChecked ?? it.ariaPressed)),
      await texts(page, "#totals, #name, #status, #matches, #functions .row"),
      await page.isVisible("#unzoom"),
    ];
    const steps = [
      () => page.click("#mine"),
      async () => page.mouse.click(...(await point(page, 3, 0.1))),
      () => page.selectOption("#type", "calls"),
      () => page.click("#invert"),
      () => page.fill("#search", "alloc"),
      () => page.selectOption("[aria-label=package]", "alloc"),
    ];
    const states = [await state()];
    for (const step of steps) {
      await step();
      states.push(await state());
      assert.notDeepEqual(states.at(-1), states.at(-2));
    }
    await open(await page.evaluate(() => location.href), async (other) => assert.deepEqual(await texts(other, "#totals, #name, #status, #matches, #functions .row"), states.at(-1)[2]));
    await page.reload();
    assert.deepEqual(await state(), states.at(-1));
    const travel = (steps) => page.evaluate((steps) => new Promise((done) => (addEventListener("popstate", () => done(), { once: true }), history.go(steps))), steps);
    for (const expected of states.toReversed().slice(1)) {
      await travel(-1);
      assert.deepEqual(await state(), expected);
    }
    await travel(3);
    assert.deepEqual(await state(), states[3]);

    await page.evaluate(() => (location.hash = "type=none&range=9-1e9&zoom=a.b&function=__proto__&label=%&file=<b>"));
    await page.waitForFunction(() => document.getElementById("type").value === "fuel");
    assert.deepEqual(await state(), states[0]);
  }));

/** It waits in `early`, holds 5 MB while it waits in `spike`, and waits in `late`. */
const PHASES = `(module
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (func $malloc (param i32) (result i32) (drop (memory.grow (i32.shr_u (local.get 0) (i32.const 16))))
    (i32.shr_u (local.get 0) (i32.const 8)))
  (func $free (param i32))
  (func $wait (i32.store (i32.const 16) (i32.const 1)) (i64.store (i32.const 24) (i64.const 1000000000))
    (drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128))))
  (func $early (drop (call $malloc (i32.const 1000))) (call $wait))
  (func $spike (drop (call $malloc (i32.const 5242880))) (call $wait) (call $free (i32.const 20480)))
  (func $late (drop (call $malloc (i32.const 3000))) (call $wait))
  (func $main (export "_start") (call $early) (call $spike) (call $late)))`;

testPage("a range of time shows its own costs", (open) =>
  open(record("phases", "wall,heap", file("phases.wat", PHASES)), async (page) => {
    const drag = async (from, to) => {
      const { x, y, width } = await page.locator("#strip").boundingBox();
      await page.mouse.move(x + from * width, y + 20);
      await page.mouse.down();
      await page.mouse.move(x + to * width, y + 20, { steps: 3 });
      await page.mouse.up();
    };
    const selves = async () => (await costs(page)).filter(([, own]) => own !== "0").map(([name, own]) => `${name} ${own}`);
    await page.selectOption("#type", "inuse_space");
    assert.match(await text(page, "#strip-keys"), /in use, up to 5\.00 MiB ?linear memory, up to 5\.06 MiB/);
    assert.deepEqual(await selves(), ["late 2.93 KiB", "early 1000 B"]);
    await drag(0.55, 0.2);
    assert.deepEqual([await selves(), await text(page, "#name")], [["spike 5.00 MiB", "early 1000 B"], "spike"]);
    await page.selectOption("#type", "alloc_space");
    assert.deepEqual(await selves(), ["spike 5.00 MiB"]);
    await page.selectOption("#type", "peak_space");
    assert.deepEqual(await selves(), ["spike 5.00 MiB", "early 1000 B"]);
    await drag(0.82, 0.92);
    assert.deepEqual(await selves(), ["late 2.93 KiB", "early 1000 B"]);
    assert.match(await text(page, "#meaning"), /highest reading/);

    await page.selectOption("#type", "wall");
    await page.reload();
    const phases = async () => (await names(page)).filter((name) => ["early", "spike", "late"].includes(name)).sort();
    assert.deepEqual(await phases(), ["late"]);
    await page.focus("#strip");
    const span = await text(page, "#span");
    await page.keyboard.press("ArrowLeft");
    assert.notEqual(await text(page, "#span"), span);
    await page.keyboard.press("Escape");
    assert.deepEqual(await phases(), ["early", "late", "spike"]);
  }));

testPage("the rows of all three listings add up to their function, with my code and without", (open) =>
  open(record("ray", "fuel", "examples/raytrace.wasm", "300"), async (page) => {
    const sums = () =>
      page.$$eval(".pane .rows", async (panes) => {
        const found = [];
        for (const pane of panes) {
          const rows = new Map();
          for (let top = 0; top < pane.scrollHeight; top += pane.clientHeight) {
            pane.scrollTop = top;
            pane.dispatchEvent(new Event("scroll"));
            const first = parseInt(pane.firstChild.style.paddingTop) / 19;
            [...pane.firstChild.children].forEach((row, at) => rows.set(first + at, [...row.querySelectorAll(".share")].map((cell) => Number(cell.title.replaceAll(",", "")))));
          }
          found.push([0, 1].map((column) => [...rows.values()].reduce((sum, row) => sum + (row[column] ?? 0), 0)));
        }
        return found;
      });
    for (const name of ["dot", "distance_to", "main", "dot", "normalize", "main"]) {
      await page.fill("#search", `^${name}$`);
      await page.keyboard.press("Enter");
      const expected = (await texts(page, "#costs b")).map(number);
      assert.deepEqual(await sums(), [expected, expected, expected], name);
      if (name === "main") await page.click("#mine");
    }
  }));

testPage("a diff's source shows the change of each line", (open) => {
  const [base, more] = [record("leak", "heap", "examples/leak.wasm"), record("leak-more", "heap", "examples/leak.wasm", "40000")];
  wasmheat("diff", `${base}.pprof`, `${more}.pprof`, "--sample-type", "inuse_space", "-o", file("leak-diff.html"));
  return open(file("leak-diff.html"), async (page) => {
    assert.match(await text(page, "#hottest"), /^most changed line .*leak\.c:19 \+1\.83 MiB$/);
    assert.deepEqual((await texts(page, "#source .rows .share")).filter(Boolean), ["+1.83 MiB", "+1.83 MiB"]);
    assert.match(await text(page, "#wasm .remarks"), /those of the new profile/);
  });
});

testPage("cost that is out of view is counted, and one key away", (open) =>
  open(record("ray", "fuel", "examples/raytrace.wasm", "300"), async (page) => {
    await page.fill("#search", "^dot$");
    await page.keyboard.press("Enter");
    const share = (text) => parseFloat(text.replace("<", "")) || 0;
    const inView = () =>
      page.$eval("#wasm .rows", (pane) => {
        const { top } = pane.getBoundingClientRect();
        const rows = [...pane.querySelectorAll(".linked")].filter((row) => Math.abs(row.getBoundingClientRect().top + 9.5 - top - pane.clientHeight / 2) <= pane.clientHeight / 2);
        return rows.map((row) => row.children[1].textContent);
      });
    const tops = new Set();
    for (let turn = 0; turn < 3; turn++) {
      const sum = [...(await inView()), await text(page, "#wasm .unseen")].reduce((sum, text) => sum + share(text), 0);
      assert.ok(Math.abs(sum - share((await texts(page, "#source .cursor .share"))[1])) < 0.25, `${sum}`);
      tops.add(await page.$eval("#wasm .rows", (pane) => pane.scrollTop));
      await page.keyboard.press("n");
    }
    assert.equal(tops.size, 3);
  }));

testPage("search finds names as they are shown, and files, and brings a match into view", async (open) => {
  const name = "<web::Element<T> as web::Node>::get_attribute::<u8>";
  const stacks = `main;wide 90000\nmain;${"deep;".repeat(60)}${name} 9000\nmain;other;tiny 1\n`;
  await open(convert(file("search.folded", stacks), "search.html"), async (page) => {
    await page.fill("#search", "  element::GET_attribute ");
    assert.deepEqual(await names(page), ["Element::get_attribute"]);
    assert.ok(await page.$eval("#flame", (flame) => flame.scrollTop + flame.clientHeight >= 63 * 22));
    await page.fill("#search", "tiny");
    await page.keyboard.press("Enter");
    assert.match(await text(page, "#status"), /^tiny/);
  });
  await open(fuel(), async (page) => {
    await page.fill("#search", "itoa-1.0.15/src/lib.rs");
    assert.match(await text(page, "#matches"), /^0 found/);
    await page.click("#all-code");
    assert.ok((await names(page)).some((name) => name.includes("format")));
  });
});

testPage("coverage tells a line that never ran from one with no code", async (open) => {
  const source = `(module
  (func $never
    (drop (i32.const 1)))
  (func $main (export "_start")
    ;; no code
    (if (i32.const 0)
      (then
        (call $never)))))`;
  const path = file("covered.wat", source);
  await open(record("coverage", "coverage", `--source-dir=${dirname(path)}`, path), async (page) => {
    const rows = () => page.$$eval("#source .rows .row:not(.heading)", (all) => all.map((row) => `${row.firstChild.textContent}${row.classList.contains("never") ? "!" : ""}`));
    assert.deepEqual(await texts(page, "#functions .row .name"), ["main", "never"]);
    assert.deepEqual(await rows(), ["1", "", "1", "", "0!"]);
    await page.click("#functions .row >> nth=1");
    assert.deepEqual(await rows(), ["0!", "0!"]);
  });
});
