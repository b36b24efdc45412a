/** @type {Map<string, number>} */
const NANOSECONDS = new Map([["nanoseconds", 1], ["microseconds", 1e3], ["milliseconds", 1e6], ["seconds", 1e9]]);
/** @type {[number, string][]} */
const TIME_STEPS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
/** @type {[number, string][]} */
const SIZE_STEPS = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]];
/** @type {[number, string][]} */
const COUNT_STEPS = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"]];

/**
 * As the command writes it. Counts are rounded only if `isBrief`.
 * @param {number} value
 * @param {string} unit
 * @param {boolean} [isBrief]
 * @returns {string}
 */
export function formatValue(value, unit, isBrief = false) {
  if (unit === "millionths") return (value / 1e6).toLocaleString("en-US", { maximumFractionDigits: 6 });
  const factor = NANOSECONDS.get(unit);
  const amount = value * (factor ?? 1);
  const counts = isBrief && Math.abs(value) >= 1e5 ? COUNT_STEPS : [];
  const steps = factor ? TIME_STEPS : unit === "bytes" ? SIZE_STEPS : counts;
  const step = steps.find(([size]) => Math.abs(amount) >= size);
  if (!step) return String(value).replace(/\B(?=(\d{3})+$)/g, ",");
  const scaled = amount / step[0];
  const decimals = step[0] === 1 || Math.abs(scaled) >= 99.95 ? 0 : Math.abs(scaled) >= 9.995 ? 1 : 2;
  return `${scaled.toFixed(decimals)} ${step[1]}`;
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string}
 */
export function formatShare(part, whole) {
  const percent = (100 * part) / whole;
  if (!whole) return "-";
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(percent >= 99.95 ? 0 : 1)}%`;
}

/**
 * @param {number[]} pair The new value, then the base.
 * @param {string} unit
 * @param {boolean} [isBrief]
 * @returns {string}
 */
export function formatChange([now, base], unit, isBrief = false) {
  return (now > base ? "+" : "") + formatValue(now - base, unit, isBrief);
}

/**
 * @param {number[]} pair The new value, then the base.
 * @returns {string}
 */
export function formatGrowth([now, base]) {
  if (now === base) return "0%";
  if (!now || !base) return now ? "new" : "gone";
  const percent = (100 * (now - base)) / Math.abs(base);
  return `${now > base ? "+" : ""}${percent.toFixed(Math.abs(percent) >= 99.95 ? 0 : 1)}%`;
}

/**
 * @param {number[]} values One, or a new one and its base.
 * @param {{unit: string, wholes: number[]}} scale
 * @returns {[string, string]} The amount, and what it comes to.
 */
export function formatAmount(values, { unit, wholes }) {
  if (values.length === 1) return [formatValue(values[0], unit), formatShare(values[0], wholes[0])];
  return [`${formatValue(values[1], unit)} → ${formatValue(values[0], unit)}`, formatGrowth(values)];
}
