// The HTML report, in real browsers.
import assert from "node:assert/strict";
import { color, names, point, testPage, text, texts } from "./browsers.mjs";
import { convert, file, manyStacks, wasmheat } from "./support.mjs";

const STACKS = "main;parse;lex 40\nmain;parse;parse;lex 10\nmain;parse 10\nmain;draw;lex 10\nmain;draw 25\nmain 5\n";
const small = convert(file("small.folded", STACKS), "small.html");
wasmheat("run", "-q", "-o", file("ray.pprof"), "-o", file("ray.html"), "examples/raytrace.wasm");

testPage("the table has each function's cost, sorts, and leads to callers and callees", (open) =>
  open(small, async (page) => {
    assert.deepEqual(await texts(page, "#functions .row"), ["6060.0% 6060.0% lex", "2525.0% 3535.0% draw", "1010.0% 6060.0% parse", "55.0% 100100% main"]);
    assert.deepEqual(await texts(page, "#callers button"), ["parse 50", "draw 10"]);
    await page.click("#callers button");
    assert.equal(await text(page, "#name"), "parse");
    assert.deepEqual(await texts(page, "#callees button"), ["lex 50", "parse 10"]);
    assert.match(await text(page, "#source"), /no lines for this function/);

    await page.click("#columns >> text=Total");
    assert.deepEqual(await names(page), ["main", "lex", "parse", "draw"]);
    await page.click("#columns >> text=Function");
    await page.click("#columns >> text=Function");
    assert.deepEqual(await names(page), ["parse", "main", "lex", "draw"]);
  }));

testPage("the graph zooms and inverts with the mouse", (open) =>
  open(small, async (page) => {
    await page.mouse.move(...(await point(page, 2, 0.7)));
    assert.equal(await text(page, "#tooltip"), "draw total 35 (35.0%) self 25 (25.0%)");
    await page.mouse.click(...(await point(page, 2, 0.7)));
    await page.mouse.move(...(await point(page, 3, 0.25)));
    assert.equal(await text(page, "#tooltip"), "lex total 10 (10.0%) self 10 (10.0%)");
    await page.click("#unzoom");
    await page.click("#invert");
    await page.mouse.move(...(await point(page, 2, 0.45)));
    assert.equal(await text(page, "#tooltip"), "parse cost 50 (50.0%)");
  }));

