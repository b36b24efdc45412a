import { byId } from "./dom.js";

/**
 * @typedef {object} Summary
 * @property {string} title
 * @property {number} nanoseconds
 * @property {string[]} notes
 * @property {{name: string, unit: string}[]} types
 * @property {number} defaultType
 * @property {[name: string, place: string][]} functions
 * @property {[owner: number, kind: string][]} frames
 */

/** @type {Summary} */
export const summary = JSON.parse(byId("summary").textContent);

/** The function of each frame. */
export const ownerOf = Int32Array.from(summary.frames, ([owner]) => owner);

/** The kind of each function. One that is called anywhere does not count as inlined. */
export const kindOf = summary.functions.map(() => "inlined");
for (const [owner, kind] of summary.frames) {
  if (kind !== "inlined") kindOf[owner] = kind;
}

/** A call tree, depth first. Node 0 is above the roots, and a node's subtree lasts until its end. */
export class Stacks {
  /** @param {string} encoded As `html/stacks.rs` writes it. */
  constructor(encoded) {
    const bytes = atob(encoded);
    let position = 0;
    /** @type {(isSigned: boolean) => number} */
    const number = (isSigned) => {
      let byte = bytes.charCodeAt(position++);
      const sign = isSigned && byte & 1 ? -1 : 1;
      let value = isSigned ? (byte & 127) >> 1 : byte & 127;
      for (let scale = isSigned ? 64 : 128; byte & 128; scale *= 128) {
        byte = bytes.charCodeAt(position++);
        value += (byte & 127) * scale;
      }
      return sign * value;
    };
    const count = number(false) + 1;
    const frames = (this.frames = new Int32Array(count));
    const parents = (this.parents = new Int32Array(count));
    const ends = (this.ends = new Int32Array(count).fill(count));
    /** @type {number[]} The nodes that have values. */
    this.leaves = [];
    /** @type {number[]} For each of them, one for each sample type. */
    this.values = [];
    for (let node = 1; node < count; node++) {
      let parent = node - 1;
      for (let levels = number(false); levels > 0; levels--) {
        ends[parent] = node;
        parent = parents[parent];
      }
      const frame = number(false);
      parents[node] = parent;
      frames[node] = frame >> 1;
      if (frame & 1) {
        this.leaves.push(node);
        for (let type = 0; type < summary.types.length; type++) this.values.push(number(true));
      }
    }
  }
}

/** One sample type of one call tree. */
export class Side {
  /**
   * @param {Stacks} stacks
   * @param {number} type
   */
  constructor(stacks, type) {
    const { frames, parents, ends, leaves, values } = stacks;
    this.stacks = stacks;
    const own = (this.own = new Float64Array(frames.length));
    leaves.forEach((node, leaf) => (own[node] = values[leaf * summary.types.length + type]));
    const totals = (this.totals = own.slice());
    const hasNegatives = leaves.some((node) => own[node] < 0);
    /** Like the totals, but negative values do not cancel others. */
    const sizes = (this.sizes = hasNegatives ? own.map(Math.abs) : totals);
    for (let node = frames.length - 1; node > 0; node--) {
      totals[parents[node]] += totals[node];
      if (hasNegatives) sizes[parents[node]] += sizes[node];
    }

    this.functionOwn = new Float64Array(summary.functions.length);
    this.functionTotals = new Float64Array(summary.functions.length);
    // Recursion counts once: a function's next node counts only after the last one's subtree.
    const countedUntil = new Int32Array(summary.functions.length);
    for (let node = 1; node < frames.length; node++) {
      const owner = ownerOf[frames[node]];
      this.functionOwn[owner] += own[node];
      if (node < countedUntil[owner]) continue;
      this.functionTotals[owner] += totals[node];
      countedUntil[owner] = ends[node];
    }
  }

  /**
   * The value of the samples that pass through any of some functions.
   * @param {Uint8Array} isWanted
   * @returns {number}
   */
  beneath(isWanted) {
    const { frames, ends } = this.stacks;
    let sum = 0;
    for (let node = 1; node < frames.length; ) {
      const isMatch = isWanted[ownerOf[frames[node]]];
      if (isMatch) sum += this.totals[node];
      node = isMatch ? ends[node] : node + 1;
    }
    return sum;
  }

  /**
   * The value of the samples in which a function calls, or is called by, each other one.
   * @param {number} owner
   * @param {boolean} wantsCallers
   * @returns {Float64Array}
   */
  calls(owner, wantsCallers) {
    const { frames, parents, ends } = this.stacks;
    const sums = new Float64Array(summary.functions.length);
    const countedUntil = new Int32Array(sums.length);
    for (let node = 1; node < frames.length; node++) {
      if (!parents[node]) continue;
      const near = wantsCallers ? node : parents[node];
      if (ownerOf[frames[near]] !== owner) continue;
      const other = ownerOf[frames[wantsCallers ? parents[node] : node]];
      if (node < countedUntil[other]) continue;
      sums[other] += this.totals[node];
      countedUntil[other] = ends[node];
    }
    return sums;
  }
}

/** What the page shows: one sample type of the profile and, in a diff, of its base. */
export class Measure {
  /**
   * @param {Stacks[]} trees
   * @param {number} type
   */
  constructor(trees, type) {
    this.type = type;
    this.unit = summary.types[type].unit;
    this.sides = trees.map((tree) => new Side(tree, type));
    this.wholes = this.sides.map((side) => side.totals[0]);
    this.isDiff = trees.length > 1;
    this.largestOwn = this.sides[0].functionOwn.reduce((most, own) => Math.max(most, Math.abs(own)), 0);
  }

  /**
   * @param {number} owner
   * @returns {number[]}
   */
  own(owner) {
    return this.sides.map((side) => side.functionOwn[owner]);
  }

  /**
   * @param {number} owner
   * @returns {number[]}
   */
  total(owner) {
    return this.sides.map((side) => side.functionTotals[owner]);
  }
}

/**
 * A value, or in a diff its change.
 * @param {number[]} values
 * @returns {number}
 */
export function net(values) {
  return values[0] - (values[1] ?? 0);
}
