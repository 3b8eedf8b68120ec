// Small pictures of which elements of an array were touched.
import { h } from "../dom.js";
import { count } from "../format.js";

const PARTS = {
  both: "needed and used",
  used: "used",
  missed: "needed, not used",
  surplus: "used, not needed",
};

/** `footprints` has a footprint for each class of mark. Later ones are drawn over earlier ones. */
export function plan(selector, [rows, columns], footprints) {
  const share = (part, whole) => `${(100 * part) / whole}%`;
  const marks = ([kind, { runs }]) =>
    runs.map(([row, from, to]) =>
      h(`i.${kind}`, {
        style: {
          top: share(row, rows),
          height: share(1, rows),
          left: share(from, columns),
          width: share(to - from, columns),
        },
      }),
    );
  const style = { height: `${Math.max(rows > 1 ? 26 : 16, Math.min(rows * 5, 96))}px` };
  return h(selector, { style }, Object.entries(footprints).map(marks));
}

/** What the reference needs of one input, and what the kernel used, drawn over each other. */
export function overlay({ element, shape, window, cells, parts }) {
  const found = Object.entries(parts).filter(([, part]) => part.count > 0);
  const legend = ([kind, part]) =>
    h(
      "p",
      {},
      h("span.swatch", {}, h(`i.${kind}`), `${count(part.count)} ${PARTS[kind]}`),
      h("span", {}, "within ", h("code", {}, part.first)),
    );
  return h(
    "section.footprint.overlay",
    {},
    h(
      "p",
      {},
      h("code", {}, h("b", {}, window)),
      h("span", {}, `of [${shape.join(", ")}], for `, h("code", {}, element)),
      found.length === 0 && h("span", {}, parts.used ? "not used" : "neither needed nor used"),
    ),
    found.length > 0 && plan("div.plan", cells, parts),
    found.map(legend),
  );
}
