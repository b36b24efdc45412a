/** A binary heap of places, nearest first. */
class Queue {
  /** @type {{place: number, distance: number}[]} */
  items = [];

  /**
   * @param {number} place
   * @param {number} distance
   */
  push(place, distance) {
    const items = this.items;
    let at = items.push({ place, distance }) - 1;
    while (at > 0 && items[(at - 1) >> 1].distance > distance) {
      this.swap(at, (at - 1) >> 1);
      at = (at - 1) >> 1;
    }
  }

  /** @returns {{place: number, distance: number}} */
  pop() {
    const items = this.items;
    const first = items[0];
    this.swap(0, items.length - 1);
    items.pop();
    for (let at = 0, child = 1; child < items.length; at = child, child = 2 * at + 1) {
      if (child + 1 < items.length && items[child + 1].distance < items[child].distance) child++;
      if (items[at].distance <= items[child].distance) break;
      this.swap(at, child);
    }
    return first;
  }

  /**
   * @param {number} a
   * @param {number} b
   */
  swap(a, b) {
    const item = this.items[a];
    this.items[a] = this.items[b];
    this.items[b] = item;
  }
}

/**
 * Shortest routes in a graph, and a report of them as text, `rounds` times.
 * @param {number} rounds
 * @returns {number}
 */
function main(rounds) {
  let total = 0;
  for (let round = 1; round <= rounds; round++) {
    const roads = Array.from({ length: 300 }, (_, from) =>
      [1, 7, 31].map((step) => ({ to: (from * step + round) % 300, length: 1 + ((from * step) % 13) })),
    );
    /** @type {Map<number, number>} */
    const best = new Map();
    const queue = new Queue();
    queue.push(0, 0);
    while (queue.items.length > 0) {
      const { place, distance } = queue.pop();
      if (best.has(place)) continue;
      best.set(place, distance);
      roads[place].forEach((road) => queue.push(road.to, distance + road.length));
    }
    const report = [...best].map(([place, distance]) => `town ${place}: ${distance} km`).join("\n");
    total += report.split("\n").filter((line) => /[05] km$/.test(line)).length;
  }
  return total;
}
