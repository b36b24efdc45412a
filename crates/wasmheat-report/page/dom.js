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
