import { colorsOf } from "./colors.js";
import { byId, element, freshContext, showTooltip } from "./dom.js";
import { formatValue } from "./format.js";
import { isLevel } from "./measure.js";
import { functions, summary } from "./profile.js";
/** @import { Measure } from "./measure.js" */

/** @typedef {[number, number]} Range The first slice, and the one after the last. */

const STRIP_HEIGHT = 40;
/** A shorter drag is a click. */
const MIN_DRAG = 3;
/** When each slice starts, and then when the last ends. */
const sliceTimes = [0, ...summary.slices.map(([end]) => end)];

/**
 * @param {Range} range
 * @returns {string}
 */
function formatRange(range) {
  return range.map((slice) => formatValue(Math.round(sliceTimes[slice]), "nanoseconds")).join(" to ");
}

/** The cost over the time of the recording, and for the heap its bytes in use against linear memory. */
export class Strip {
  /**
   * @param {Measure} measure
   * @param {(range: Range | null, isStep: boolean) => void} select
   */
  constructor(measure, select) {
    this.measure = measure;
    this.select = select;
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("strip"));
    /** @type {Range | null} */
    this.range = null;
    /** @type {number[][]} For each slice its cost, and the chosen function's part of that. */
    this.series = [];
    this.hasLevels = false;
    this.chosen = -1;
    byId("time").hidden = summary.slices.length < 2;
    if (byId("time").hidden) return;

