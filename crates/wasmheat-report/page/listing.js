import { byId, element } from "./dom.js";
import { formatShare, formatValue } from "./format.js";
import { Rows } from "./rows.js";
/** @import { Measure } from "./profile.js" */

/**
 * As `html/listings.rs` writes them. Costs are self and total for each sample type.
 * @typedef {[label: string | null, text: string, place: number, origin: number, costs: number[]]} Line
 * @typedef {{title: string, remarks: string[], rows: Line[]}} PaneData
 * @typedef {{place: number, origin: number}} Link
 */

const KEYWORDS =
  "as|break|case|catch|class|const|continue|def|default|do|elif|else|enum|fn|for|func|function|goto|if|impl|in|" +
  "let|loop|match|mut|pub|range|return|static|struct|switch|try|unsafe|var|while|with|yield";
const NUMBER = String.raw`\b(?:0x[\da-fA-F]+|\d[\d_.]*\w*)`;
/** The groups are comments, words and literals. */
const SOURCE_TOKENS = new RegExp(String.raw`(\/\/.*|\/\*.*?(?:\*\/|$)|# .*|;; .*)|\b(${KEYWORDS})\b|("(?:[^"\\]|\\.)*"|${NUMBER})`, "g");
const CODE_TOKENS = new RegExp(String.raw`(;;.*|\(;.*?;\))|(^\s*[a-z][\w.]*)|(${NUMBER})`, "g");

/**
 * @param {string} text
 * @param {RegExp} tokens
 * @returns {(string | Node)[]}
 */
