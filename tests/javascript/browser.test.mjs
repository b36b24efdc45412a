// Pages whose glue is as its toolchain wrote it, and whose module has probes.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { after, test } from "node:test";
import { file, launch, wasmheat } from "../viewers/support.mjs";
import { assertFound, programs } from "./support.mjs";

const TYPES = { ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm", ".html": "text/html" };
const browsers = { chromium: await launch("chromium"), firefox: await launch("firefox") };
after(() => Promise.all(Object.values(browsers).map((browser) => browser.close())));

const pages = {
  emscripten: (mode) => `<script>var Module = { arguments: ["${mode}"], print: (text) => document.title = text };</script>
    <script defer src="planted.js"></script>`,
  bindgen: (mode) => `<script type="module">import init, { play } from "./planted.js";
    await init(); document.title = play("${mode}");</script>`,
};

/** Runs a page until it has a result in its title. `use` gets the page, and the bodies that it posts. */
async function visit(browser, name, mode, probed, use) {
  const { folder, wasm } = programs[name];
  const watch = `<script type="module">import { watch } from "./wasmheat.mjs"; watch();</script>`;
  const files = { "index.html": file("index.html", `<!doctype html>${watch}${pages[name](mode)}`), "wasmheat.mjs": file("wasmheat.mjs"), [wasm]: probed };
  const posted = [];
  const server = createServer(async (request, response) => {
    const path = request.url.slice(1);
    if (request.method === "POST") posted.push(await buffer(request));
    const body = request.method === "GET" && extname(path) in TYPES ? readFileSync(files[path] ?? join(folder, path)) : "";
    response.writeHead(200, { "content-type": TYPES[extname(path)] ?? "text/plain" }).end(body);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const page = await browser.newPage();
  try {
    await page.goto(`http://127.0.0.1:${server.address().port}/index.html`);
    await page.waitForFunction(() => document.title);
    return await use(page, posted);
  } finally {
    await page.close();
    server.close();
    server.closeAllConnections();
  }
}

const call = (page, name, ...parameters) =>
  page.evaluate(async ([name, parameters]) => (await import("./wasmheat.mjs"))[name](...parameters), [name, parameters]);

for (const [name, program] of Object.entries(programs)) {
  const original = join(program.folder, program.wasm);
  for (const [event, mode] of [["fuel", "slow"], ["heap", "leak"]]) {
    test(`${name}: a page posts or downloads the dump that shows its ${mode} line`, async () => {
      const probed = file("probed.wasm");
      wasmheat("instrument", "-e", event, original, "-o", probed, "--js", file("wasmheat.mjs"));
      const result = await visit(browsers.chromium, name, mode, original, (page) => page.title());
      const dumps = [];
      for (const browser of Object.values(browsers)) {
        await visit(browser, name, mode, probed, async (page, posted) => {
          assert.equal(await page.title(), result);
          await call(page, "post", "/dumps");
          dumps.push(posted[0]);
          if (browser !== browsers.chromium) return;
          const [download] = await Promise.all([page.waitForEvent("download"), call(page, "download")]);
          dumps.push(readFileSync(await download.path()));
        });
      }
      assert.ok(dumps.length === 3 && dumps.every((dump) => dump.equals(dumps[0])));
      wasmheat("resolve", file("page.dump", dumps[0]), "--module", original, "-o", file("page.pb.gz"));
      assertFound(file("page.pb.gz"), program, mode);
    });
  }
}
