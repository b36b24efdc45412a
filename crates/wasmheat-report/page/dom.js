// Text from a profile only ever becomes a text node.

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {...(string | Node)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, classes, ...children) {
  const created = document.createElement(tag);
  created.className = classes;
  created.append(...children);
  return created;
}

/**
 * Fills an element's background from the left.
 * @template {HTMLElement} Filled
 * @param {Filled} target
 * @param {number} share From -1 to 1.
 * @returns {Filled}
 */
export function withBar(target, share) {
  target.classList.add("bar");
  target.classList.toggle("shrank", share < 0);
  target.style.setProperty("--share", `${100 * Math.min(1, Math.abs(share) || 0)}%`);
  return target;
}

/**
 * Shows the tooltip beside the pointer. With no lines it is hidden.
 * @param {MouseEvent} event
 * @param {...Node} lines
 */
export function showTooltip({ clientX, clientY }, ...lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines.length;
  tooltip.replaceChildren(...lines);
  tooltip.style.left = "0";
  tooltip.style.left = `${Math.max(4, Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 8))}px`;
  tooltip.style.top = `${Math.min(clientY + 18, innerHeight - tooltip.offsetHeight - 8)}px`;
}

/**
 * Clears a canvas and gives it a size.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 * @returns {CanvasRenderingContext2D}
 */
export function freshContext(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