    let anchor = 0;
    /** @type {(event: PointerEvent) => Range} */
    const dragged = ({ offsetX }) => [this.sliceAt(Math.min(anchor, offsetX)), this.sliceAt(Math.max(anchor, offsetX)) + 1];
    this.canvas.addEventListener("pointerdown", (event) => {
      anchor = event.offsetX;
      if (event.button === 0) this.canvas.setPointerCapture(event.pointerId);
    });
    this.canvas.addEventListener("pointermove", (event) => {
      if (this.canvas.hasPointerCapture(event.pointerId)) this.draw(dragged(event));
      showTooltip(event, ...this.describe(this.sliceAt(event.offsetX)));
    });
    this.canvas.addEventListener("pointerup", (event) => {
      if (event.button !== 0) return;
      select(this.range && Math.abs(event.offsetX - anchor) < MIN_DRAG ? null : dragged(event), true);
      this.draw();
    });
    this.canvas.addEventListener("pointerleave", (event) => showTooltip(event));
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    byId("whole-time").addEventListener("click", () => {
      select(null, true);
      this.canvas.focus();
    });
    new ResizeObserver(() => this.draw()).observe(byId("time"));
  }

  /**
   * @param {Measure} measure
   * @param {Range | null} range
   * @param {number} owner
   */
  show(measure, range, owner) {
    if (byId("time").hidden) return;
    [this.measure, this.range, this.chosen] = [measure, range, owner];
    const [side] = measure.sides;
    const { recording, frames, ends } = side.stacks;
    const isBeneath = new Uint8Array(frames.length);
    // The part outside the range is drawn too, where the nodes may have no value now.
    for (const node of side.outermost((other) => other === owner, true)) isBeneath.fill(1, node, ends[node]);
    const nodes = side.nodeOfSample;
    const counts = [(/** @type {number} */ sample) => nodes[sample] > 0, (/** @type {number} */ sample) => isBeneath[nodes[sample]] > 0];
    this.series = isLevel(measure.type) ? [] : counts.map((counts) => recording.series(measure.type, counts));
    this.hasLevels = summary.types[measure.type].title !== null && summary.slices.some(([, live, memory]) => live || memory);
    byId("whole-time").hidden = !range;
    byId("span").textContent = range ? formatRange(range) : `${formatRange([0, summary.slices.length])}: drag to see a part`;
    this.draw();
  }

  /** @returns {[name: string, color: string][]} The cost, the chosen function's, live bytes and memory. */
  keys() {
    const { name, title } = summary.types[this.measure.type];
    return [
      [`${title?.toLowerCase() ?? name} in time`, colorsOf("guest", 0.1).fill],
      [`in ${functions[this.chosen]?.brief}`, colorsOf("guest", 0.8).fill],
      ["in use", colorsOf("host", 1).fill],
      ["linear memory", getComputedStyle(this.canvas).color],
    ];
  }

  /** @param {Range | null} range */
  draw(range = this.range) {
    if (byId("time").hidden) return;
    const width = this.canvas.parentElement?.clientWidth ?? 0;
    const context = freshContext(this.canvas, width, STRIP_HEIGHT);
    const lefts = sliceTimes.map((time) => (width * time) / (sliceTimes.at(-1) || 1));
    const keys = this.keys();
    /** @type {(values: number[], most: number) => Path2D} */
    const outline = (values, most) => {
      const path = new Path2D(`M0 ${STRIP_HEIGHT + 2}`);
      values.forEach((value, slice) => {
        const top = STRIP_HEIGHT - (STRIP_HEIGHT - 2) * Math.min(1, value / most || 0);
        path.lineTo(lefts[slice], top);
        path.lineTo(lefts[slice + 1], top);
      });
      path.lineTo(width + 2, STRIP_HEIGHT + 2);
      return path;
    };
    // One sample in a very short slice would dwarf all others.
    const least = (sliceTimes.at(-1) ?? 0) / summary.slices.length / 2;
    const rates = this.series.map((series) => series.map((value, slice) => Math.abs(value) / Math.max(least, sliceTimes[slice + 1] - sliceTimes[slice])));
    rates.forEach((values, at) => {
      context.fillStyle = keys[at][1];
      context.fill(outline(values, Math.max(...rates[0])));
    });
    const levels = this.hasLevels ? [1, 2].map((at) => summary.slices.map((slice) => slice[at] ?? 0)) : [];
    const most = Math.max(0, ...levels.flat());
    levels.forEach((values, at) => {
      context.fillStyle = context.strokeStyle = keys[2 + at][1];
      context.lineWidth = 1.5;
      if (at === 0 && !rates.length) context.fill(outline(values, most));
      else context.stroke(outline(values, most));
    });

    const [highest, isKeyed] = [levels.map((values) => Math.max(...values)), [rates[0], rates[1] && this.chosen >= 0]];
    const named = keys.map(([name, color], at) => {
      const swatch = element("i", "swatch");
      swatch.style.background = color;
      const text = at < 2 ? name : `${name}, up to ${formatValue(highest[at - 2] ?? 0, "bytes")}`;
      return (at < 2 ? isKeyed[at] : highest[at - 2]) ? element("span", "", swatch, text) : "";
    });
    byId("strip-keys").replaceChildren(...named);
    if (!range) return;
    const [left, right] = range.map((slice) => lefts[slice]);
    context.globalCompositeOperation = "destination-out";
    context.fillStyle = "#000a";
    context.fillRect(0, 0, left, STRIP_HEIGHT);
    context.fillRect(right, 0, width, STRIP_HEIGHT);
    context.globalCompositeOperation = "source-over";
    context.strokeStyle = keys[3][1];
    context.lineWidth = 1;
    context.strokeRect(left + 0.5, 0.5, Math.max(1, right - left - 1), STRIP_HEIGHT - 1);
  }

  /**
   * @param {number} x
   * @returns {number}
   */
  sliceAt(x) {
    const time = (x / this.canvas.clientWidth) * (sliceTimes.at(-1) ?? 0);
    const slice = summary.slices.findIndex(([end]) => end > time);
    return slice < 0 ? summary.slices.length - 1 : slice;
  }

  /**
   * @param {number} slice
   * @returns {Node[]}
   */
  describe(slice) {
    const [, live, memory] = summary.slices[slice];
    const names = [summary.types[this.measure.type].name, ...this.keys().slice(1).map(([name]) => name)];
    const costs = [0, 1].map((at) => (this.series[at]?.[slice] ? formatValue(this.series[at][slice], this.measure.unit) : ""));
    const levels = [live, memory].map((bytes) => (bytes && this.hasLevels ? `up to ${formatValue(bytes, "bytes")}` : ""));
    const lines = [...costs, ...levels].flatMap((text, at) => (text ? [element("div", "", `${names[at]}: ${text}`)] : []));
    return [element("b", "", formatRange([slice, slice + 1])), ...lines];
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const count = summary.slices.length;
    const step = event.key === "ArrowRight" ? 1 : event.key === "ArrowLeft" ? -1 : 0;
    if (event.key === "Escape" && this.range) this.select(null, true);
    else if (!step) return;
    else if (!this.range) this.select(step > 0 ? [0, 1] : [count - 1, count], true);
    else {
      const [first, end] = [this.range[0] + (event.shiftKey ? 0 : step), this.range[1] + step];
      if (first >= 0 && first < end && end <= count) this.select([first, end], false);
    }
    event.preventDefault();
    event.stopPropagation();
  }
}
