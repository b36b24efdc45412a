// How long a report takes from the start of loading to its first drawn frame, and from a change of a
// filter to the next.
import { statSync } from "node:fs";
import { file, launch, manyStacks, wasmheat, withPage } from "./support.mjs";

const ROUNDS = 7;
/** Each takes the page to another view, as a user's choice or Back does. */
const FILTERS = ["mine=0", "mine=0&search=step_1", "mine=0&inverted=1", "package=app", "kind=guest", ""];
const median = (times) => times.sort((a, b) => a - b)[times.length >> 1];

function drawn() {
  return new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
}

console.log("| Browser | Distinct stacks | Page | Opening | Slowest filter |\n|---|--:|--:|--:|--:|");
for (const name of ["chromium", "firefox"]) {
  const browser = await launch(name);
  for (const count of [10, 10_000, 100_000]) {
    // All but the leaves are the user's, which leaves the most frames to lay out anew.
    const path = file("many.html");
    wasmheat("view", file("many.folded", manyStacks(count)), "--my-code", "app", "--no-open", "-o", path);
    const [openings, filters] = [[], FILTERS.map(() => [])];
    while (openings.length < ROUNDS) {
      await withPage(browser, path, async (page) => {
        openings.push(await page.evaluate(drawn));
        for (const [at, filter] of FILTERS.entries()) {
          const change = (filter) =>
            new Promise((done) => {
              const start = performance.now();
              addEventListener("popstate", () => requestAnimationFrame(() => setTimeout(() => done(performance.now() - start))), { once: true });
              location.hash = filter;
            });
          filters[at].push(await page.evaluate(change, filter));
        }
      });
    }
    const cells = [name, count.toLocaleString("en-US"), `${(statSync(path).size / 1e6).toFixed(1)} MB`];
    const times = [median(openings), Math.max(...filters.map(median))].map((time) => `${time.toFixed(0)} ms`);
    console.log(`| ${[...cells, ...times].join(" | ")} |`);
  }
  await browser.close();
}
