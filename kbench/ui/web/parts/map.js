// A zoomable map of an array, for mouse and keyboard. The heatmap and the thread map give it their colours.
import { hasRun } from "../colours.js";
import { fill, h, note, oneAtATime, refresher } from "../dom.js";
import { count, subscript } from "../format.js";
import { cellsFor, rasterize } from "../patch.js";
import { indexAt, inSlice, planeSize, positionOf, shifted, unravel, wholePlane, zoomed } from "../plane.js";
import { runBlockOf } from "../samples.js";
import { Painter } from "./painter.js";

const KEYS = "Arrow keys move the selection; +, - and 0 zoom. Drag to pan; hold Ctrl and scroll to zoom.";
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const DRAG_FROM = 4;

/**
 * `view` has: `array()`; `load(fetch)`, which resolves to what the others need, with the `patch` to draw;
 * `paint(painter, raster, loaded)`; `describe(patch, at)`, rows for the tooltip; and `choose(index)`.
 */
export function arrayMap(session, label, view) {
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": `${label}. ${KEYS}` });
  const tooltip = h("div.tooltip", { role: "tooltip", hidden: true });
  const message = h("div.message");
  const element = h("div.map", {}, canvas, message, tooltip);
  let shown = null;
  let painter = null;
  let raster = null;
  let drag = null;

  const painterFor = ({ shape }) => new Painter(canvas, session.camera(shape), shape);
  const drawable = (array) => array?.size > 0 && canvas.clientWidth > 0;

  function draw() {
    // JupyterLab hides the page for less than a frame when its theme changes. Observing the canvas again
    // makes the observer fire when it is visible once more.
    if (canvas.clientWidth === 0) {
      observer.unobserve(canvas);
      observer.observe(canvas);
    }
    if (!shown || !drawable(shown.array)) return;
    const { array, loaded, run } = shown;
    painter = painterFor(array);
    const { layout, viewport, pixels } = painter;
    raster = rasterize(loaded.patch, layout, array.shape, viewport, pixels);
    painter.begin();
    view.paint(painter, raster, loaded);
    if (array.sampled) painter.outline(raster, hasRun);
    const cursor = cursorIn(array);
    if (cursor && inSlice(layout, array.shape, cursor)) painter.cursor(positionOf(layout, cursor));
    Object.assign(canvas.dataset, { run, loaded: shown.viewport, step: raster.step });
  }

  function cursorIn(array) {
    return String(session.output?.shape) === String(array.shape) ? session.selection.index : null;
  }

  function clear(text) {
    shown = null;
    canvas.width = 0;
    fill(message, text && note(text));
  }

  const reload = refresher(
    element,
    async () => {
      const array = view.array();
      const run = session.run.id;
      if (!drawable(array)) return null;
      const { layout, viewport, pixels } = painterFor(array);
      const region = { ...layout, ...cellsFor(viewport, pixels) };
      return { array, run, viewport, loaded: await view.load((type) => session.patch(type, array, region)) };
    },
    (loaded) => {
      tooltip.hidden ||= loaded?.run !== shown?.run;
      shown = loaded;
      if (!shown) return clear(view.array()?.size > 0 ? "" : "There are no elements to show.");
      fill(message);
      draw();
    },
    (error) => clear(error.message),
  );

  // While the user pans or zooms, send one request at a time, and a final one for where the view stops.
  const catchUp = oneAtATime(reload);
  function follow() {
    draw();
    catchUp();
  }

  function zoom(factor, centre) {
    const array = view.array();
    if (!drawable(array)) return;
    const { shape } = array;
    const { layout, viewport, pixels } = painterFor(array);
    const cursor = cursorIn(array);
    const near = cursor ? positionOf(layout, cursor) : [-1, -1];
    const about = viewport.map(([from, to], axis) =>
      near[axis] >= from && near[axis] < to ? near[axis] + 0.5 : (from + to) / 2,
    );
    const moved = factor
      ? zoomed(viewport, factor, centre ?? about, planeSize(layout, shape), pixels)
      : wholePlane(layout, shape);
    session.moveCamera(shape, { viewport: moved });
  }

  const under = (event) => (shown && raster ? painter.elementAt(raster, event) : -1);

  function hover(event) {
    const at = under(event);
    tooltip.hidden = at < 0;
    if (at < 0) return;
    const { patch, step } = raster;
    const pooled = step[0] * step[1];
    const chosenAs = hasRun(patch, at) ? `the worst ${shown.array.sampled ? "that ran " : ""}of` : "one of";
    fill(
      tooltip,
      h("strong", {}, subscript(shown.array, unravel(patch.index[at], shown.array.shape))),
      pooled > 1 && h("small", {}, `${chosenAs} ${count(pooled)} here`),
      h(
        "dl",
        {},
        view.describe(patch, at).map(([name, text]) => [h("dt", {}, name), h("dd", {}, text)]),
      ),
    );
    const room = canvas.clientWidth - tooltip.offsetWidth;
    tooltip.style.left = `${Math.max(0, Math.min(event.offsetX + 14, room))}px`;
    tooltip.style.top = `${event.offsetY + 18}px`;
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (!shown || event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    drag = { from: [event.clientY, event.clientX], painter, moved: false };
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag || !shown) return hover(event);
    const distance = [drag.from[0] - event.clientY, drag.from[1] - event.clientX];
    drag.moved ||= Math.hypot(...distance) > DRAG_FROM;
    if (!drag.moved) return;
    tooltip.hidden = true;
    const { layout, viewport, cell } = drag.painter;
    const { shape } = shown.array;
    const offsets = distance.map((pixels, axis) => pixels / cell[axis]);
    session.moveCamera(shape, { viewport: shifted(viewport, offsets, planeSize(layout, shape)) });
  });
  canvas.addEventListener("pointerup", (event) => {
    const at = drag && !drag.moved ? under(event) : -1;
    drag = null;
    // The picture of an earlier run stays until the next arrives, so a click on it is about the current run.
    const array = view.array();
    if (at < 0 || String(array?.shape) !== String(shown.array.shape)) return;
    const index = unravel(raster.patch.index[at], array.shape);
    view.choose(index);
    runBlockOf(session, array, index);
  });
  canvas.addEventListener("pointerleave", () => {
    tooltip.hidden = true;
  });
  canvas.addEventListener("dblclick", (event) => shown && zoom(4, painter.positionOf(event)));
  canvas.addEventListener(
    "wheel",
    (event) => {
      // Without Ctrl, the wheel scrolls the notebook.
      if (!shown || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      zoom(2 ** Math.max(-1, Math.min(1, -event.deltaY / 100)), painter.positionOf(event));
    },
    { passive: false },
  );
  // Keys move the selection and the camera, so they work before the first picture has arrived.
  canvas.addEventListener("keydown", (event) => {
    const array = view.array();
    if (!drawable(array) || event.ctrlKey || event.metaKey) return;
    const factor = { "+": 2, "=": 2, "-": 0.5, 0: 0 }[event.key];
    const move = MOVES[event.key];
    if (factor === undefined && !move) return;
    event.preventDefault();
    if (!move) return zoom(factor);
    const cursor = cursorIn(array);
    if (!cursor) return;
    const { layout } = session.camera(array.shape);
    const next = positionOf(layout, cursor).map((at, axis) => at + move[axis] * (event.shiftKey ? 8 : 1));
    const index = indexAt(layout, array.shape, next);
    if (index) view.choose(index);
  });

  const observer = new ResizeObserver(() => canvas.clientWidth > 0 && follow());
  observer.observe(canvas);
  session.signal.addEventListener("abort", () => observer.disconnect());
  session.watch(["cameras"], follow);
  session.watch(["selection", "palette"], draw);
  return { element, reload, draw, zoom };
}
