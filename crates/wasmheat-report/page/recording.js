import { NOT_MINE, summary } from "./profile.js";

/** LEB128 numbers. */
class Numbers {
  /** @param {string} encoded */
  constructor(encoded) {
    this.bytes = atob(encoded);
    this.position = 0;
  }

  /** @returns {number} */
  next() {
    const byte = this.bytes.charCodeAt(this.position++);
    return byte < 128 ? byte : byte - 128 + 128 * this.next();
  }

  /** @returns {number} The sign is split off first, as twice a value may not fit in a double. */
  signed() {
    const byte = this.bytes.charCodeAt(this.position++);
    const size = ((byte & 127) >> 1) + (byte < 128 ? 0 : 64 * this.next());
    return byte & 1 ? -size : size;
  }

  /**
   * @param {Float64Array} values
   * @param {number} row
   */
  readRow(values, row) {
    const { length } = summary.types;
    for (let type = 0; type < length; type++) values[row * length + type] = this.signed();
  }
}

/** A profile's stacks, samples and history. Stacks are in depth-first order, and 0 is above the roots. */
export class Recording {
  /** @param {string} encoded As `html/stacks.rs` writes it. */
  constructor(encoded) {
    const numbers = new Numbers(encoded);
    /** The frames of each location, outermost first. */
    this.locations = Array.from({ length: numbers.next() }, () => Array.from({ length: numbers.next() }, () => numbers.next()));

    const count = numbers.next() + 1;
    const locationOf = (this.locationOf = new Int32Array(count));
    const parents = (this.parents = new Int32Array(count));
    /** The first stack after each one's callees. */
    const ends = (this.ends = new Int32Array(count).fill(count));
    /** How many stacks end at each location. */
    const uses = (this.uses = new Int32Array(this.locations.length));
    for (let stack = 1; stack < count; stack++) {
      let parent = stack - 1;
      for (let levels = numbers.next(); levels > 0; levels--) {
        ends[parent] = stack;
        parent = parents[parent];
      }
      parents[stack] = parent;
      uses[(locationOf[stack] = numbers.next())]++;
    }

    // Fresh memory takes longer to touch than a filter takes, so each view uses these again.
    const nodes = this.locations.reduce((count, { length }, location) => count + length * uses[location], 2);
    this.spare = {
      frames: new Int32Array(nodes),
      parents: new Int32Array(nodes),
      ends: new Int32Array(nodes),
      nodeOf: new Int32Array(count),
      own: new Float64Array(nodes),
      totals: new Float64Array(nodes),
    };

    const samples = numbers.next();
    this.stackOf = new Int32Array(samples);
    this.labelsOf = new Int32Array(samples);
    /** For each sample, one for each sample type. */
    this.values = new Float64Array(samples * summary.types.length);
    for (let sample = 0; sample < samples; sample++) {
      this.stackOf[sample] = numbers.next();
      this.labelsOf[sample] = numbers.next();
      numbers.readRow(this.values, sample);
    }

    /** What each slice of time has added to which samples. */
    this.slices = Array.from({ length: numbers.next() }, () => {
      const samples = new Int32Array(numbers.next());
      const values = new Float64Array(samples.length * summary.types.length);
      for (let part = 0; part < samples.length; part++) {
        samples[part] = numbers.next();
        numbers.readRow(values, part);
      }
      return { samples, values };
    });
  }

  /**
   * @param {number} type
   * @param {[number, number] | null} range The first slice, and the one after the last.
   * @returns {Float64Array} The value of each sample.
   */
  column(type, range) {
    const { length } = summary.types;
    const column = new Float64Array(this.stackOf.length);
    if (!range) {
      for (let sample = 0; sample < column.length; sample++) column[sample] = this.values[sample * length + type];
      return column;
    }
    for (const { samples, values } of this.slices.slice(...range)) {
      samples.forEach((sample, part) => (column[sample] += values[part * length + type]));
    }
    return column;
  }

  /**
   * @param {number} type
   * @param {(sample: number) => boolean} [counts]
   * @returns {number[]} What each slice has added.
   */
  series(type, counts = () => true) {
    const { length } = summary.types;
    return this.slices.map(({ samples, values }) =>
      samples.reduce((sum, sample, part) => (counts(sample) ? sum + values[part * length + type] : sum), 0),
    );
  }
}

/**
 * The frames of a recording that are shown, depth first. Node 0 is above the roots, and a node's
 * subtree lasts until its end. Siblings of one frame are not merged, as the graph does that.
 * A recording has one tree at a time.
 */
export class FrameTree {
  /**
   * @param {Recording} recording
   * @param {Uint8Array} isShown By frame.
   */
  constructor(recording, isShown) {
    this.recording = recording;
    const { uses } = recording;
    const shown = recording.locations.map((frames) => frames.filter((frame) => isShown[frame]));
    const flat = Int32Array.from(shown.flat());
    const starts = new Int32Array(shown.length + 1);
    shown.forEach(({ length }, location) => (starts[location + 1] = starts[location] + length));
    const count = shown.reduce((count, { length }, location) => count + length * uses[location], 2);

    const { spare } = recording;
    this.frames = spare.frames.subarray(0, count);
    this.parents = spare.parents.subarray(0, count);
    this.ends = spare.ends.subarray(0, count);
    /** The innermost node of each stack, or 0 if none of its frames is shown. */
    this.nodeOf = spare.nodeOf;
    this.addNodes(flat, starts);
    /** The node of the stacks without another, or 0 if those are dropped. */
    this.rest = isShown[NOT_MINE] ? count - 1 : 0;
    this.frames[count - 1] = NOT_MINE;
    this.parents[count - 1] = 0;
    findEnds(this.parents, this.ends);
  }

  /**
   * @param {Int32Array} shown The frames of all locations in a row.
   * @param {Int32Array} starts Where those of each location start.
   */
  addNodes(shown, starts) {
    const { frames, parents, nodeOf } = this;
    const { locationOf, parents: callers } = this.recording;
    for (let stack = 1, node = 0; stack < locationOf.length; stack++) {
      let parent = nodeOf[callers[stack]];
      for (let at = starts[locationOf[stack]], end = starts[locationOf[stack] + 1]; at < end; at++) {
        frames[++node] = shown[at];
        parents[node] = parent;
        parent = node;
      }
      nodeOf[stack] = parent;
    }
  }
}

/**
 * @param {Int32Array} parents
 * @param {Int32Array} ends
 */
function findEnds(parents, ends) {
  ends.fill(0);
  ends[0] = parents.length;
  for (let node = parents.length - 1; node > 0; node--) {
    ends[node] ||= node + 1;
    ends[parents[node]] ||= ends[node];
  }
}
