import { element } from "./dom.js";

/** A list of which only the rows in view exist. */
export class Rows {
  /**
   * @param {HTMLElement} scroller
   * @param {number} height Of a row, as the style sheet has it.
   * @param {(index: number) => HTMLElement} render
   */
  constructor(scroller, height, render) {
    this.scroller = scroller;
    this.height = height;
    this.render = render;
    this.count = 0;
    this.content = scroller.appendChild(element("div", ""));
    scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(scroller);
  }

  /** @param {number} count */
  resize(count) {
    this.count = count;
    this.content.style.paddingTop = "0";
    this.content.style.height = `${count * this.height}px`;
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.scroller;
    const end = Math.min(this.count, Math.ceil((scrollTop + clientHeight) / this.height) + 4);
    const first = Math.min(end, Math.max(0, Math.floor(scrollTop / this.height) - 4));
    this.content.style.paddingTop = `${first * this.height}px`;
    this.content.replaceChildren(...Array.from({ length: end - first }, (_, at) => this.render(first + at)));
  }

  /**
   * @param {number} index
   * @returns {boolean} Whether most of a row is in view.
   */
  shows(index) {
    const middle = (index + 0.5) * this.height - this.scroller.scrollTop;
    return middle >= 0 && middle <= this.scroller.clientHeight;
  }

  /**
   * @param {MouseEvent} event
   * @returns {number} The row under the pointer, or -1.
   */
  indexAt(event) {
    const index = Math.floor((event.clientY - this.content.getBoundingClientRect().top) / this.height);
    return event.target !== this.scroller && index < this.count ? index : -1;
  }

  /**
   * @param {KeyboardEvent} event
   * @param {number} index
   * @returns {number} The row that a key leads to from there, or -1 if it is no such key.
   */
  indexAfter(event, index) {
    const page = Math.floor(this.scroller.clientHeight / this.height);
    /** @type {Record<string, number>} */
    const steps = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    if (!Object.hasOwn(steps, event.key) || !this.count) return -1;
    event.preventDefault();
    return Math.max(0, Math.min(this.count - 1, index + steps[event.key]));
  }

  /**
   * @param {number} index
   * @param {boolean} isCentred Otherwise it scrolls as little as it can.
   */
  reveal(index, isCentred) {
    const { scrollTop, clientHeight } = this.scroller;
    const top = index * this.height;
    const nearest = Math.max(Math.min(scrollTop, top), top + this.height - clientHeight);
    const centred = (index - Math.floor(clientHeight / this.height / 2)) * this.height;
    if (nearest !== scrollTop) this.scroller.scrollTop = isCentred ? centred : nearest;
    this.draw();
  }
}
