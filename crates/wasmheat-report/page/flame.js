import { Branch } from "./branches.js";
import { colorsOf } from "./colors.js";
import { byId, element, freshContext, showTooltip } from "./dom.js";
import { formatAmount } from "./format.js";
import { functions, ownerOf, summary } from "./profile.js";
/** @import { Measure } from "./measure.js" */

/** @typedef {{branch: Branch, left: number, width: number}} Box */

const LEVEL_HEIGHT = 22;
const TRUNK_SHARE = 0.9;
const MIN_BOX_WIDTH = 0.5;
const MIN_LABEL_WIDTH = 26;

/** The flame graph, with its root at the top. */
export class Flame {
  /**
   * @param {Measure} measure
   * @param {(owner: number) => void} choose
   * @param {(path: number[]) => void} zoomTo
   */
  constructor(measure, choose, zoomTo) {
    this.choose = choose;
    this.zoomTo = zoomTo;
    this.scroller = byId("flame");
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("canvas"));
    this.root = Branch.root(measure, false);
    this.zoomed = this.root;
    this.cursor = this.root;
    /** @type {Box[][]} The boxes of each level, from the left. */
    this.levels = [];
    /** @type {{left: number, width: number}[][]} For each level, the runs of boxes too narrow to draw. */
    this.crowds = [];
    /** @type {Uint8Array | null} */
    this.matches = null;
    this.chosen = -1;
    this.isShown = false;