function highlighted(text, tokens) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(tokens)) {
    parts.push(text.slice(end, match.index), element("span", match[1] ? "comment" : match[2] ? "word" : "number", match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

/** A function in one language. */
class Pane {
  /**
   * @param {string} id
   * @param {Listing} listing
   */
  constructor(id, listing) {
    this.listing = listing;
    this.isSource = id === "source";
    /** @type {Line[]} */
    this.lines = [];
    this.largest = 0;
    this.cursor = -1;
    this.title = element("span", "text");
    this.remarks = element("div", "remarks");
    const scroller = element("div", "rows");
    scroller.tabIndex = 0;
    const head = element("div", "row head", element("span", "share", "Self"), element("span", "share", "Total"));
    head.append(element("span", "label"), this.title);
    this.box = byId(id);
    this.box.append(head, this.remarks, scroller);
    this.rows = new Rows(scroller, 19, (index) => this.row(this.lines[index]));
    scroller.addEventListener("click", (event) => this.pick(this.rows.indexAt(event)));
    scroller.addEventListener("keydown", (event) => this.pick(this.rows.indexAfter(event, this.cursor)));
  }

  /** @param {PaneData} data */
  show({ title, remarks, rows }) {
    this.lines = rows;
    this.largest = rows.reduce((most, line) => Math.max(most, this.heatOf(line)), 0);
    this.title.textContent = this.rows.scroller.ariaLabel = title;
    this.remarks.replaceChildren(...remarks.map((remark) => element("p", "", remark)));
    this.box.classList.toggle("empty", !rows.length);
    this.box.style.setProperty("--digits", String(rows.reduce((most, [label]) => Math.max(most, label?.length ?? 0), 2)));
    this.rows.scroller.scrollTo(0, 0);
    this.rows.resize(rows.length);
  }

  /**
   * @param {Line} line
   * @returns {number[]} Its self and total.
   */
  costsOf(line) {
    const at = 2 * this.listing.measure.type;
    return [line[4][at] ?? 0, line[4][at + 1] ?? 0];
  }

  /**
   * @param {Line} line
   * @returns {number}
   */
  heatOf(line) {
    return Math.abs(this.costsOf(line)[1]);
  }

  /**
   * @param {Line} line
   * @returns {boolean}
   */
  isLinked([, , place, origin]) {
    const { link } = this.listing;
    return link.origin && !this.isSource ? origin === link.origin : link.place !== 0 && place === link.place;
  }

  /**
   * @param {(line: Line) => boolean} isWanted
   * @returns {number} The hottest such row, or -1.
   */
  hottest(isWanted) {
    let best = -1;
    this.lines.forEach((line, index) => {
      if (isWanted(line) && (best < 0 || this.heatOf(line) > this.heatOf(this.lines[best]))) best = index;
    });
    return best;
  }

  /** Scrolls to what is linked or, if wasm has left no code of its own, to that of its line. */
  follow() {
    const { place } = this.listing.link;
    const candidates = [this.hottest((line) => this.isLinked(line)), this.hottest((line) => place !== 0 && line[2] === place)];
    this.cursor = candidates.find((index) => index >= 0) ?? -1;
    if (this.cursor < 0) this.rows.draw();
    else this.rows.reveal(this.cursor, true);
  }

  /** @param {number} index */
  pick(index) {
    if (index < 0 || !getSelection()?.isCollapsed) return;
    this.cursor = index;
    this.listing.link = { place: this.lines[index][2], origin: this.lines[index][3] };
    this.rows.reveal(index, false);
    for (const pane of this.listing.panes) if (pane !== this) pane.follow();
  }

  /**
   * @param {Line} line
   * @returns {HTMLElement}
   */
  row(line) {
    const [label, text] = line;
    if (label === null) return element("div", "row heading", element("span", "text", text));
    const { wholes, unit } = this.listing.measure;
    const shares = this.costsOf(line).map((cost) => {
      const cell = element("span", "share", cost ? formatShare(cost, wholes[0]) : "");
      if (cost) cell.title = formatValue(cost, unit);
      return cell;
    });
    const isGap = label === "⋮";
    const content = isGap ? [text] : highlighted(text, this.isSource ? SOURCE_TOKENS : CODE_TOKENS);
    const row = element("div", "row", ...shares, element("span", "label", label), element("span", "text", ...content));
    row.classList.toggle("gap", isGap);
    row.classList.toggle("linked", this.isLinked(line));
    if (this.heatOf(line)) row.style.setProperty("--share", `${5 + 45 * (this.heatOf(line) / this.largest) ** 0.8}%`);
    return row;
  }
}

/** Source, wasm and machine code, side by side. Choosing a row marks what belongs to it. */
export class Listing {
  /** @param {Measure} measure */
  constructor(measure) {
    this.measure = measure;
    /** @type {Link} */
    this.link = { place: 0, origin: 0 };
    /** @type {number[][]} The functions of each listing. */
    this.listed = JSON.parse(byId("listed").textContent);
    /** @type {Pane[]} */
    this.panes = ["source", "wasm", "machine"].map((id) => new Pane(id, this));
  }

  /** @param {number} owner */
  show(owner) {
    const position = this.listed.findIndex((owners) => owners.includes(owner));
    const remark = this.measure.total(owner)[0] || !this.measure.isDiff
      ? "left out to keep this page small; see wasmheat annotate"
      : "listings are of the new profile, in which this function has no cost";
    /** @type {PaneData[]} */
    const panes = position < 0
      ? ["source", "wasm", "machine code"].map((title) => ({ title, remarks: [remark], rows: [] }))
      : JSON.parse(byId(`listing-${position}`).textContent);
    this.link = { place: 0, origin: 0 };
    this.panes.forEach((pane, at) => pane.show(panes[at]));
    for (const pane of this.panes) {
      pane.cursor = pane.hottest((line) => pane.heatOf(line) > 0);
      if (pane.cursor >= 0) pane.rows.reveal(pane.cursor, true);
    }
    const finest = this.panes.findLast((pane) => pane.cursor >= 0);
    const [, , place, origin] = finest?.lines[finest.cursor] ?? [null, "", 0, 0];
    this.link = { place, origin };
    for (const pane of this.panes) pane.follow();
  }
}
