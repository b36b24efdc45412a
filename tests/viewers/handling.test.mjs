// The report under the hand and the eye: pointer, keyboard, sizes and contrast.
import assert from "node:assert/strict";
import { point, testPage, text } from "./browsers.mjs";
import { convert, file, wasmheat } from "./support.mjs";

const long = `app::${"Wrapper<".repeat(30)}u8${">".repeat(30)}::run`;
const small = convert(file("small.folded", `main;parse;${long} 60\nmain;draw;fill 30\nmain;draw;line 10\n`), "small.html");
wasmheat("run", "-q", "-e", "cpu,heap", "-o", file("ray.html"), "examples/raytrace.wasm", "1000");
for (const size of ["200", "300"]) wasmheat("run", "-q", "-e", "fuel", "-o", file(`${size}.pprof`), "examples/raytrace.wasm", size);
wasmheat("diff", file("200.pprof"), file("300.pprof"), "-o", file("grew.html"));
wasmheat("diff", file("300.pprof"), file("200.pprof"), "-o", file("shrank.html"));

testPage("a double click zooms where it was aimed, and inverting twice keeps the zoom", (open) =>
  open(small, async (page) => {
    await page.mouse.dblclick(...(await point(page, 3, 0.85)));
    assert.match(await text(page, "#status"), /^fill/);
    for (const expected of [/^all/, /^fill/]) {
      await page.click("#invert");
      assert.match(await text(page, "#status"), expected);
    }
  }));

testPage("a long name can be read and copied whole, and panes can be resized", (open) =>
  open(small, async (page) => {
    assert.equal(await text(page, "#name"), "app::Wrapper::run");
    assert.ok(await page.$eval("#full-name", (name) => name.scrollWidth <= name.clientWidth && name.scrollHeight <= name.clientHeight + 1));
    await page.click("#copy");
    assert.equal(await page.evaluate(() => getSelection().toString().trim()), long);

    for (const [pane, label, size] of [["#graph", "graph", "width"], ["#overview", "overview", "height"], ["#relations", "callers", "width"], ["#source", "source", "width"]]) {
      const measure = async () => (await page.locator(pane).boundingBox())[size];
      const [before, splitter] = [await measure(), page.locator(`[aria-label="Resize the ${label}"]`)];
      const { x, y, width, height } = await splitter.boundingBox();
      await page.mouse.move(x + width / 2, y + height / 2);
      await page.mouse.down();
      await page.mouse.move(x + width / 2 - 70, y + height / 2 - 70, { steps: 2 });
      await page.mouse.up();
      assert.ok(Math.abs((await measure()) - (before - 70)) < 6, `${pane} ${before} ${await measure()}`);
      await splitter.press(size === "width" ? "ArrowRight" : "ArrowDown");
      assert.ok(Math.abs((await measure()) - (before - 30)) < 6, pane);
    }
  }));

testPage("the keyboard walks up the callers, and through a listing whatever is selected", async (open) => {
  await open(small, async (page) => {
    await page.focus("#callers button");
    for (const name of ["parse", "main"]) {
      await page.keyboard.press("Enter");
      assert.equal(await text(page, "#name"), name);
    }
    assert.ok(await page.evaluate(() => document.activeElement.matches("#callees button")));
  });
  await open(file("grew.html"), async (page) => {
    await page.focus("#machine .rows");
    await page.keyboard.press("Home");
    await page.evaluate(() => getSelection().selectAllChildren(document.getElementById("name")));
    const seen = new Set();
    for (let row = 0; row < 3; row++) {
      seen.add(await text(page, "#machine .cursor"));
      await page.keyboard.press("ArrowDown");
    }
    assert.equal(seen.size, 3);
  });
});

/** The text of the page and of its graph that has less than the contrast of WCAG's level AA. */
function faintText() {
  const parse = (color) => {
    const probe = new OffscreenCanvas(1, 1).getContext("2d");
    probe.fillStyle = color;
    probe.fillRect(0, 0, 1, 1);
    return [...probe.getImageData(0, 0, 1, 1).data].map((value) => value / 255);
  };
  const over = ([red, green, blue, alpha], below) => [red, green, blue].map((value, at) => value * alpha + below[at] * (1 - alpha));
  const behind = (node) => (node ? over(parse(getComputedStyle(node).backgroundColor), behind(node.parentElement)) : [1, 1, 1]);
  const light = (color) => color.reduce((sum, value, at) => sum + [0.2126, 0.7152, 0.0722][at] * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4), 0.05);
  const isFaint = (color, back) => Math.abs(Math.log(light(over(parse(color), back)) / light(back))) < Math.log(4.5);

  const texts = [...document.querySelectorAll("body *")].filter((node) => node.checkVisibility() && [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()));
  const faint = texts.filter((node) => isFaint(getComputedStyle(node).color, behind(node))).map((node) => node.textContent);
  const { prototype } = CanvasRenderingContext2D;
  const { fillText } = prototype;
  let labels = 0;
  prototype.fillText = function (text, x, y) {
    const back = [...this.getImageData(x, y, 1, 1).data].map((value) => value / 255);
    if (back[3] && ++labels && isFaint(this.fillStyle, back.slice(0, 3))) faint.push(text);
  };
  document.getElementById("flame").dispatchEvent(new Event("scroll"));
  prototype.fillText = fillText;
  return texts.length > 50 && labels > 2 ? faint : ["too little was checked"];
}

testPage("text has enough contrast, in light and in dark", async (open) => {
  for (const report of ["ray.html", "grew.html", "shrank.html"]) {
    await open(file(report), async (page) => {
      if (report === "ray.html") await page.selectOption("#type", "cpu");
      await page.click("#mine");
      for (const search of ["", "d", "d", ""]) {
        await page.fill("#search", search);
        await page.click("#theme");
        assert.deepEqual(await page.evaluate(faintText), []);
      }
    });
  }
});