testPage("the keyboard alone moves, zooms and searches", (open) =>
  open(small, async (page) => {
    for (const key of ["ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) await page.keyboard.press(key);
    assert.equal(await text(page, "#name"), "draw");
    assert.ok(await page.isVisible("#unzoom"));
    await page.keyboard.press("Escape");
    assert.ok(await page.isHidden("#unzoom"));

    const before = await color(page, 2, 0.9);
    await page.keyboard.type("/^(pa|le)");
    assert.equal(await text(page, "#matches"), "2 found: 70 (70.0%)");
    assert.notDeepEqual(await color(page, 2, 0.9), before);
    for (const key of ["Enter", "ArrowDown"]) await page.keyboard.press(key);
    assert.equal(await text(page, "#name"), "parse");
  }));

testPage("a recording shows linked source, wasm and machine code, and the totals of top", (open) =>
  open(file("ray.html"), async (page) => {
    await page.selectOption("#type", "samples");
    await page.click("#mine");
    const { rows } = JSON.parse(wasmheat("top", file("ray.pprof"), "--json", "--sample-type", "samples"));
    const row = rows.find((row) => row.function === "random_in_ball");
    await page.fill("#search", "random_in_ball");
    await page.keyboard.press("Enter");
    assert.match((await text(page, "#costs")).replaceAll(",", ""), new RegExp(`^self ${row.self} .* total ${row.total} `));
    assert.match(await text(page, "#legend"), /guest inlined/);

    await page.click("#source .row:has-text('dot(v, v)')");
    assert.match((await texts(page, "#wasm .linked")).join(), /f32\./);
    // Only the rows in view exist, and samples decide which those are.
    await page.$eval("#wasm .rows", (pane) => {
      for (let top = 0; top < pane.scrollHeight && !/f32\.mul/.test([...pane.querySelectorAll(".linked")].map((row) => row.textContent)); top += 19) {
        pane.scrollTop = top;
        pane.dispatchEvent(new Event("scroll"));
      }
      pane.scrollTop += 4 * 19;
    });
    await page.click("#wasm .linked:has-text('f32.mul')");
    assert.equal((await texts(page, "#wasm .linked")).length, 1);
    assert.match((await texts(page, "#machine .linked")).join(), /mul/);
    assert.match((await texts(page, "#source .linked")).join(), /dot/);
    assert.equal(await text(page, "#machine .remarks"), "");
  }));

testPage("long names are shortened in the table, and start-up frames are scrolled past", (open) => {
  const long = ["<app::Parser<T> as core::Iterator>::next::<u8>", "app::deep::run::<fn() -> u8>::{closure#0}", "std::vector<int>::push_back(int const&)"];
  const stacks = long.map((name, at) => `${"start;".repeat(40)}${name} ${9 - at}\n`);
  return open(convert(file("long.folded", stacks.join("")), "long.html"), async (page) => {
    assert.deepEqual(await names(page), ["Parser::next", "deep::run::{closure#0}", "vector::push_back", "start"]);
    assert.equal(await text(page, "#name"), long[0]);
    assert.ok(await page.$eval("#flame", (flame) => flame.scrollTop + flame.clientHeight >= 42 * 22));
  });
});

testPage("it fits a laptop's screen, and d changes between light and dark", (open) =>
  open(file("ray.html"), async (page) => {
    const isDark = () => page.evaluate(() => parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128);
    assert.equal(await isDark(), await page.evaluate(() => matchMedia("(prefers-color-scheme: dark)").matches));
    for (const was of [await isDark(), !(await isDark())]) {
      await page.keyboard.press("d");
      assert.equal(await isDark(), !was);
      assert.deepEqual(await page.evaluate(() => [document.documentElement.scrollWidth, document.documentElement.scrollHeight]), [1280, 680]);
      for (const pane of ["#source", "#wasm", "#machine"]) assert.ok((await page.locator(pane).boundingBox()).width > 250);
    }
  }, { colorScheme: "dark" }));

testPage("host frames have another colour than the guest's", (open) => {
  wasmheat("run", "-q", "-e", "wall", "-o", file("sleep.html"), file("sleep.wat", `(module
    (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
    (memory (export "memory") 1)
    (func $main (export "_start")
      (i32.store (i32.const 16) (i32.const 1))
      (i64.store (i32.const 24) (i64.const 500000000))
      (drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))))`));
  return open(file("sleep.html"), async (page) => {
    assert.equal(await page.getAttribute("#mine", "aria-checked"), "false", "a wait is mostly in an import");
    const [guest, host] = [await color(page, 1, 0.3), await color(page, 2, 0.3)];
    assert.ok(guest[0] > guest[2] && host[2] > host[0], `${guest} ${host}`);
    assert.equal(await text(page, "#kind"), "host");
  });
});

testPage("a diff shows what grew, shrank and went", (open) => {
  const changed = file("changed.folded", "main;parse;lex 100\nmain;parse 10\nmain 5\n");
  wasmheat("diff", file("small.folded"), changed, "-o", file("diff.html"));
  return open(file("diff.html"), async (page) => {
    assert.equal(await text(page, "#totals"), "100 → 115 samples, +15 (+15.0%)");
    assert.deepEqual((await texts(page, "#functions .row")).slice(0, 2), ["+40+66.7% +40+66.7% lex", "-25gone -35gone draw"]);
    const [grew, went] = [await color(page, 2, 0.5), await color(page, 2, 0.93)];
    assert.ok(grew[0] > grew[2] + 50 && went[2] > went[0] + 50, `${grew} ${went}`);
  });
});

testPage("hostile names stay text, in the page and in the SVG", async (open) => {
  const hostile = ["</script><script>alert(1)</script>", "<!--<script>", "<img src=x onerror=alert(2)>", "]]>\"'&", "__proto__"];
  const profile = file("hostile.folded", `${hostile.join(";")};\x1b[2J\u202e 5\n`);
  const expected = [...hostile, "\\u{1b}[2J\\u{202e}"].sort();
  await open(convert(profile, "hostile.html"), async (page) => {
    assert.deepEqual((await names(page)).sort(), expected);
    for (const level of hostile.keys()) await page.mouse.click(...(await point(page, level + 1, 0.5)));
    assert.equal(await page.locator("img").count(), 0);
  });
  await open(convert(profile, "hostile.svg"), async (page) => {
    const titles = await page.locator("#frames title").allTextContents();
    assert.deepEqual(titles.sort(), [...expected.map((name) => `${name} (5 samples, 100.00%)`), "all (5 samples, 100%)"].sort());
    assert.equal(await page.locator("script, parsererror").count(), 1);
  });
});

testPage("empty, negative, very deep and very many stacks all open", async (open) => {
  const profiles = [
    ["a 0\n", "0"],
    ["a;b 5\na;c -7\n", "-2"],
    [`${"f;".repeat(50_000)}leaf 9007199254740991\n`, "9,007,199,254,740,991"],
    [manyStacks(100_000)],
  ];
  for (const [stacks, total] of profiles) {
    const sum = stacks.match(/\d+$/gm).reduce((sum, value) => sum + Number(value), 0);
    await open(convert(file("odd.folded", stacks), "odd.html"), async (page) => {
      assert.equal(await text(page, "#totals b"), total ?? sum.toLocaleString("en-US"));
      for (const key of ["i", "ArrowDown", "Enter"]) await page.keyboard.press(key);
      assert.equal(await page.isVisible("#unzoom"), total !== "0");
    });
  }
});
