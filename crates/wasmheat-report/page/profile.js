import { byId } from "./dom.js";

/**
 * As `html/mod.rs` writes it. A function's path is its name without arguments, and its brief name
 * the end of that. Each is `null` where it equals the name.
 * @typedef {object} Summary
 * @property {string} title
 * @property {number} nanoseconds
 * @property {string[]} notes
 * @property {{name: string, unit: string, title: string | null, explanation: string | null, lead: number | null}[]} types
 *   `lead` is the function of the user's hottest line.
 * @property {number} defaultType
 * @property {[name: string, path: string | null, brief: string | null, file: string, line: number, package: string, isMine: number][]} functions
 * @property {[owner: number, kind: string][]} frames
 * @property {string[][]} labelSets Each label is `key=value`.
 * @property {boolean} isCoverage Whether a line or function with a value of 0 is code that never ran.
 * @property {boolean} opensOnMine Whether the page starts with the user's code alone.
 * @property {string | null} myCode What was taken as the user's.
 * @property {[end: number, live: number | null, memory: number | null][]} slices
 * @property {{finding: string, view: number | null, totals: [string, string][]} | null} heap
 */

/** @type {Summary} */
export const summary = JSON.parse(byId("summary").textContent);

/** The function of each frame. */
export const ownerOf = Int32Array.from(summary.frames, ([owner]) => owner);

/** The frame of the stacks that have none of the user's. */
export const NOT_MINE = summary.frames.length - 1;

export const functions = summary.functions.map(([name, path, brief, file, line, source, isMine]) => ({
  name,
  path: path ?? name,
  brief: brief ?? name,
  file,
  place: line ? `${file}:${line}` : file,
  package: source,
  isMine: Boolean(isMine),
  kind: "inlined",
}));
/** @type {Map<string, string | null>} The file of the functions of each brief name, if they have only one. */
const fileOfBrief = new Map();
for (const { brief, file } of functions) fileOfBrief.set(brief, !fileOfBrief.has(brief) || fileOfBrief.get(brief) === file ? file : null);
for (const it of functions.filter(({ brief, file }) => file && fileOfBrief.get(brief) === null)) {
  it.brief += ` (${it.file.split(/[/\\]/).at(-1)})`;
}
// A function that is called anywhere does not count as inlined.
for (const [owner, kind] of summary.frames) {
  if (kind !== "inlined") functions[owner].kind = kind;
}

/**
 * A value, or in a diff its change.
 * @param {number[]} values
 * @returns {number}
 */
export function net(values) {
  return values[0] - (values[1] ?? 0);
}

/**
 * The functions that have some text in a name or in their file or, if none has, that match it as a
 * regular expression.
 * @param {string} text
 * @returns {Uint8Array | null} `null` if there is nothing to look for.
 */
export function findFunctions(text) {
  const wanted = text.trim();
  if (!wanted) return null;
  /** @type {(test: (text: string) => boolean) => Uint8Array} */
  const find = (test) => Uint8Array.from(functions, ({ name, path, place }) => +(test(name) || test(path) || test(place)));
  const lower = wanted.toLowerCase();
  const found = find((text) => text.toLowerCase().includes(lower));
  if (found.includes(1)) return found;
  try {
    const pattern = new RegExp(wanted, "i");
    return find((text) => text !== "" && pattern.test(text));
  } catch {
    return found;
  }
}
