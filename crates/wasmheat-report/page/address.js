// The view, and how the address holds it. It goes by names, so it also fits a report that is made anew.
import { functions, summary } from "./profile.js";

/**
 * @typedef {object} View
 * @property {number} type
 * @property {boolean} isMine
 * @property {string} file
 * @property {string} package
 * @property {string} kind
 * @property {string[]} labels
 * @property {[number, number] | null} range The first slice of time, and the one after the last.
 * @property {string} search
 * @property {number} chosen A function, or -1 for the costliest.
 * @property {boolean} isInverted
 * @property {number[]} zoom The frames that lead to the widest box.
 * @property {number[]} invertedZoom
 */

/** Browsers refuse to change the address much more often. */
const WRITE_INTERVAL_MS = 120;

/** @type {Map<string, number>} Each function by a short hash of its name and file. */
const functionById = new Map();
const functionIds = functions.map(({ name, file }, owner) => {
  let hash = 0x811c9dc5;
  for (const text of [name, file]) {
    for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  }
  let id = (hash >>> 2).toString(36);
  if (functionById.has(id)) id += `-${owner}`;
  functionById.set(id, owner);
  return id;
});
const frameIds = summary.frames.map(([owner, kind]) => functionIds[owner] + (kind === "inlined" ? "_" : ""));

/**
 * What the report does not have is left out.
 * @returns {View}
 */
export function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  /** @type {(key: string) => string} */
  const get = (key) => parameters.get(key) ?? "";
  const frameById = new Map(frameIds.map((id, frame) => [id, frame]));
  /** @type {(key: string) => number[]} */
  const path = (key) => get(key).split(".").filter(Boolean).map((id) => frameById.get(id) ?? -1);
  const type = summary.types.findIndex(({ name }) => name === get("type"));
  const [first, end] = get("range").split("-").map((text) => (/^\d+$/.test(text) ? Number(text) : NaN));
  const [file, source] = /** @type {const} */ (["file", "package"]).map((key) => (functions.some((it) => it[key] === get(key)) ? get(key) : ""));
  const kind = summary.frames.some(([, kind]) => kind === get("kind")) ? get("kind") : "";
  return {
    type: type < 0 ? summary.defaultType : type,
    isMine: summary.myCode !== null && (get("mine") ? get("mine") !== "0" : summary.opensOnMine) && !file && !source && !kind,
    file,
    package: source,
    kind,
    labels: parameters.getAll("label").filter((label) => summary.labelSets.some((set) => set.includes(label))),
    range: first < end && end <= summary.slices.length ? [first, end] : null,
    search: get("search"),
    chosen: functionById.get(get("function")) ?? -1,
    isInverted: get("inverted") === "1",
    zoom: path("zoom"),
    invertedZoom: path("inverted-zoom"),
  };
}

/**
 * @param {View} view
 * @returns {string}
 */
function addressOf(view) {
  /** @type {(frames: number[]) => string} */
  const path = (frames) => frames.map((frame) => frameIds[frame]).join(".");
  const entries = [
    ["type", view.type === summary.defaultType ? "" : summary.types[view.type].name],
    ["mine", view.isMine === summary.opensOnMine || summary.myCode === null ? "" : String(+view.isMine)],
    ["file", view.file],
    ["package", view.package],
    ["kind", view.kind],
    ...view.labels.map((label) => ["label", label]),
    ["range", view.range?.join("-") ?? ""],
    ["search", view.search],
    ["function", functionIds[view.chosen] ?? ""],
    ["inverted", view.isInverted ? "1" : ""],
    ["zoom", path(view.zoom)],
    ["inverted-zoom", path(view.invertedZoom)],
  ];
  return `#${new URLSearchParams(entries.filter(([, value]) => value))}`;
}

/** Writes views to the browser's history. */
export class Address {
  /** @param {() => void} hasChanged Called when the user has gone to another address. */
  constructor(hasChanged) {
    /** @type {View | null} */
    this.unwritten = null;
    this.timer = 0;
    addEventListener("popstate", () => {
      this.unwritten = null;
      hasChanged();
    });
  }

  /** @param {View} view One that Back can leave. */
  push(view) {
    this.flush();
    if (addressOf(view) !== (location.hash || "#")) history.pushState(null, "", addressOf(view));
  }

  /** @param {View} view */
  replace(view) {
    this.unwritten = view;
    if (this.timer) return;
    this.flush();
    this.timer = setTimeout(() => {
      this.timer = 0;
      if (this.unwritten) this.replace(this.unwritten);
    }, WRITE_INTERVAL_MS);
  }

  flush() {
    if (this.unwritten) history.replaceState(null, "", addressOf(this.unwritten));
    this.unwritten = null;
  }
}
