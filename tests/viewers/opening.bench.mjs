// How long a report takes from the start of loading to its first drawn frame.
import { statSync } from "node:fs";
import { convert, file, launch, manyStacks, withPage } from "./support.mjs";

const ROUNDS = 7;
const browser = await launch();
console.log("| Distinct stacks | Page | Opening |\n|--:|--:|--:|");
for (const count of [10, 10_000, 100_000]) {
  const path = convert(file("many.folded", manyStacks(count)), "many.html");
  const times = [];
  while (times.length < ROUNDS) {
    const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
    times.push(await withPage(browser, path, (page) => page.evaluate(drawn)));
  }
  const median = times.sort((a, b) => a - b)[ROUNDS >> 1];
  console.log(`| ${count.toLocaleString("en-US")} | ${(statSync(path).size / 1e6).toFixed(1)} MB | ${median.toFixed(0)} ms |`);
}
await browser.close();
