import { RowCosts } from "./costs.js";
import { byId, element } from "./dom.js";
import { formatAmount, formatChange, formatShare, formatValue } from "./format.js";
import { highlighted } from "./highlight.js";
import { net } from "./profile.js";
import { Rows } from "./rows.js";
/** @import { Measure } from "./measure.js" */

/**
 * As `html/listings.rs` writes them.
 * @typedef {[label: string | null, text: string, place: number, origin: number, parts: number[], baseParts: number[]]} Line
 * @typedef {{title: string, remarks: string[], rows: Line[]}} PaneData
 * @typedef {{place: number, origin: number}} Link
 */

/** Only lines can be matched between two builds. */
const ONLY_NEW = "costs are those of the new profile";

/** A function in one language. */
export class Pane {
  /**
   * @param {string} id
   * @param {Measure} measure
   * @param {(link: Link) => void} picked
   */
  constructor(id, measure, picked) {
    this.isSource = id === "source";
    this.measure = measure;
    this.picked = picked;
    /** @type {Link} */
    this.link = { place: 0, origin: 0 };
    /** @type {Line[]} */
    this.lines = [];
    /** @type {RowCosts[]} Of the profile and, for a diff's source, of its base. */
    this.costs = [];
    this.largest = 0;
    this.cursor = -1;
    this.title = element("span", "text");
    this.remarks = element("div", "remarks");
    this.unseen = element("button", "unseen");
    this.unseen.addEventListener("click", () => this.next());
    const scroller = element("div", "rows");
    scroller.tabIndex = 0;
    this.firstHeading = element("span", "share");
    const head = element("div", "row head", this.firstHeading, element("span", "share", "Total"));
    head.append(element("span", "label"), this.title);
    this.box = byId(id);
    this.box.append(head, this.remarks, scroller, this.unseen);
    this.rows = new Rows(scroller, 19, (index) => this.row(index));
    // A drag that selects text ends in a click too.
    scroller.addEventListener("click", (event) => getSelection()?.isCollapsed && this.pick(this.rows.indexAt(event)));
    scroller.addEventListener("keydown", (event) => this.pick(this.rows.indexAfter(event, this.cursor)));
    scroller.addEventListener("scroll", () => this.countUnseen());
    new ResizeObserver(() => this.countUnseen()).observe(scroller);
  }

  /**
   * @param {Measure} measure
   * @param {number} owner
   * @param {PaneData} data
   */
  show(measure, owner, { title, remarks, rows }) {
    this.measure = measure;
    this.lines = rows;
    const sides = this.isSource ? measure.sides : measure.sides.slice(0, 1);
    this.costs = sides.map((side, at) => new RowCosts(side, owner, rows.map((line) => (at ? line[5] : line[4]))));
    this.largest = rows.reduce((most, _, index) => Math.max(most, Math.abs(net(this.totalOf(index)))), 0);
    this.title.textContent = this.rows.scroller.ariaLabel = title;
    const caveat = rows.length && sides.length < measure.sides.length ? [ONLY_NEW] : [];
    this.remarks.replaceChildren(...[...caveat, ...remarks].map((remark) => element("p", "", remark)));
    this.box.classList.toggle("empty", !rows.length);
    this.firstHeading.textContent = measure.showsRuns ? "Runs" : "Self";
    this.box.classList.toggle("runs", measure.showsRuns);
    this.box.classList.toggle("changes", sides.length > 1);
    this.box.style.setProperty("--digits", String(rows.reduce((most, [label]) => Math.max(most, label?.length ?? 0), 2)));
    this.cursor = -1;
    this.rows.scroller.scrollTo(0, 0);
    this.rows.resize(rows.length);
  }

  /**
   * @param {number} index
   * @returns {number[]}
   */
  ownOf(index) {
    return this.costs.map(({ own }) => own[index]);
  }

  /**
   * @param {number} index
   * @returns {number[]}
   */
  totalOf(index) {
    return this.costs.map(({ totals }) => totals[index]);
  }

  /**
   * @param {number[]} values
   * @returns {string} A share of the profile; with a base, the change; for coverage, the count.
   */
  format(values) {
    const { unit, wholes, showsRuns } = this.measure;
    if (showsRuns) return formatValue(values[0], unit, true);
    return values.length > 1 ? formatChange(values, unit, true) : formatShare(values[0], wholes[0]);
  }

  /**
   * @param {Line} line
   * @returns {boolean}
   */
  isLinked([, , place, origin]) {
    return this.link.origin && !this.isSource ? origin === this.link.origin : this.link.place !== 0 && place === this.link.place;
  }

