import { colorsOf } from "./colors.js";
import { byId, element } from "./dom.js";
import { Flame } from "./flame.js";
import { formatAmount, formatChange, formatValue } from "./format.js";
import { FunctionTable, showFunction } from "./functions.js";
import { Listing } from "./listing.js";
import { Measure, Stacks, summary } from "./profile.js";

const trees = ["stacks", "base-stacks"].flatMap((id) => {
  const data = document.getElementById(id);
  return data ? [new Stacks(data.textContent)] : [];
});
let measure = new Measure(trees, summary.defaultType);
const flame = new Flame(measure, choose);
const table = new FunctionTable(measure, choose);
const listing = new Listing(measure);
const search = /** @type {HTMLInputElement} */ (byId("search"));
const typeMenu = /** @type {HTMLSelectElement} */ (byId("type"));

/** @param {number} owner */
function choose(owner) {
  flame.chosen = owner;
  flame.draw();
  table.mark(owner);
  showFunction(measure, owner, choose);
  listing.show(owner);
}

function showMeasure() {
  table.measure = listing.measure = measure;
  const [amount, growth] = formatAmount(measure.wholes, measure);
  const duration = summary.nanoseconds ? ` over ${formatValue(summary.nanoseconds, "nanoseconds")}` : "";
  const rest = measure.isDiff ? `, ${formatChange(measure.wholes, measure.unit)} (${growth})` : duration;
  byId("totals").replaceChildren(element("b", "", amount), ` ${summary.types[measure.type].name}${rest}`);
  flame.show(measure, flame.root.isInverted);
  applySearch();
  const owner = table.chosen >= 0 && measure.total(table.chosen).some(Boolean) ? table.chosen : table.order[0];
  byId("detail").hidden = owner === undefined;
  if (owner !== undefined) choose(owner);
}

function applySearch() {
  const wanted = search.value.toLowerCase();
  let matches = wanted ? Uint8Array.from(summary.functions, ([name]) => +name.toLowerCase().includes(wanted)) : null;
  if (matches && !matches.includes(1)) {
    try {
      const pattern = new RegExp(search.value, "i");
      matches = Uint8Array.from(summary.functions, ([name]) => +pattern.test(name));
    } catch {
      // It is plain text that no name has.
    }
  }
  flame.matches = table.matches = matches;
  flame.draw();
  table.update();
  const found = matches;
  const [amount, share] = found ? formatAmount(measure.sides.map((side) => side.beneath(found)), measure) : [];
  byId("matches").textContent = found ? `${table.order.length} found: ${amount} (${share})` : "";
}

/** @param {number} type */
function setType(type) {
  typeMenu.selectedIndex = type;
  measure = new Measure(trees, type);
  showMeasure();
}

function invert() {
  flame.show(measure, !flame.root.isInverted);
  byId("invert").ariaPressed = String(flame.root.isInverted);
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  const present = new Set(summary.frames.map(([, kind]) => kind));
  const kinds = ["guest", "inlined", "interpreted", "host", "engine"].filter((kind) => present.has(kind));
  const entries = (measure.isDiff ? ["shrank", "grew"] : kinds).map((kind) => {
    const swatch = element("i", "");
    swatch.style.background = colorsOf(kind, 0.6).fill;
    swatch.style.border = `1px solid ${colorsOf(kind, 0.6).edge}`;
    return element("span", "", swatch, kind === "inlined" ? element("em", "", kind) : kind);
  });
  byId("legend").replaceChildren(...entries);
  byId("legend").title = measure.isDiff ? "Widths are of both profiles together" : "The stronger the colour, the more of its own cost a function has";
  flame.draw();
}

function toggleTheme() {
  setTheme(document.documentElement.dataset.theme !== "dark");
}

/** @param {number} pixels */
function setOverviewHeight(pixels) {
  byId("main").style.setProperty("--upper", `${Math.max(10, Math.min(90, (100 * pixels) / byId("main").offsetHeight))}%`);
}

/** @param {KeyboardEvent} event */
function press(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").matches(":popover-open")) return;
  if (event.target === document.body && event.key.startsWith("Arrow")) {
    flame.canvas.focus();
    return flame.press(event);
  }
  const isTyping = event.target === search;
  /** @type {Record<string, () => void>} */
  const actions = {
    Escape() {
      if (!isTyping && flame.zoomed !== flame.root) return flame.zoom(flame.root);
      search.value = "";
      applySearch();
      if (isTyping) flame.canvas.focus();
    },
    ...(isTyping
      ? {
          Enter() {
            if (table.order.length) choose(table.order[0]);
            byId("functions").focus();
          },
        }
      : {
          "/": () => search.focus(),
          "?": () => byId("keys").showPopover(),
          i: invert,
          t: () => setType((measure.type + 1) % summary.types.length),
          d: toggleTheme,
        }),
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

document.title = `${summary.title} · wasmheat`;
byId("title").textContent = summary.title;
byId("notes").append(...summary.notes.slice(0, 1000).map((note) => element("li", "", note)));
typeMenu.append(...summary.types.map(({ name }) => element("option", "", name)));
typeMenu.selectedIndex = measure.type;
typeMenu.addEventListener("change", () => setType(typeMenu.selectedIndex));
search.addEventListener("input", applySearch);
byId("invert").addEventListener("click", invert);
byId("theme").addEventListener("click", toggleTheme);
document.addEventListener("keydown", press);

const divider = byId("divider");
divider.addEventListener("pointerdown", (event) => {
  event.preventDefault();
  divider.setPointerCapture(event.pointerId);
});
divider.addEventListener("pointermove", (event) => {
  if (divider.hasPointerCapture(event.pointerId)) setOverviewHeight(event.pageY - byId("main").offsetTop);
});
divider.addEventListener("keydown", ({ key }) => {
  const step = key === "ArrowUp" ? -40 : key === "ArrowDown" ? 40 : 0;
  if (step) setOverviewHeight(byId("overview").offsetHeight + step);
});

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
setTheme(prefersDark.matches);
showMeasure();
