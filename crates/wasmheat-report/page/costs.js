// The costs of a listing's rows, which follow the filters as the graph does.
import { ownerOf } from "./profile.js";
/** @import { Side } from "./measure.js" */

/** Which of the samples at a location a row has, as `listing/pane.rs` numbers them. */
const [LEAF, CALLEES, OUTER] = [0, 1, 2];

/** One function's rows in one profile. */
export class RowCosts {
  /**
   * @param {Side} side
   * @param {number} owner
   * @param {number[][]} parts For each row, three times a location plus the kind of part.
   */
  constructor(side, owner, parts) {
    this.side = side;
    const { frames, nodeOf, recording } = side.stacks;
    /** @type {(number[][] | null)[]} */
    const rowsAt = recording.locations.map(() => null);
    parts.forEach((own, row) => own.forEach((part) => (rowsAt[Math.floor(part / 3)] ??= []).push([row, part % 3])));

    /** @type {number[]} Runs of a stack, a row and a kind of part, by stack. */
    this.visits = [];
    this.own = new Float64Array(parts.length);
    const stacks = rowsAt.some(Boolean) ? nodeOf.length : 0;
    /** @type {Map<number, number>} */
    this.endingAt = stacks ? side.stackValues(rowsAt) : new Map();
    for (let stack = 1; stack < stacks; stack++) {
      const rows = rowsAt[recording.locationOf[stack]];
      const node = nodeOf[stack];
      if (!rows || !side.sizes[node] || node === nodeOf[recording.parents[stack]]) continue;
      const ending = this.endingAt.get(stack) ?? 0;
      for (const [row, kind] of rows) {
        this.visits.push(stack, row, kind);
        if (kind === OUTER || ownerOf[frames[node]] !== owner) continue;
        // What hidden callees cost is the self of the call.
        this.own[row] += kind === LEAF ? ending : side.own[node] - ending;
      }
    }
    this.totals = this.sum(parts.length, (row) => row);
  }

  /**
   * The totals of groups of rows. A sample counts once in each, however often it passes through.
   * @param {number} groups
   * @param {(row: number) => number} groupOf -1 leaves a row out.
   * @returns {Float64Array}
   */
  sum(groups, groupOf) {
    const { totals, stacks } = this.side;
    const sums = new Float64Array(groups);
    const countedUntil = new Int32Array(groups);
    const [leafCounted, calleesCounted] = [new Int32Array(groups), new Int32Array(groups)];
    for (let at = 0; at < this.visits.length; at += 3) {
      const [stack, group, kind] = [this.visits[at], groupOf(this.visits[at + 1]), this.visits[at + 2]];
      if (group < 0 || (stack < countedUntil[group] && stack !== calleesCounted[group])) continue;
      const ending = this.endingAt.get(stack) ?? 0;
      if (kind !== CALLEES && leafCounted[group] !== stack) {
        sums[group] += ending;
        leafCounted[group] = stack;
      }
      if (kind !== LEAF && calleesCounted[group] !== stack) {
        sums[group] += totals[stacks.nodeOf[stack]] - ending;
        calleesCounted[group] = stack;
        countedUntil[group] = stacks.recording.ends[stack];
      }
    }
    return sums;
  }
}
