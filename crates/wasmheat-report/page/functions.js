import { byId, element, withBar } from "./dom.js";
import { briefName, formatAmount, formatChange, formatGrowth, formatShare, formatValue } from "./format.js";
import { kindOf, net, summary } from "./profile.js";
import { Rows } from "./rows.js";
/** @import { Measure } from "./profile.js" */

/** @typedef {"own" | "total" | "name"} Column */

const MAX_RELATIONS = 200;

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
    const owners = [...summary.functions.keys()].filter((owner) => {
      const hasCost = measure.sides.some((side) => side.functionTotals[owner] || side.functionOwn[owner]);
      return hasCost && (!matches || matches[owner]);
    });
    const [own, total] = [measure.own, measure.total].map((values) =>
      Float64Array.from(summary.functions, (_, owner) => Math.abs(net(values.call(measure, owner)))),
    );
    const [first, second] = column === "own" ? [own, total] : [total, own];
    const collator = column === "name" ? new Intl.Collator() : null;
    const names = collator ? summary.functions.map(([name]) => briefName(name)) : [];
    this.order = owners.sort((a, b) =>
      collator
        ? collator.compare(names[a], names[b])
        : first[b] - first[a] || second[b] - second[a],
    );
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
    const name = element("span", "name", briefName(summary.functions[owner][0]));
    name.title = summary.functions[owner].join("\n");
    const row = element("div", "row", ...amounts, name, element("span", "tag", tagOf(owner)));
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
  return kindOf[owner] === "guest" || kindOf[owner] === "marker" ? "" : kindOf[owner];
}

/**
 * Shows a function's name, costs, callers and callees.
 * @param {Measure} measure
 * @param {number} owner
 * @param {(owner: number) => void} choose
 */
export function showFunction(measure, owner, choose) {
  const [name, place] = summary.functions[owner];
  byId("name").textContent = byId("name").title = name;
  byId("kind").textContent = tagOf(owner);
  byId("place").textContent = place;
  const [own, total] = [measure.own(owner), measure.total(owner)].map((values) => formatAmount(values, measure));
  byId("costs").replaceChildren(
    "self ", element("b", "", own[0]), ` ${own[1]}\u2003total `, element("b", "", total[0]), ` ${total[1]}`,
  );

  const whole = Math.max(...measure.total(owner).map(Math.abs));
  for (const id of ["callers", "callees"]) {
    const sums = measure.sides.map((side) => side.calls(owner, id === "callers"));
    const others = [...summary.functions.keys()]
      .filter((other) => sums.some((side) => side[other]))
      .map((other) => ({ other, values: sums.map((side) => side[other]) }))
      .sort((a, b) => Math.abs(net(b.values)) - Math.abs(net(a.values)));
    const buttons = others.slice(0, MAX_RELATIONS).map(({ other, values }) => {
      const amount = measure.isDiff ? formatChange(values, measure.unit, true) : formatValue(values[0], measure.unit, true);
      const button = element("button", "", element("span", "name", briefName(summary.functions[other][0])), element("span", "soft", amount));
      button.title = summary.functions[other][0];
      button.addEventListener("click", () => choose(other));
      return withBar(button, net(values) / whole);
    });
    const rest = others.length - buttons.length;
    byId(id).replaceChildren(...buttons);
    if (rest || !others.length) byId(id).append(element("p", "", rest ? `and ${rest} more` : "None"));
  }
}
