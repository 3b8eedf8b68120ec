// A patch is a list of elements of one array, as typed columns. If the array is too large to send, each
// element is the worst of a box of its neighbours. `box` is that box's size along the array's axes, and
// `step` its size along the map's rows and columns.
import { planeSize, ravel, slicedAxes, strides } from "./plane.js";

const TYPES = {
  uint8: Uint8Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float32: Float32Array,
  float64: Float64Array,
};

function decodeColumn({ dtype, data }) {
  const text = atob(data);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new TYPES[dtype](bytes.buffer);
}

export function decodePatch({ columns, ...rest }) {
  const decoded = Object.entries(columns).map(([name, column]) => [name, decodeColumn(column)]);
  return { ...rest, ...Object.fromEntries(decoded) };
}

/** Where a patch keeps the element at `index`, or -1. */
export const find = (patch, index, shape) => patch.index.indexOf(ravel(index, shape));

const SMALLEST_CELL = 3;

/** The cells that cover a viewport, none too small to see, each a multiple of `grain` elements. */
export function cellsFor(viewport, pixels, grain = [1, 1]) {
  const step = viewport.map(
    ([from, to], axis) =>
      grain[axis] * Math.max(1, Math.ceil(((to - from) * SMALLEST_CELL) / pixels[axis] / grain[axis])),
  );
  const start = viewport.map(([from], axis) => Math.floor(from / step[axis]) * step[axis]);
  const count = viewport.map(([, to], axis) => Math.ceil((to - start[axis]) / step[axis]));
  return { start, step, count };
}

/** Gives each cell its worst element: `picked` holds positions in the patch, and -1 for an empty cell. */
export function rasterize(patch, layout, shape, viewport, pixels) {
  const { row, column, fold, at } = layout;
  const box = patch.box ?? shape.map(() => 1);
  const grain = patch.step ?? [
    row === null ? 1 : box[row],
    Math.min(box[column], planeSize(layout, shape)[1]),
  ];
  const cells = cellsFor(viewport, pixels, grain);
  const { start, step, count } = cells;
  const picked = new Int32Array(count[0] * count[1]).fill(-1);
  const stride = strides(shape);
  const sliced = slicedAxes(layout, shape);
  let flat = 0;
  const along = (axis) => Math.floor(flat / stride[axis]) % shape[axis];
  const elsewhere = (axis) => Math.floor(along(axis) / box[axis]) !== Math.floor(at[axis] / box[axis]);
  for (let element = 0; element < patch.index.length; element++) {
    flat = patch.index[element];
    if (sliced.some(elsewhere)) continue;
    const across = along(column);
    const y = Math.floor(((row === null ? Math.floor(across / fold) : along(row)) - start[0]) / step[0]);
    const x = Math.floor(((row === null ? across % fold : across) - start[1]) / step[1]);
    if (y < 0 || x < 0 || y >= count[0] || x >= count[1]) continue;
    const rival = picked[y * count[1] + x];
    if (rival < 0 || patch.ratio[element] > patch.ratio[rival]) picked[y * count[1] + x] = element;
  }
  return { ...cells, patch, picked };
}
