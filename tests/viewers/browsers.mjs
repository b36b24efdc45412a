// Tests of the report that run in each browser, and what they look at.
import { after, test } from "node:test";
import { launch, withPage } from "./support.mjs";

const browsers = { chromium: await launch("chromium"), firefox: await launch("firefox") };
after(() => Promise.all(Object.values(browsers).map((browser) => browser.close())));

/** `use` gets a function that opens a page, as `withPage` does. */
export function testPage(title, use) {
  for (const [name, browser] of Object.entries(browsers)) {
    test(`${name}: ${title}`, () => use((...rest) => withPage(browser, ...rest)));
  }
}

const words = (text) => text.trim().replace(/\s+/g, " ");
export const text = async (page, selector) => words(await page.innerText(selector));
export const texts = async (page, selector) => (await page.locator(selector).allInnerTexts()).map(words);
export const names = (page) => texts(page, "#functions .name");

/** Where a box of the graph is, by its level and its part of the width. */
export async function point(page, level, part) {
  const box = await page.locator("#canvas").boundingBox();
  return [box.x + part * box.width, box.y + 22 * level + 10];
}

export async function color(page, level, part) {
  return page.$eval("#canvas", (canvas, [level, part]) => [...canvas.getContext("2d").getImageData(part * canvas.width, 22 * level + 3, 1, 1).data], [level, part]);
}
