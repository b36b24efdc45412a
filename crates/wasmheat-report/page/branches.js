import { summary } from "./profile.js";
/** @import { Measure } from "./measure.js" */

/** By frame. All are 0 between two uses. */
const childSizes = new Float64Array(summary.frames.length);

/** A box of the flame graph. Its children are only worked out once it is wide enough to show them. */
export class Branch {
  /**
   * @param {Measure} measure
   * @param {boolean} isInverted
   * @param {Branch | null} parent
   * @param {number} frame -1 for the box that holds everything.
   */
  constructor(measure, isInverted, parent, frame) {
    this.measure = measure;
    this.isInverted = isInverted;
    this.parent = parent;
    this.frame = frame;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** Its width. In a diff both sides add to it, so that what has gone still shows. */
    this.size = 0;
    this.totals = measure.sides.map(() => 0);
    this.own = measure.sides.map(() => 0);
    /** @type {number[][]} For each side, pairs of a node and the node whose value it carries. */
    this.members = measure.sides.map(() => []);
    /** @type {Branch[]} Its children of at least the size `smallest`. */
    this.known = [];
    this.smallest = Infinity;
    /** The size of all its children. */
    this.sizeBelow = 0;
  }

  /**
   * @param {Measure} measure
   * @param {boolean} isInverted
   * @returns {Branch}
   */
  static root(measure, isInverted) {
    const root = new Branch(measure, isInverted, null, -1);
    root.totals = measure.wholes;
    root.size = measure.sides.reduce((size, side) => size + side.sizes[0], 0);
    root.members = measure.sides.map(() => [0, 0]);
    return root;
  }

  /**
   * @param {number} smallest Children below this size may be left out, as most are too narrow to draw.
   * @returns {Branch[]} The widest first.
   */
  children(smallest) {
    if (smallest >= this.smallest) return this.known;
    /** @type {number[]} */
    const frames = [];
    this.sizeBelow = 0;
    this.visitBelow((frame, size) => {
      if (!childSizes[frame]) frames.push(frame);
      childSizes[frame] += size;
      this.sizeBelow += size;
    });
    const wanted = frames.filter((frame) => childSizes[frame] >= smallest && childSizes[frame] < this.smallest);
    for (const frame of frames) childSizes[frame] = 0;
    const added = new Map(wanted.map((frame) => [frame, new Branch(this.measure, this.isInverted, this, frame)]));
    if (added.size) {
      this.visitBelow((frame, size, side, node, source) => {
        const child = added.get(frame);
        if (!child) return;
        const { own, totals } = this.measure.sides[side];
        child.members[side].push(node, source);
        child.totals[side] += this.isInverted ? own[source] : totals[node];
        child.size += size;
        if (node === source) child.own[side] += own[node];
      });
    }
    this.smallest = smallest;
    return (this.known = [...this.known, ...added.values()].sort((a, b) => b.size - a.size || a.frame - b.frame));
  }

  /** @param {(frame: number, size: number, side: number, node: number, source: number) => void} visit */
  visitBelow(visit) {
    this.measure.sides.forEach(({ stacks: { frames, parents, ends }, leaves, own, sizes }, side) => {
      if (this.isInverted && !this.parent) {
        for (const leaf of leaves) if (own[leaf]) visit(frames[leaf], Math.abs(own[leaf]), side, leaf, leaf);
        return;
      }
      const members = this.members[side];
      for (let at = 0; at < members.length; at += 2) {
        const node = members[at];
        const source = members[at + 1];
        if (this.isInverted) {
          if (parents[node]) visit(frames[parents[node]], Math.abs(own[source]), side, parents[node], source);
          continue;
        }
        for (let child = node + 1; child < ends[node]; child = ends[child]) {
          if (sizes[child]) visit(frames[child], sizes[child], side, child, child);
        }
      }
    });
  }

  /** @returns {number[]} The frames that lead here. */
  path() {
    const frames = [];
    for (let branch = /** @type {Branch} */ (this); branch.parent; branch = branch.parent) {
      frames.push(branch.frame);
    }
    return frames.reverse();
  }

  /**
   * Follows frames for as long as they exist.
   * @param {number[]} path
   * @returns {Branch}
   */
  follow(path) {
    let branch = /** @type {Branch} */ (this);
    for (const frame of path) {
      const next = branch.children(0).find((child) => child.frame === frame);
      if (!next) break;
      branch = next;
    }
    return branch;
  }
}
