import { byId, element } from "./dom.js";
import { Pane } from "./pane.js";
import { functions } from "./profile.js";
/** @import { Measure } from "./measure.js" */
/** @import { PaneData } from "./pane.js" */

/** Source, wasm and machine code, side by side. Choosing a row marks what belongs to it. */
export class Listing {
  /** @param {Measure} measure */
  constructor(measure) {
    /** @type {number[][]} The functions of each listing. */
    this.listed = JSON.parse(byId("listed").textContent);
    /** @type {Pane[]} */
    this.panes = ["source", "wasm", "machine"].map(
      (id, at) => new Pane(id, measure, (link) => this.panes.forEach((pane, other) => other !== at && pane.follow(link))),
    );
  }

  /**
   * @param {Measure} measure
   * @param {number} owner
   */
  show(measure, owner) {
    const position = this.listed.findIndex((owners) => owners.includes(owner));
    const remark = absence(measure, owner);
    /** @type {PaneData[]} */
    const data = position < 0
      ? ["source", "wasm", "machine code"].map((title) => ({ title, remarks: [remark], rows: [] }))
      : JSON.parse(byId(`listing-${position}`).textContent);
    this.panes.forEach((pane, at) => pane.show(measure, owner, data[at]));

    const [source] = this.panes;
    const line = source.hottest().find((index) => source.lines[index][2]);
    byId("hottest").replaceChildren(...(line === undefined ? [] : describeLine(source, line)));
    if (line !== undefined) return source.pick(line, true);
    const finest = this.panes.findLast((pane) => pane.hottest().length);
    finest?.pick(finest.hottest()[0], true);
  }
}

/**
 * @param {Measure} measure
 * @param {number} owner
 * @returns {string} Why a function has no listing.
 */
function absence(measure, owner) {
  if (functions[owner].kind === "marker") return "this frame is a remark, and no function";
  if (measure.isDiff && !measure.total(owner)[0]) return "listings are of the new profile, in which this function has no cost";
  return "left out to keep this page small; see wasmheat annotate";
}

/**
 * @param {Pane} source
 * @param {number} index
 * @returns {(string | Node)[]}
 */
function describeLine(source, index) {
  const [, file] = source.lines.slice(0, index).findLast(([label]) => label === null) ?? [];
  const values = source.ownOf(index).some(Boolean) ? source.ownOf(index) : source.totalOf(index);
  const what = source.measure.isDiff ? "most changed line " : "hottest line ";
  return [what, element("b", "", `${file}:${source.lines[index][0]}`), ` ${source.format(values)}`];
}
