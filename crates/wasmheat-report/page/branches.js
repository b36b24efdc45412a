/** @import { Measure } from "./profile.js" */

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
    /** @type {Branch[] | null} */
    this.known = null;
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

  /** @returns {Branch[]} The widest first. */
  children() {
    if (this.known) return this.known;
    /** @type {Map<number, Branch>} */
    const children = new Map();
    this.measure.sides.forEach(({ stacks, own, totals, sizes }, side) => {
      /** @type {(node: number, source: number, value: number, size: number) => void} */
      const add = (node, source, value, size) => {
        if (!size) return;
        const frame = stacks.frames[node];
        const child = children.get(frame) ?? new Branch(this.measure, this.isInverted, this, frame);
        children.set(frame, child);
        child.members[side].push(node, source);
        child.totals[side] += value;
        child.size += size;
        if (node === source) child.own[side] += own[node];
      };
      if (this.isInverted && !this.parent) {
        for (const leaf of stacks.leaves) add(leaf, leaf, own[leaf], Math.abs(own[leaf]));
        return;
      }
      const members = this.members[side];
      for (let at = 0; at < members.length; at += 2) {
        const node = members[at];
        const source = members[at + 1];
        if (this.isInverted) {
          if (stacks.parents[node]) add(stacks.parents[node], source, own[source], Math.abs(own[source]));
          continue;
        }
        for (let child = node + 1; child < stacks.ends[node]; child = stacks.ends[child]) {
          add(child, child, totals[child], sizes[child]);
        }
      }
    });
    this.members = [];
    return (this.known = [...children.values()].sort((a, b) => b.size - a.size || a.frame - b.frame));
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
      const next = branch.children().find((child) => child.frame === frame);
      if (!next) break;
      branch = next;
    }
    return branch;
  }
}