  /**
   * @param {(line: Line, index: number) => unknown} isWanted
   * @returns {number[]} Such rows, by their self and then their total.
   */
  ranked(isWanted) {
    const rows = [...this.lines.keys()].filter((index) => isWanted(this.lines[index], index));
    /** @type {(values: number[]) => number} */
    const size = (values) => Math.abs(net(values));
    return rows.sort((a, b) => size(this.ownOf(b)) - size(this.ownOf(a)) || size(this.totalOf(b)) - size(this.totalOf(a)));
  }

  /** @returns {number[]} The rows that have a cost, hottest first. */
  hottest() {
    return this.ranked((_, index) => net(this.totalOf(index)) || net(this.ownOf(index)));
  }

  /**
   * Scrolls to what is linked or, if wasm has left no code of its own, to that of its line.
   * @param {Link} link
   */
  follow(link) {
    this.link = link;
    const ofLine = () => this.ranked(([, , place]) => place !== 0 && place === link.place);
    this.cursor = this.ranked((line) => this.isLinked(line))[0] ?? ofLine()[0] ?? -1;
    if (this.cursor >= 0) this.rows.reveal(this.cursor, true);
    else this.rows.draw();
    this.countUnseen();
  }

  /**
   * @param {number} index
   * @param {boolean} [isCentred]
   */
  pick(index, isCentred = false) {
    if (index < 0) return;
    this.cursor = index;
    this.link = { place: this.lines[index][2], origin: this.lines[index][3] };
    this.rows.reveal(index, isCentred);
    this.countUnseen();
    this.picked(this.link);
  }

  /**
   * Source counts all its rows, and instructions count those of the chosen line.
   * @param {number} index
   * @returns {boolean}
   */
  isUnseen(index) {
    const counts = this.isSource || this.lines[index][2] === this.link.place;
    return counts && !this.rows.shows(index) && net(this.totalOf(index)) !== 0;
  }

  countUnseen() {
    const isUnseen = this.lines.map((_, index) => this.isUnseen(index));
    const sums = this.costs.map((costs) => costs.sum(1, (row) => (isUnseen[row] ? 0 : -1))[0]);
    const what = this.isSource || !this.link.place ? "out of view" : "out of view, from this line";
    this.unseen.disabled = !isUnseen.includes(true);
    this.unseen.replaceChildren(...(this.unseen.disabled ? [] : [`${this.format(sums)} ${what} `, element("kbd", "", this.isSource ? "h" : "n")]));
  }

  /** Source goes to its next hottest row, and instructions scroll on to the chosen line's next cost. */
  next() {
    if (this.isSource) {
      const rows = this.hottest();
      return this.pick(rows[(rows.indexOf(this.cursor) + 1) % rows.length] ?? -1, true);
    }
    const rows = [...this.lines.keys()].filter((index) => this.isUnseen(index));
    const below = rows.find((index) => index * this.rows.height > this.rows.scroller.scrollTop);
    if (!rows.length) return;
    this.cursor = below ?? rows[0];
    this.rows.reveal(this.cursor, true);
    this.countUnseen();
  }

  /**
   * @param {number} index
   * @returns {HTMLElement}
   */
  row(index) {
    const [label, text] = this.lines[index];
    const row = element("div", "row");
    row.classList.toggle("cursor", index === this.cursor);
    if (label === null) {
      row.classList.add("heading");
      row.append(element("span", "text", text));
      return row;
    }
    // Only a line that has code has parts.
    const neverRan = this.measure.showsRuns && this.lines[index][4].length > 0 && !net(this.totalOf(index));
    row.classList.toggle("never", neverRan);
    const shares = [this.ownOf(index), this.totalOf(index)].map((values) => {
      const cell = element("span", "share", net(values) || neverRan ? this.format(values) : "");
      if (values.some(Boolean)) cell.title = formatAmount(values, this.measure)[0];
      return cell;
    });
    const isGap = label === "⋮";
    row.append(...shares, element("span", "label", label), element("span", "text", ...(isGap ? [text] : highlighted(text, this.isSource))));
    row.classList.toggle("gap", isGap);
    row.classList.toggle("linked", this.isLinked(this.lines[index]));
    const heat = net(this.totalOf(index));
    row.classList.toggle("cool", heat < 0);
    if (heat && !this.measure.showsRuns) row.style.setProperty("--share", `${4 + 26 * (Math.abs(heat) / this.largest) ** 0.8}%`);
    return row;
  }
}
