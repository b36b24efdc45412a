import { colorsOf } from "./colors.js";
import { byId, element, withBar } from "./dom.js";
import { formatAmount, formatChange, formatGrowth, formatShare, formatValue } from "./format.js";
import { functions, net } from "./profile.js";
import { Rows } from "./rows.js";
/** @import { Measure } from "./measure.js" */

/** @typedef {"own" | "total" | "name"} Column */

const MAX_RELATIONS = 200;
const MAX_HEADING_LENGTH = 100;

/** The table of functions. */
export class FunctionTable {
  /**
   * @param {Measure} measure
   * @param {(owner: number) => void} choose
   */
  constructor(measure, choose) {
    this.measure = measure;
    /** @type {Column} */
    this.column = "own";
    this.isReversed = false;
    /** @type {Uint8Array | null} */
    this.matches = null;
    /** @type {number[]} */
    this.order = [];
    this.chosen = -1;
    /** The function with the most self, of the matches if there are any. */
    this.costliest = -1;
    const list = byId("functions");
    this.rows = new Rows(list, 24, (index) => this.row(this.order[index]));
    /** @type {(index: number) => void} */
    const chooseRow = (index) => (index < 0 ? undefined : choose(this.order[index]));
    list.addEventListener("mousedown", (event) => chooseRow(this.rows.indexAt(event)));
    list.addEventListener("keydown", (event) => chooseRow(this.rows.indexAfter(event, this.order.indexOf(this.chosen))));

    const change = measure.isDiff ? " change" : "";
    /** @type {[Column, string][]} */
    const columns = [["own", `Self${change}`], ["total", `Total${change}`], ["name", "Function"]];
    this.headings = columns.map(([column, label]) => {
      const button = byId("columns").appendChild(element("button", column === "name" ? "name" : "amount"));
      button.addEventListener("click", () => {
        this.isReversed = this.column === column && !this.isReversed;
        this.column = column;
        this.update();
      });
      return { column, label, button };
    });
  }

  update() {
    const { measure, column, matches } = this;
    const owners = [...functions.keys()].filter((owner) => measure.has(owner));
    const [own, total] = [measure.own, measure.total].map((values) =>
      Float64Array.from(functions, (_, owner) => Math.abs(net(values.call(measure, owner)))),
    );
    /** @type {(first: Float64Array, second: Float64Array) => (a: number, b: number) => number} */
    const by = (first, second) => (a, b) => first[b] - first[a] || second[b] - second[a];
    owners.sort(by(own, total));
    const real = owners.filter((owner) => functions[owner].kind !== "marker");
    this.costliest = owners.find((owner) => matches?.[owner]) ?? real[0] ?? owners[0] ?? -1;
    if (column === "total") owners.sort(by(total, own));
    if (column === "name") {
      const collator = new Intl.Collator();
      owners.sort((a, b) => collator.compare(functions[a].brief, functions[b].brief));
    }
    this.order = owners.filter((owner) => !matches || matches[owner]);
    if (this.isReversed) this.order.reverse();
    for (const heading of this.headings) {
      const arrow = (heading.column === "name") === this.isReversed ? " ↓" : " ↑";
      heading.button.textContent = heading.label + (heading.column === column ? arrow : "");
      heading.button.ariaPressed = String(heading.column === column);
    }
    this.rows.scroller.scrollTop = 0;
    this.rows.resize(this.order.length);
  }

  /** @param {number} owner */
  mark(owner) {
    this.chosen = owner;
    this.rows.draw();
    this.rows.scroller.setAttribute("aria-activedescendant", `function-${owner}`);
    if (this.order.includes(owner)) this.rows.reveal(this.order.indexOf(owner), false);
  }

  /**
   * @param {number} owner
   * @returns {HTMLElement}
   */
  row(owner) {
    const { unit, wholes, isDiff } = this.measure;
    const amounts = [this.measure.own(owner), this.measure.total(owner)].map((values) => {
      const [amount, share] = isDiff
        ? [formatChange(values, unit, true), formatGrowth(values)]
        : [formatValue(values[0], unit, true), formatShare(values[0], wholes[0])];
      const cell = element("span", isDiff && net(values) > 0 ? "amount grew" : "amount", amount, element("small", "", share));
      cell.title = formatAmount(values, this.measure)[0];
      return withBar(cell, net(values) / Math.max(...wholes.map(Math.abs)));
    });
    const { name, brief, place, kind } = functions[owner];
    const label = element("span", kind === "inlined" ? "name inlined" : "name", brief);
    label.title = [name, place, tagOf(owner)].filter(Boolean).join("\n");
    const swatch = element("i", "swatch");
    swatch.style.background = colorsOf(kind, 0.6).fill;
    const row = element("div", "row", ...amounts, swatch, label);
    row.id = `function-${owner}`;
    row.role = "option";
    row.ariaSelected = String(owner === this.chosen);
    return row;
  }
}

/**
 * @param {number} owner
 * @returns {string}
 */
function tagOf(owner) {
  const { kind } = functions[owner];
  return kind === "guest" || kind === "marker" ? "" : kind;
}

/**
 * Shows a function's name, costs, callers and callees.
 * @param {Measure} measure
 * @param {number} owner
 * @param {(owner: number) => void} choose
 */
export function showFunction(measure, owner, choose) {
  const { name, path, place } = functions[owner];
  // A function's own name comes last, where a long one would push it out of view.
  const isLong = name.length > MAX_HEADING_LENGTH && path !== name;
  byId("name").textContent = isLong ? path : name;
  byId("full-name").textContent = isLong ? name : "";
  byId("kind").textContent = tagOf(owner);
  byId("place").textContent = place;
  const [own, total] = [measure.own(owner), measure.total(owner)].map((values) => formatAmount(values, measure));
  byId("costs").replaceChildren(
    "self ", element("b", "", own[0]), ` ${own[1]}\u2003total `, element("b", "", total[0]), ` ${total[1]}`,
  );

  const whole = Math.max(...measure.total(owner).map(Math.abs));
  const calls = measure.sides.map((side) => side.calls(owner));
  const focused = document.activeElement?.closest("#callers, #callees");
  for (const id of ["callers", "callees"]) {
    const sums = calls.map((side) => side[id]);
    const others = [...functions.keys()]
      .filter((other) => sums.some((side) => side[other]))
      .map((other) => ({ other, values: sums.map((side) => side[other]) }))
      .sort((a, b) => Math.abs(net(b.values)) - Math.abs(net(a.values)));
    const buttons = others.slice(0, MAX_RELATIONS).map(({ other, values }) => {
      const amount = measure.isDiff ? formatChange(values, measure.unit, true) : formatValue(values[0], measure.unit, true);
      const button = element("button", "", element("span", "name", functions[other].brief), element("span", "soft", amount));
      button.title = functions[other].name;
      button.addEventListener("click", () => choose(other));
      return withBar(button, net(values) / whole);
    });
    const rest = others.length - buttons.length;
    byId(id).replaceChildren(...buttons);
    if (rest || !others.length) byId(id).append(element("p", "", rest ? `and ${rest} more` : measure.isShown.slice(0, -1).includes(0) ? "None in this view" : "None"));
  }
  // The button that had the focus is gone.
  if (focused) (focused.querySelector("button") ?? byId("relations").querySelector("button") ?? byId("functions")).focus();
}