    new ResizeObserver(() => this.layOut()).observe(this.scroller);
    this.scroller.addEventListener("scroll", () => this.draw());
    this.canvas.addEventListener("mousemove", (event) => this.hover(event));
    this.canvas.addEventListener("mouseleave", () => (byId("tooltip").hidden = true));
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    this.canvas.addEventListener("click", (event) => {
      const branch = this.branchAt(event);
      // After the first click of a double click, another box lies under the pointer.
      if (!branch || event.detail > 1) return;
      this.zoomTo(branch.path());
      this.moveTo(branch);
    });
    byId("unzoom").addEventListener("click", () => {
      this.zoomTo([]);
      this.canvas.focus();
    });
  }

  /**
   * @param {Measure} measure
   * @param {boolean} isInverted
   * @param {number[]} path
   */
  show(measure, isInverted, path) {
    if (measure !== this.root.measure || isInverted !== this.root.isInverted) this.root = Branch.root(measure, isInverted);
    const zoomed = this.root.follow(path);
    if (zoomed === this.zoomed && this.isShown) return;
    this.isShown = true;
    this.cursor = zoomed;
    byId("status").textContent = this.describe(zoomed).join("  ·  ");
    this.zoom(zoomed);
  }

  /** @param {Branch} branch */
  zoom(branch) {
    this.zoomed = branch;
    byId("unzoom").hidden = branch === this.root;
    byId("tooltip").hidden = true;
    this.layOut();
    // The start-up code above the first real fork is rarely what anyone looks for.
    const fork = this.levels.findIndex((level) => level.every((box) => box.width < TRUNK_SHARE * this.scroller.clientWidth));
    const top = branch === this.root ? Math.max(fork - 3, 0) : branch.depth - 2;
    this.scroller.scrollTop = top * LEVEL_HEIGHT;
    this.draw();
  }

  layOut() {
    const width = this.scroller.clientWidth;
    const scale = width / this.zoomed.size;
    this.levels = [];
    this.crowds = [];
    for (let branch = /** @type {Branch | null} */ (this.zoomed); branch; branch = branch.parent) {
      this.levels.push([{ branch, left: 0, width }]);
    }
    this.levels.reverse();
    for (let above = this.levels[this.zoomed.depth]; above.length; ) {
      /** @type {Box[]} */
      const level = [];
      const crowds = (this.crowds[this.levels.length] = /** @type {{left: number, width: number}[]} */ ([]));
      for (const box of above) {
        let left = box.left;
        for (const branch of box.branch.children(MIN_BOX_WIDTH / scale)) {
          const width = branch.size * scale;
          if (width < MIN_BOX_WIDTH) break;
          level.push({ branch, left, width });
          left += width;
        }
        const crowd = box.branch.sizeBelow * scale - (left - box.left);
        if (crowd >= MIN_BOX_WIDTH) crowds.push({ left, width: crowd });
      }
      if (level.length) this.levels.push(level);
      above = level;
    }
    byId("flame-extent").style.height = `${this.crowds.length * LEVEL_HEIGHT}px`;
    this.draw();
  }

  draw() {
    const { clientWidth, clientHeight, scrollTop } = this.scroller;
    const context = freshContext(this.canvas, clientWidth, clientHeight);
    context.textBaseline = "middle";
    const { fontFamily, color } = getComputedStyle(this.canvas);
    const first = Math.max(0, Math.floor(scrollTop / LEVEL_HEIGHT));
    for (let depth = first; depth <= first + 1 + clientHeight / LEVEL_HEIGHT; depth++) {
      const top = depth * LEVEL_HEIGHT - scrollTop;
      for (const box of this.levels[depth] ?? []) this.drawBox(context, box, top, fontFamily, color);
      // Left empty, these would pass for their caller's own cost.
      context.fillStyle = colorsOf("marker", 0).fill;
      for (const { left, width } of this.crowds[depth] ?? []) context.fillRect(left, top, width, LEVEL_HEIGHT / 3);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Box} box
   * @param {number} top
   * @param {string} font
   * @param {string} outline
   */
  drawBox(context, { branch, left, width }, top, font, outline) {
    const [owner, kind] = summary.frames[branch.frame] ?? [-1, "marker"];
    const isFaded = this.matches ? !this.matches[owner] : branch.depth < this.zoomed.depth;
    const colors = colorsOf(...this.heatOf(branch, owner, kind), isFaded);
    const inner = width > 3 ? width - 1 : width * 0.8;
    context.fillStyle = colors.fill;
    if (width <= 3) return context.fillRect(left, top, inner, LEVEL_HEIGHT - 1);
    context.beginPath();
    context.roundRect(left + 0.5, top + 0.5, inner - 1, LEVEL_HEIGHT - 2, 3);
    context.fill();
    const isMarked = branch === this.cursor ? owner >= 0 : owner === this.chosen && owner >= 0;
    context.strokeStyle = isMarked ? outline : colors.edge;
    context.lineWidth = isMarked && branch === this.cursor ? 2 : 1;
    context.stroke();
    if (width < MIN_LABEL_WIDTH) return;
    context.font = `${kind === "inlined" ? "italic " : ""}12px ${font}`;
    context.fillStyle = colors.text;
    context.fillText(fitted(context, namesOf(branch), width - 10), left + 5, top + LEVEL_HEIGHT / 2);
  }

  /**
   * @param {Branch} branch
   * @param {number} owner
   * @param {string} kind
   * @returns {[string, number]}
   */
  heatOf({ measure, totals: [now, base] }, owner, kind) {
    if (measure.isDiff) {
      const change = Math.abs(now - base) / Math.max(Math.abs(now), Math.abs(base), 1);
      return [now > base ? "grew" : "shrank", Math.min(1, change * 1.5) ** 0.7];
    }
    return [kind, owner < 0 ? 0 : Math.sqrt(Math.abs(measure.sides[0].functionOwn[owner]) / measure.largestOwn)];
  }

  /**
   * @param {Branch} branch
   * @returns {string[]} Its name, and its costs.
   */
  describe(branch) {
    /** @type {(label: string, values: number[]) => string} */
    const cost = (label, values) => `${label} ${formatAmount(values, branch.measure).join(" (")})`;
    const own = branch.own.some(Boolean) && !branch.isInverted ? [cost("self", branch.own)] : [];
    return [namesOf(branch).name, cost(branch.isInverted ? "cost" : "total", branch.totals), ...own];
  }

  /**
   * @param {MouseEvent} event
   * @returns {Branch | undefined}
   */
  branchAt({ offsetX, offsetY }) {
    const level = this.levels[Math.floor((offsetY + this.scroller.scrollTop) / LEVEL_HEIGHT)];
    return level?.find(({ left, width }) => left <= offsetX && offsetX < left + width)?.branch;
  }

  /** @param {MouseEvent} event */
  hover(event) {
    const branch = this.branchAt(event);
    if (!branch) return showTooltip(event);
    const [name, ...costs] = this.describe(branch);
    const [owner, kind] = summary.frames[branch.frame] ?? [-1, "guest"];
    const about = [kind === "guest" ? "" : kind, functions[owner]?.place].filter(Boolean).join(", ");
    showTooltip(event, element("b", "", name.slice(0, 1000)), element("div", "soft", about), ...costs.map((cost) => element("div", "", cost)));
  }

  /**
   * Scrolls to the widest match, unless one is in view.
   * @returns {boolean} Whether any is drawn.
   */
  revealMatch() {
    const boxes = this.levels.flat().filter(({ branch, width }) => width > 3 && this.matches?.[ownerOf[branch.frame]]);
    const { scrollTop, clientHeight } = this.scroller;
    const tops = boxes.map(({ branch }) => branch.depth * LEVEL_HEIGHT - scrollTop);
    if (boxes.length && !tops.some((top) => top >= 0 && top + LEVEL_HEIGHT <= clientHeight)) {
      this.reveal(boxes.reduce((widest, box) => (box.width > widest.width ? box : widest)).branch);
    }
    return boxes.length > 0;
  }

  /**
   * @param {number} owner
   * @returns {number[]} The frames that lead to the function's costliest call.
   */
  pathTo(owner) {
    const side = this.root.measure.sides.find((side) => side.functionTotals[owner]) ?? this.root.measure.sides[0];
    const { frames, parents, ends } = side.stacks;
    /** @type {(nodes: number[]) => number} */
    const largest = (nodes) => nodes.reduce((best, node) => (side.sizes[node] > side.sizes[best] ? node : best), nodes[0] ?? 0);
    const call = largest(side.outermost((other) => other === owner));
    const { isInverted } = this.root;
    const start = isInverted ? largest(side.leaves.filter((leaf) => leaf >= call && leaf < ends[call])) : call;
    const path = [];
    for (let node = start; node !== (isInverted ? parents[call] : 0); node = parents[node]) path.push(frames[node]);
    return isInverted ? path : path.reverse();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (this.cursor === this.root && event.key === "ArrowDown") {
      this.cursor = this.levels[Math.ceil(this.scroller.scrollTop / LEVEL_HEIGHT)]?.[0].branch ?? this.root;
    }
    const level = this.levels[this.cursor.depth] ?? [];
    const position = level.findIndex((box) => box.branch === this.cursor);
    const below = this.levels[this.cursor.depth + 1] ?? [];
    /** @type {Record<string, Branch | null | undefined>} */
    const targets = {
      ArrowUp: this.cursor.parent,
      ArrowDown: below.find((box) => box.branch.parent === this.cursor)?.branch,
      ArrowLeft: level[position - 1]?.branch,
      ArrowRight: level[position + 1]?.branch,
    };
    if (event.key === "Enter") this.zoomTo(this.cursor.path());
    else if (Object.hasOwn(targets, event.key)) this.moveTo(targets[event.key] ?? this.cursor);
    else return;
    event.preventDefault();
  }

  /** @param {Branch} branch */
  moveTo(branch) {
    this.cursor = branch;
    byId("status").textContent = this.describe(branch).join("  ·  ");
    if (branch.parent) this.choose(ownerOf[branch.frame]);
    this.reveal(branch);
  }

  /** @param {Branch} branch */
  reveal({ depth }) {
    const { scrollTop, clientHeight } = this.scroller;
    const lowest = (depth + 3) * LEVEL_HEIGHT - clientHeight;
    this.scroller.scrollTop = Math.max(Math.min(scrollTop, (depth - 1) * LEVEL_HEIGHT), lowest);
    this.draw();
  }
}

/**
 * @param {Branch} branch
 * @returns {{name: string, path: string}}
 */
function namesOf({ frame }) {
  return frame < 0 ? { name: "all", path: "all" } : functions[ownerOf[frame]];
}

/**
 * A path's last part says the most, so a name loses its first parts before it is cut.
 * @param {CanvasRenderingContext2D} context
 * @param {{name: string, path: string}} names
 * @param {number} room
 * @returns {string}
 */
function fitted(context, { name, path }, room) {
  let text = name.slice(0, 600);
  if (context.measureText(text).width <= room) return text;
  // Go's names start with the folders of their package.
  const parts = path.slice(-600).split(/(?<=::|\/)/);
  while (parts.length > 1 && context.measureText(parts.join("")).width > room) parts.shift();
  text = parts.join("");
  const width = context.measureText(text).width;
  if (width <= room) return text;
  let length = Math.floor((text.length * room) / width);
  while (length > 1 && context.measureText(`${text.slice(0, length)}…`).width > room) length--;
  return length > 1 ? `${text.slice(0, length)}…` : "";
}
