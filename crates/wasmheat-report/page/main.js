import { Address, readAddress } from "./address.js";
import { colorsOf } from "./colors.js";
import { Controls } from "./controls.js";
import { byId, element } from "./dom.js";
import { Flame } from "./flame.js";
import { FunctionTable, showFunction } from "./functions.js";
import { Listing } from "./listing.js";
import { Measure } from "./measure.js";
import { findFunctions, functions, summary } from "./profile.js";
import { Recording } from "./recording.js";
import { makeSplitter } from "./splitters.js";
import { Strip } from "./strip.js";
/** @import { View } from "./address.js" */

const recordings = ["stacks", "base-stacks"].flatMap((id) => {
  const data = document.getElementById(id);
  return data ? [new Recording(data.textContent)] : [];
});
let view = readAddress();
let measure = new Measure(recordings, view);
const address = new Address(() => render(readAddress()));
const controls = new Controls(() => view, go);
const flame = new Flame(measure, choose, zoomTo);
const table = new FunctionTable(measure, choose);
const listing = new Listing(measure);
const strip = new Strip(measure, (range, isStep) => go({ range, chosen: -1 }, isStep));

/**
 * Every change of the view goes through here, so the address and the page cannot differ.
 * @param {Partial<View>} changes
 * @param {boolean} [isStep] Whether Back undoes it.
 */
function go(changes, isStep = true) {
  render({ ...view, ...changes });
  if (isStep) address.push(view);
  else address.replace(view);
}

/** @param {number} owner */
function choose(owner) {
  go({ chosen: owner }, document.activeElement?.closest("#relations") instanceof Element);
}

/** @param {number[]} path */
function zoomTo(path) {
  go(view.isInverted ? { invertedZoom: path } : { zoom: path });
}

/**
 * @param {View} next
 * @param {boolean} [isFirst]
 */
function render(next, isFirst = false) {
  /** @type {(view: View) => string} */
  const filtersOf = (it) => JSON.stringify([it.type, it.isMine, it.file, it.package, it.kind, it.labels, it.range]);
  const isFiltered = filtersOf(next) !== filtersOf(view);
  const isSearched = isFirst || isFiltered || next.search !== view.search;
  view = next;
  if (isFiltered) table.measure = measure = new Measure(recordings, view, measure);
  controls.show(view, measure);
  if (isSearched) {
    flame.matches = table.matches = findFunctions(view.search);
    table.update();
    controls.showMatches(measure, table.matches, table.order.length);
  }
  flame.show(measure, view.isInverted, view.isInverted ? view.invertedZoom : view.zoom);
  if (isSearched && flame.matches) flame.revealMatch();

  const isPlain = view.isMine && !view.labels.length && !view.range && !table.matches;
  const candidates = [view.chosen, (isPlain ? summary.types[view.type].lead : null) ?? -1, table.costliest];
  const owner = candidates.find((owner) => owner >= 0 && measure.has(owner)) ?? -1;
  if (isFirst || isFiltered || owner !== table.chosen) {
    byId("detail").classList.toggle("blank", owner < 0);
    if (owner >= 0) {
      showFunction(measure, owner, choose);
      listing.show(measure, owner);
    }
    strip.show(measure, view.range, owner);
  }
  if (isSearched || owner !== table.chosen) table.mark(owner);
  flame.chosen = owner;
  flame.draw();
}

/** Goes to the first match, and zooms to it if it is too narrow to draw. */
function acceptSearch() {
  const [owner] = table.order;
  if (owner !== undefined) {
    if (flame.matches && !flame.revealMatch()) zoomTo(flame.pathTo(owner));
    choose(owner);
  }
  byId("functions").focus();
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  const present = new Set(summary.frames.map(([, kind]) => kind));
  const kinds = ["guest", "inlined", "interpreted", "host", "engine"].filter((kind) => present.has(kind));
  const entries = (measure.isDiff ? ["shrank", "grew"] : kinds).map((kind) => {
    const swatch = element("i", "swatch");
    swatch.style.background = colorsOf(kind, 0.6).fill;
    swatch.style.border = `1px solid ${colorsOf(kind, 0.6).edge}`;
    return element("span", "", swatch, kind === "inlined" ? element("em", "", kind) : kind);
  });
  byId("legend").replaceChildren(...entries);
  byId("legend").title = measure.isDiff ? "Widths are of both profiles together" : "The stronger the colour, the more of its own cost a function has";
  flame.draw();
  strip.draw();
  table.rows.draw();
}

function toggleTheme() {
  setTheme(document.documentElement.dataset.theme !== "dark");
}

/** The name is selected too, for a browser that keeps the clipboard from a page. */
function copyName() {
  getSelection()?.selectAllChildren(byId(byId("full-name").textContent ? "full-name" : "name"));
  navigator.clipboard?.writeText(functions[table.chosen].name).catch(() => undefined);
}

/** @param {KeyboardEvent} event */
function press(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").matches(":popover-open")) return;
  if (event.target === document.body && event.key.startsWith("Arrow")) {
    flame.canvas.focus();
    return flame.press(event);
  }
  const isTyping = event.target === controls.search;
  /** @type {Record<string, () => void>} */
  const letters = {
    "/": () => controls.search.focus(),
    "?": () => byId("keys").showPopover(),
    i: () => byId("invert").click(),
    m: () => byId("mine").click(),
    t: () => go({ type: (view.type + 1) % summary.types.length, chosen: -1 }),
    h: () => listing.panes[0].next(),
    n: () => listing.panes.slice(1).forEach((pane) => pane.next()),
    d: toggleTheme,
  };
  /** @type {Record<string, () => void>} */
  const actions = {
    Escape() {
      if (!isTyping && flame.zoomed !== flame.root) return zoomTo([]);
      go({ search: "" });
      if (isTyping) flame.canvas.focus();
    },
    // In a menu, a letter picks an option.
    ...(isTyping ? { Enter: acceptSearch } : event.target instanceof HTMLSelectElement ? { "/": letters["/"] } : letters),
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

byId("theme").addEventListener("click", toggleTheme);
byId("copy").addEventListener("click", copyName);
document.addEventListener("keydown", press);
// A browser may put old values back into the menus after Back.
addEventListener("pageshow", () => controls.show(view, measure));

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
setTheme(prefersDark.matches);
render(view, true);
/** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[role=separator]")).forEach(makeSplitter);
