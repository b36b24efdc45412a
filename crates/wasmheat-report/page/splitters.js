// The bars that resize the two boxes beside them. Each box has its size as its `flex-grow`.

const MIN_BOX_SIZE = 60;
const KEY_STEP = 40;

/** @param {HTMLElement} splitter */
export function makeSplitter(splitter) {
  const isUpright = splitter.ariaOrientation === "vertical";
  const boxes = /** @type {HTMLElement[]} */ ([splitter.previousElementSibling, splitter.nextElementSibling]);
  const sizes = () => boxes.map((box) => (isUpright ? box.offsetWidth : box.offsetHeight));
  /** @param {number} wanted The size of the first box. */
  const resize = (wanted) => {
    const both = sizes()[0] + sizes()[1];
    const share = Math.max(MIN_BOX_SIZE, Math.min(both - MIN_BOX_SIZE, wanted)) / both;
    const growth = boxes.reduce((sum, box) => sum + Number(getComputedStyle(box).flexGrow), 0);
    boxes.forEach((box, at) => (box.style.flexGrow = String(growth * (at ? 1 - share : share))));
    splitter.ariaValueNow = String(Math.round(100 * share));
  };

  splitter.tabIndex = 0;
  splitter.ariaValueNow = String(Math.round((100 * sizes()[0]) / (sizes()[0] + sizes()[1]) || 50));
  splitter.addEventListener("pointerdown", (event) => {
    event.preventDefault();
    splitter.setPointerCapture(event.pointerId);
  });
  splitter.addEventListener("pointermove", (event) => {
    if (!splitter.hasPointerCapture(event.pointerId)) return;
    const { left, top } = boxes[0].getBoundingClientRect();
    resize((isUpright ? event.clientX - left : event.clientY - top) - 3);
  });
  splitter.addEventListener("keydown", (event) => {
    const direction = (isUpright ? ["ArrowLeft", "ArrowRight"] : ["ArrowUp", "ArrowDown"]).indexOf(event.key);
    if (direction >= 0) resize(sizes()[0] + (direction ? KEY_STEP : -KEY_STEP));
  });
}
