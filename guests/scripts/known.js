// Work whose profile is known. `main` takes the rounds, and split, lines, stacks or heap.

/** @type {unknown[]} */
const kept = [];

/** @param {number} turns */
function spin(turns) {
  let total = 0;
  for (let i = 0; i < turns; i++) total = (total * 31 + i) % 1000003;
  return total;
}

const heavy = () => void spin(3000);
const light = () => void spin(1000);

/** @param {number} rounds */
function split(rounds) {
  for (let round = 0; round < rounds; round++) {
    heavy();
    light();
  }
}

/**
 * Its loops call nothing, so the engine's own record of its line is never brought up to date.
 * @param {number} rounds
 */
function lines(rounds) {
  let total = 0;
  for (let round = 0; round < rounds; round++) {
    for (let i = 0; i < 3000; i++) total = (total * 31 + i) % 1000003; // three parts
    for (let i = 0; i < 1000; i++) total = (total * 31 + i) % 1000003; // one part
  }
  return total;
}

/**
 * Prints its callers as QuickJS sees them, then allocates and works beneath them.
 * @param {number} rounds
 */
function witness(rounds) {
  const frames = String(new Error().stack).trim().split("\n").slice(1);
  const place = (/** @type {string} */ frame) => frame.trim().replace(/^at (.*) \((.*?)(:\d+)?(:\d+)?\)$/, "$1 $2$3");
  print(frames.map(place).join(";"));
  kept.push(new ArrayBuffer(4096));
  return 1 + spin(rounds);
}

class Größe {
  /** @param {number} rounds */
  constructor(rounds) {
    this.value = this.測る(rounds);
  }

  /** @param {number} rounds */
  測る(rounds) {
    const 𠮷 = () => {
      return 1 + witness(rounds);
    };
    return 1 + 𠮷();
  }
}

/** @param {number} rounds */
function* generate(rounds) {
  yield 0;
  yield witness(rounds);
}

/** @param {number} rounds */
async function later(rounds) {
  await null;
  witness(rounds);
}

/**
 * Each version comes as bytecode. It is freed before the next is made, and so may get its address.
 * @param {number} rounds
 */
function reload(rounds) {
  for (let version = 0; version < 3; version++) {
    const gap = "\n".repeat(1 + 5000 * version);
    load(`(function version_${version}() {${gap} return 1 + witness(${rounds}); })();`, `módulo-${version}.js`);
  }
}

/** @param {number} rounds */
function stacks(rounds) {
  kept.push(new Größe(rounds));
  const numbers = generate(rounds);
  numbers.next();
  numbers.next();
  [rounds].forEach((turns) => {
    kept.push(witness(turns));
  });
  later(rounds);
  reload(rounds);
}

/** @param {number} rounds */
function allocate(rounds) {
  for (let round = 0; round < rounds; round++) {
    let text = "garbage " + round;
    kept.push({ round, pair: [round, text.length] }); // leak
    text = "x".repeat(1000);
  }
}

/**
 * Prints how many blocks `allocate` has left in use, by the engine's own count.
 * @param {number} rounds
 */
function heap(rounds) {
  const before = blocks();
  allocate(rounds);
  print(blocks() - before);
}

/**
 * @param {number} rounds
 * @param {"split" | "lines" | "stacks" | "heap"} mode
 */
function main(rounds, mode) {
  ({ split, lines, stacks, heap })[mode](rounds);
  return "";
}
