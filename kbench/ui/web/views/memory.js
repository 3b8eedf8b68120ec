// What the selected thread, its warp or its block read and wrote in each array and in shared memory, and where they strayed.
import { fill, h, oneAtATime, refresher, tabs } from "../dom.js";
import { coordinates, count, homeOf, launchName, lineName, plural, threadName } from "../format.js";
import { fileOf, lineOf } from "../links.js";
import { plan } from "../parts/overlay.js";
import { selectStep } from "../selection.js";

const SCOPES = [
  ["thread", "Thread"],
  ["warp", "Warp"],
  ["block", "Block"],
];
const WARP = 32;

const ends = (selector, first, last, middle) =>
  h(
    selector,
    {},
    h("span", {}, first),
    middle && h("span", {}, middle),
    last !== first && h("span", {}, last),
  );

/** The last axis runs across, and all others down. */
function axes(window) {
  if (!window?.length) return null;
  const corners = (spans) => [0, 1].map((end) => spans.map((span) => span[end]).join(", "));
  return [
    ends("div.across", ...corners(window.slice(-1))),
    window.length > 1 && ends("div.down", ...corners(window.slice(0, -1))),
  ];
}

function lineChip(session, place) {
  const origin = { file: fileOf(place), line: lineOf(place) };
  return h(
    "button.chip",
    { onclick: () => selectStep(session, origin) },
    lineName(origin, homeOf(session.run)),
  );
}

function bankChart(session, { place, isRead, conflicts, words }) {
  const most = Math.max(...words);
  const bar = (wanted, bank) =>
    h("i", {
      title: `bank ${bank}: ${plural(wanted, "word")}`,
      style: { height: `${(100 * wanted) / most}%` },
    });
  const cost = conflicts ? `has ${plural(conflicts, "bank conflict")}` : "has no bank conflict";
  return [
    h(
      "p",
      {},
      h("span", {}, `The warp's worst ${isRead ? "read" : "write"} ${cost}`),
      lineChip(session, place),
    ),
    h(
      "div.chart",
      {},
      ends("div.across", "0", String(words.length - 1), "words wanted of each bank"),
      ends("div.down", String(most), "0"),
      h(conflicts ? "div.banks.hint" : "div.banks", {}, words.map(bar)),
    ),
  ];
}

function footprint(session, { name, type, window, cells, read, written, strays = [], banks }) {
  const summary = ({ count: elements, first }, kind, verb) =>
    elements > 0 &&
    h(
      "p",
      {},
      h("span.swatch", {}, h(`i.${kind}`), `${verb} ${count(elements)}`),
      h("code", {}, first.join(" "), elements > first.length && first.length > 0 && " …"),
    );
  const stray = ({ words, place }) =>
    h(
      "p.astray",
      {},
      h("span.swatch", {}, h("i.stray"), `out of bounds: ${words}`),
      lineChip(session, place),
    );
  const touched = read.count + written.count + strays.length > 0;
  return h(
    "section.footprint",
    {},
    h("p", {}, h("code", {}, h("b", {}, name)), h("code", {}, type), !touched && h("span", {}, "untouched")),
    touched &&
      type &&
      h(
        "div.chart",
        {},
        axes(window),
        // An element that is both read and written shows half of each colour.
        plan(read.count && written.count ? "div.plan.both" : "div.plan", cells, { read, written }),
        strays.some(({ isBefore }) => isBefore) && h("i.stray.before", { title: "Before its start" }),
        strays.some(({ isAfter }) => isAfter) && h("i.stray", { title: "Past its end" }),
      ),
    strays.map(stray),
    summary(read, "read", "reads"),
    summary(written, "written", "writes"),
    banks && bankChart(session, banks),
  );
}

export function memoryView(session, shown) {
  const title = h("span.title");
  const scopes = h("span");
  const body = h("div.scroll.memory");
  let scope = "thread";

  const refresh = oneAtATime(
    refresher(
      body,
      async () => {
        const { launch, block, thread } = session.selection;
        if (block === null) throw new Error("Select a thread, or an element that one wrote.");
        const shape = session.run.launches[launch];
        const warp = Math.floor(thread / WARP);
        const whole = `block ${coordinates(block, shape.grid)}`;
        const [name, part] = {
          thread: [threadName(shape, block, thread), { thread }],
          warp: [`${whole}, warp ${warp}`, { warp }],
          block: [whole, {}],
        }[scope];
        fill(title, [launchName(session.run, launch), name].filter(Boolean).join(": "));
        return session.ask("accesses", { launch, block, ...part });
      },
      (arrays) =>
        fill(
          body,
          arrays.map((array) => footprint(session, array)),
        ),
    ),
  );

  function choose(next) {
    scope = next;
    fill(scopes, tabs("Scope", SCOPES, scope, choose));
    refresh();
  }

  let showing;
  shown(["run", "selection"], () => {
    const { launch, block, thread } = session.selection;
    const now = `${session.run.id} ${launch} ${block} ${thread}`;
    if (now !== showing) choose(scope);
    showing = now;
  });
  return h("div.pane", {}, h("header", {}, title, h("span.grow"), scopes), body);
}
