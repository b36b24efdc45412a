import { formatValue } from "./format.js";
import { NOT_MINE, functions, ownerOf, summary } from "./profile.js";
import { FrameTree } from "./recording.js";
/** @import { View } from "./address.js" */
/** @import { Recording } from "./recording.js" */

/**
 * Whether a sample type says how much there is, and not how much has happened.
 * @param {number} type
 * @returns {boolean}
 */
export function isLevel(type) {
  return summary.heap !== null && /^(inuse|peak)_/.test(summary.types[type].name);
}

/**
 * The slices of a level hold its changes, so they are summed from the start.
 * @param {Recording} recording
 * @param {View} view
 * @returns {{column: Float64Array, meaning: string | null}}
 */
function valuesIn(recording, { type, range }) {
  if (!range || !isLevel(type)) return { column: recording.column(type, range), meaning: null };
  const [first, end] = range;
  if (summary.types[type].name !== "peak_space") {
    return { column: recording.column(type, [0, end]), meaning: "what was in use at the end of this range" };
  }
  const inUse = summary.types.findIndex(({ name }) => name === "inuse_space");
  if (inUse < 0 || recording.series(type).slice(first, end).some(Boolean)) {
    return { column: recording.column(type, [0, end]), meaning: "what was in use when the most was, in this range" };
  }
  // Only a peak that beats all before it is recorded by stack.
  let level = 0;
  const readings = recording.series(inUse).map((change) => (level += change)).slice(first, end);
  const highest = first + readings.indexOf(Math.max(...readings));
  const most = Math.max(...summary.slices.slice(first, end).map(([, live]) => live ?? 0));
  const missed = `. Between readings it reached ${formatValue(most, "bytes")}: see All allocated for what came and went`;
  return {
    column: recording.column(inUse, [0, highest + 1]),
    meaning: `what was in use at the highest reading in this range${most > 1.05 * Math.max(...readings) ? missed : ""}`,
  };
}

/** One sample type of one profile, under the filters. */
export class Side {
  /**
   * @param {FrameTree} tree
   * @param {View} view
   */
  constructor(tree, view) {
    const { frames, parents, ends, nodeOf, recording } = (this.stacks = tree);
    const { column, meaning } = valuesIn(recording, view);
    /** What the values are, where a range of time has changed that. */
    this.meaning = meaning;
    this.unfiltered = recording.column(view.type, null).reduce((sum, value) => sum + value, 0);

    const hasLabels = summary.labelSets.map((set) => view.labels.every((label) => set.includes(label)));
    // A hidden function's cost goes to its caller, but its calls are not the caller's.
    const isCalls = summary.types[view.type].name === "calls";
    /** The node of each sample, or 0 if it is dropped. */
    this.nodeOfSample = new Int32Array(column.length);
    this.column = column;
    const own = (this.own = recording.spare.own.subarray(0, frames.length).fill(0));
    const totals = (this.totals = recording.spare.totals.subarray(0, frames.length).fill(0));
    /** @type {number[]} The nodes that have values. */
    this.leaves = [];
    for (let sample = 0; sample < column.length; sample++) {
      const stack = recording.stackOf[sample];
      if (!hasLabels[recording.labelsOf[sample]] || (isCalls && nodeOf[stack] === nodeOf[recording.parents[stack]])) continue;
      const node = (this.nodeOfSample[sample] = nodeOf[stack] || tree.rest);
      if (!node || !column[sample]) continue;
      if (!totals[node]++) this.leaves.push(node);
      own[node] += column[sample];
    }
    for (const node of this.leaves) totals[node] = own[node];
    sumUp(totals, parents);

    /** Like the totals, but negative values do not cancel others. */
    this.sizes = this.leaves.some((node) => own[node] < 0) ? sumUp(own.map(Math.abs), parents) : totals;
    this.functionOwn = new Float64Array(functions.length);
    for (const node of this.leaves) this.functionOwn[ownerOf[frames[node]]] += own[node];
    this.functionTotals = sumByFunction(totals, frames, ends);
  }

  /**
   * @param {unknown[]} isWanted By location.
   * @returns {Map<number, number>} The value of the samples that end at each stack of such a location.
   */
  stackValues(isWanted) {
    const { stackOf, locationOf } = this.stacks.recording;
    const values = new Map();
    stackOf.forEach((stack, sample) => {
      if (isWanted[locationOf[stack]] && this.nodeOfSample[sample]) values.set(stack, (values.get(stack) ?? 0) + this.column[sample]);
    });
    return values;
  }

