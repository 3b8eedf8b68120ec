// Chooses which two axes of an array the maps show, and where the others are sliced.
import { h, menu, numberField } from "../dom.js";
import { foldWidth, slicedAxes, wholePlane } from "../plane.js";

export function axisControls(session, { shape }) {
  const long = shape.flatMap((extent, axis) => (extent > 1 ? [[axis, `axis ${axis}`]] : []));
  if (long.length < 2) return null;
  const { layout } = session.camera(shape);

  function turn(row, column) {
    const turned = { ...session.camera(shape).layout, row, column, fold: foldWidth(shape[column]) };
    session.moveCamera(shape, { layout: turned, viewport: wholePlane(turned, shape) });
  }
  const chooseRow = (row) => {
    const spare = layout.row ?? long.find(([axis]) => axis !== row)[0];
    turn(row, row === layout.column ? spare : layout.column);
  };
  const chooseColumn = (column) => turn(column === layout.row ? layout.column : layout.row, column);

  const slice = (axis) =>
    h(
      "label",
      {},
      `axis ${axis} at`,
      numberField(
        { min: 0, max: shape[axis] - 1, value: layout.at[axis], "data-key": `slice ${axis}` },
        (at) => {
          const now = session.camera(shape).layout;
          session.moveCamera(shape, { layout: { ...now, at: now.at.with(axis, at) } });
        },
      ),
    );

  return [
    h("label", {}, "down", menu("Rows", [...long, [null, "folded"]], layout.row, chooseRow)),
    h("label", {}, "across", menu("Columns", long, layout.column, chooseColumn)),
    slicedAxes(layout, shape).map(slice),
  ];
}
