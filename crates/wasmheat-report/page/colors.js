/** @typedef {[number, number, number]} Rgb */

/** @type {Record<string, Record<string, Rgb[]>>} From cold to hot, for each theme and kind. */
const RAMPS = {
  light: {
    guest: [[253, 222, 163], [252, 181, 92], [248, 131, 62], [236, 84, 54]],
    interpreted: [[197, 234, 196], [84, 190, 132]],
    host: [[190, 218, 250], [104, 164, 240]],
    engine: [[221, 208, 247], [170, 140, 236]],
    marker: [[226, 223, 219], [184, 179, 173]],
    grew: [[232, 229, 225], [248, 160, 134], [238, 92, 68]],
    shrank: [[232, 229, 225], [156, 194, 246], [88, 148, 238]],
  },
  dark: {
    guest: [[110, 46, 62], [186, 62, 58], [240, 116, 44], [255, 192, 76]],
    interpreted: [[36, 88, 62], [70, 190, 124]],
    host: [[42, 76, 128], [84, 152, 244]],
    engine: [[80, 60, 128], [160, 126, 240]],
    marker: [[58, 56, 64], [112, 108, 120]],
    grew: [[56, 54, 62], [150, 62, 52], [226, 74, 52]],
    shrank: [[56, 54, 62], [48, 88, 156], [58, 122, 232]],
  },
};
/** @type {Record<string, Rgb>} */
const BACKGROUNDS = { light: [255, 255, 255], dark: [25, 24, 28] };
/** @type {Record<string, number>} */
const INLINED_WASH = { light: 0.36, dark: 0.2 };
/** @type {Rgb[]} */
const TEXTS = [[32, 20, 12], [255, 246, 238], [0, 0, 0], [255, 255, 255]];
/** @type {Rgb[]} */
const FADED_TEXTS = [[96, 90, 84], [176, 170, 178]];
/** WCAG's level AA. */
const MIN_CONTRAST = 4.5;

/**
 * @param {Rgb} from
 * @param {Rgb} to
 * @param {number} part
 * @returns {Rgb}
 */
function mix(from, to, part) {
  return /** @type {Rgb} */ (from.map((value, at) => Math.round(value + (to[at] - value) * part)));
}

/**
 * As WCAG 2 defines it.
 * @param {Rgb} color
 * @returns {number}
 */
function luminance(color) {
  const [red, green, blue] = color.map((value) => (value <= 10 ? value / 3294.6 : ((value + 14.025) / 269.025) ** 2.4));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

/**
 * @param {string} kind A kind of frame, `grew` or `shrank`.
 * @param {number} heat From 0 to 1.
 * @param {boolean} [isFaded]
 * @returns {{fill: string, edge: string, text: string}} Only an inlined frame's edge differs.
 */
export function colorsOf(kind, heat, isFaded = false) {
  const theme = document.documentElement.dataset.theme ?? "light";
  const ramp = RAMPS[theme][kind] ?? RAMPS[theme].guest;
  const position = heat * (ramp.length - 1);
  const step = Math.min(Math.floor(position), ramp.length - 2);
  const edge = mix(mix(ramp[step], ramp[step + 1], position - step), BACKGROUNDS[theme], isFaded ? 0.72 : 0);
  const fill = mix(edge, BACKGROUNDS[theme], kind === "inlined" ? INLINED_WASH[theme] : 0);
  // Black or white reaches the ratio on any fill.
  const contrasts = (/** @type {Rgb} */ text) => {
    const [darker, lighter] = [luminance(text), luminance(fill)].sort((a, b) => a - b);
    return (lighter + 0.05) / (darker + 0.05) >= MIN_CONTRAST;
  };
  const text = [...(isFaded ? FADED_TEXTS : []), ...TEXTS].find(contrasts) ?? TEXTS[0];
  return { fill: `rgb(${fill.join(" ")})`, edge: `rgb(${edge.join(" ")})`, text: `rgb(${text.join(" ")})` };
}
