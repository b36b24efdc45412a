import { byId, element } from "./dom.js";
import { formatAmount, formatChange, formatValue } from "./format.js";
import { functions, summary } from "./profile.js";
/** @import { View } from "./address.js" */
/** @import { Measure } from "./measure.js" */

/** @typedef {(changes: Partial<View>, isStep?: boolean) => void} Go */

const MAX_OPTIONS = 2000;
const MAX_LABEL_KEYS = 8;

/**
 * Adds a menu to the filters, if it gives a choice.
 * @param {string} name
 * @param {string[]} values
 * @param {(value: string) => void} pick
 * @returns {HTMLSelectElement}
 */
function addMenu(name, values, pick) {
  const sorted = [...new Set(values)].sort(new Intl.Collator("en", { numeric: true }).compare);
  const options = sorted.filter(Boolean).slice(0, MAX_OPTIONS).map((value) => new Option(value, value));
  const menu = element("select", "", new Option(`any ${name}`, ""), ...options);
  menu.ariaLabel = name;
  menu.autocomplete = "off";
  menu.addEventListener("change", () => pick(menu.value));
  if (sorted.length > 1) byId("filters").append(menu);
  return menu;
}

/**
 * An address may name what a menu has no room for.
 * @param {HTMLSelectElement} menu
 * @param {string} value
 */
function setMenu(menu, value) {
  menu.value = value;
  if (menu.selectedIndex < 0) menu.add(new Option(value, value, false, true));
  menu.classList.toggle("set", value !== "");
}

/** The header: the sample type, the filters, the search, and what they come to. */
export class Controls {
  /**
   * @param {() => View} current
   * @param {Go} go
   */
  constructor(current, go) {
    this.search = /** @type {HTMLInputElement} */ (byId("search"));
    this.search.addEventListener("input", () => go({ search: this.search.value }, !current().search));
    this.types = /** @type {HTMLSelectElement} */ (byId("type"));
    this.types.append(...summary.types.map(({ name, title }) => new Option(title ?? name, name)));
    this.types.addEventListener("change", () => go({ type: this.types.selectedIndex, chosen: -1 }));
    byId("invert").addEventListener("click", () => go({ isInverted: !current().isInverted }));

    const mine = /** @type {HTMLButtonElement} */ (byId("mine"));
    mine.disabled = summary.myCode === null;
    mine.title = mine.disabled
      ? "No function is known to be yours. Build with debug information, or pass --my-code PATTERN."
      : `Give each cost to the nearest frame in ${summary.myCode} (m). Correct that with --my-code or --not-my-code.`;
    mine.addEventListener("click", () => go({ isMine: !current().isMine, file: "", package: "", kind: "" }));
    byId("all-code").addEventListener("click", () => {
      go({ isMine: false, file: "", package: "", kind: "" });
      this.search.focus();
    });
    byId("owned").textContent = summary.myCode ? `your code: ${summary.myCode}` : "";

    const real = functions.filter(({ kind }) => kind !== "marker");
    const choices = {
      file: real.map(({ file }) => file),
      package: real.map((it) => it.package),
      kind: summary.frames.slice(0, -1).map(([, kind]) => kind),
    };
    this.menus = /** @type {const} */ (["file", "package", "kind"]).map((key) => ({
      key,
      menu: addMenu(key, choices[key], (value) => go({ [key]: value, isMine: false, chosen: -1 })),
    }));
    const keys = new Set(summary.labelSets.flat().map((label) => label.slice(0, label.indexOf("=") + 1)));
    this.labelMenus = [...keys].slice(0, MAX_LABEL_KEYS).map((start) => {
      /** @type {(labels: string[]) => string} */
      const valueIn = (labels) => labels.find((label) => label.startsWith(start))?.slice(start.length) ?? "";
      const menu = addMenu(start.slice(0, -1), summary.labelSets.map(valueIn), (value) => {
        const others = current().labels.filter((label) => !label.startsWith(start));
        go({ labels: value ? [...others, start + value] : others, chosen: -1 });
      });
      return { valueIn, menu };
    });

    document.title = `${summary.title} · wasmheat`;
    byId("title").textContent = summary.title;
    byId("notes").append(...summary.notes.slice(0, 1000).map((note) => element("li", "", note)));
    byId("heap").hidden = !summary.heap;
    byId("heap-totals").append(...(summary.heap?.totals ?? []).map(([name, figure]) => element("span", "", `${name} `, element("b", "", figure))));
  }

  /**
   * @param {View} view
   * @param {Measure} measure
   */
  show(view, measure) {
    if (this.search.value !== view.search) this.search.value = view.search;
    this.types.selectedIndex = view.type;
    byId("invert").ariaPressed = String(view.isInverted);
    byId("mine").ariaChecked = String(view.isMine);
    for (const { key, menu } of this.menus) setMenu(menu, view[key]);
    for (const { valueIn, menu } of this.labelMenus) setMenu(menu, valueIn(view.labels));

    const { name, title, explanation } = summary.types[view.type];
    const [{ unfiltered, meaning }] = measure.sides;
    const [amount, growth] = formatAmount(measure.wholes, measure);
    const isPart = !measure.isDiff && !meaning && unfiltered !== measure.wholes[0];
    const whole = isPart ? ` of ${formatValue(unfiltered, measure.unit)}` : "";
    const duration = summary.nanoseconds && !view.range ? ` over ${formatValue(summary.nanoseconds, "nanoseconds")}` : "";
    const rest = measure.isDiff ? `, ${formatChange(measure.wholes, measure.unit)} (${growth})` : duration;
    byId("totals").replaceChildren(element("b", "", amount), `${whole} ${name}${rest}`);

    const isPointed = summary.heap?.view === view.type && !view.range;
    const finding = isPointed ? ` Look here first, as ${summary.heap?.finding}.` : "";
    byId("meaning").replaceChildren(...(title ? [element("b", "", title), `: ${meaning ?? explanation}.${finding}`] : []));
  }

  /**
   * @param {Measure} measure
   * @param {Uint8Array | null} matches
   * @param {number} rows
   */
  showMatches(measure, matches, rows) {
    const [amount, share] = matches ? formatAmount(measure.sides.map((side) => side.beneath(matches)), measure) : [];
    byId("matches").textContent = matches ? `${rows} found: ${amount} (${share})` : "";
    const isShown = new Uint8Array(functions.length);
    summary.frames.forEach(([owner], frame) => (isShown[owner] ||= measure.isShown[frame]));
    const hidden = matches?.slice(0, -1).filter((isMatch, owner) => isMatch && !isShown[owner]).length;
    byId("all-code").hidden = !hidden;
    byId("all-code").textContent = `show ${hidden} hidden`;
  }
}