  /**
   * The outermost nodes of some functions.
   * @param {(owner: number) => unknown} isWanted
   * @param {boolean} [wantsEmpty] Whether those with no value count.
   * @returns {number[]}
   */
  outermost(isWanted, wantsEmpty = false) {
    const { frames, ends } = this.stacks;
    const isMatch = Uint8Array.from(ownerOf, (owner) => +Boolean(isWanted(owner)));
    const nodes = [];
    for (let node = 1; node < frames.length; node = isMatch[frames[node]] ? ends[node] : node + 1) {
      if (isMatch[frames[node]] && (wantsEmpty || this.sizes[node])) nodes.push(node);
    }
    return nodes;
  }

  /**
   * The value of the samples that pass through any of some functions.
   * @param {Uint8Array} isWanted
   * @returns {number}
   */
  beneath(isWanted) {
    return this.outermost((owner) => isWanted[owner]).reduce((sum, node) => sum + this.totals[node], 0);
  }

  /**
   * The value of the samples in which a function is called by each other one, and calls each.
   * @param {number} owner
   * @returns {Record<string, Float64Array>}
   */
  calls(owner) {
    const { frames, parents, ends } = this.stacks;
    const [callers, callees] = [0, 1].map(() => ({
      sums: new Float64Array(functions.length),
      /** @type {number[]} */
      nodes: [],
    }));
    for (const frame of [...ownerOf.keys()].filter((frame) => ownerOf[frame] === owner)) {
      for (let node = frames.indexOf(frame, 1); node > 0; node = frames.indexOf(frame, node + 1)) {
        if (parents[node]) callers.nodes.push(node);
        for (let child = node + 1; child < ends[node]; child = ends[child]) callees.nodes.push(child);
      }
    }
    for (const { sums, nodes } of [callers, callees]) {
      const countedUntil = new Int32Array(sums.length);
      for (const node of Int32Array.from(nodes).sort()) {
        const other = ownerOf[frames[nodes === callers.nodes ? parents[node] : node]];
        if (node < countedUntil[other]) continue;
        sums[other] += this.totals[node];
        countedUntil[other] = ends[node];
      }
    }
    return { callers: callers.sums, callees: callees.sums };
  }
}

/**
 * @param {Float64Array} values Each node's is added to those of its callers.
 * @param {Int32Array} parents
 * @returns {Float64Array}
 */
function sumUp(values, parents) {
  for (let node = parents.length - 1; node > 0; node--) values[parents[node]] += values[node];
  return values;
}

/**
 * Recursion counts once: a function's next node counts only after the last one's subtree.
 * @param {Float64Array} totals
 * @param {Int32Array} frames
 * @param {Int32Array} ends
 * @returns {Float64Array}
 */
function sumByFunction(totals, frames, ends) {
  const sums = new Float64Array(functions.length);
  const countedUntil = new Int32Array(functions.length);
  for (let node = 1; node < frames.length; node++) {
    const owner = ownerOf[frames[node]];
    if (node < countedUntil[owner]) continue;
    sums[owner] += totals[node];
    countedUntil[owner] = ends[node];
  }
  return sums;
}

/**
 * @param {View} view
 * @returns {Uint8Array} By frame. "My code" keeps the stacks that have none, and the others drop them.
 */
function shownFrames({ isMine, file, package: source, kind }) {
  return Uint8Array.from(summary.frames, ([owner, frameKind], frame) => {
    if (isMine) return +functions[owner].isMine;
    const fits = (!file || functions[owner].file === file) && (!source || functions[owner].package === source);
    return +(fits && (!kind || frameKind === kind) && frame !== NOT_MINE);
  });
}

/** What the page shows: one sample type of the profile and, in a diff, of its base. */
export class Measure {
  /**
   * @param {Recording[]} recordings
   * @param {View} view
   * @param {Measure} [last] Its trees are used again if they have the same frames.
   */
  constructor(recordings, view, last) {
    this.type = view.type;
    this.unit = summary.types[view.type].unit;
    const isShown = shownFrames(view);
    /** @type {Uint8Array} */
    this.isShown = isShown;
    /** Whether values say how often lines ran. */
    this.showsRuns = summary.isCoverage && summary.types[view.type].name === "runs";
    /** For coverage, the functions that are listed even if they never ran. */
    this.covered = new Set(summary.isCoverage ? ownerOf.filter((_, frame) => isShown[frame] && frame !== NOT_MINE) : []);
    const kept = last?.isShown.every((was, frame) => was === isShown[frame]) ? last.sides : [];
    /** @type {Side[]} */
    this.sides = recordings.map((recording, side) => new Side(kept[side]?.stacks ?? new FrameTree(recording, isShown), view));
    this.wholes = this.sides.map((side) => side.totals[0]);
    this.isDiff = recordings.length > 1;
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

  /**
   * @param {number} owner
   * @returns {boolean}
   */
  has(owner) {
    return this.covered.has(owner) || this.sides.some((side) => side.functionTotals[owner] || side.functionOwn[owner]);
  }
}
