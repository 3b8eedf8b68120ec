// Who wrote each element.
import { css, faded, hasRun, STATE } from "../colours.js";
import { fill, h, tabs } from "../dom.js";
import { coordinates, launchName } from "../format.js";
import { placesOf } from "../links.js";
import { arrayMap } from "../parts/map.js";
import { fileOfWriter, selectElement } from "../selection.js";
import { blockView } from "./block.js";
import { swatch } from "./legend.js";

const WARP = 32;
const GROUPS = {
  block: (patch, at) => patch.block[at],
  warp: (patch, at) => Math.floor(patch.thread[at] / WARP),
  lane: (patch, at) => patch.thread[at] % WARP,
  line: (patch, at) => patch.line[at],
};
const KEYED = 5;
/** With more groups than this, colours that repeat would only show false stripes. A ramp shows their order. */
const MOST_TOLD_APART = 128;

/** The sum of its digits, so that the rows of a grid whose width is a multiple of `shades` do not line up. */
const shadeOf = (group, shades) =>
  [...group.toString(shades)].reduce((sum, digit) => sum + Number(digit), 0) % shades;

export function threadMapView(session) {
  let chosen = null;
  const grouping = () =>
    chosen ??
    (session.run.launches.findLast(({ number }) => number !== null).grid.some((extent) => extent > 1)
      ? "block"
      : "warp");

  /** Returns a test for the elements that stay bright: those of the thread or line that the user picked. */
  function spotlight(patch) {
    const { by, launch, block, thread, places } = session.selection;
    if (by === "thread")
      return (at) => patch.launch[at] === launch && patch.block[at] === block && patch.thread[at] === thread;
    // A step or a launch may lie before the ones that wrote this output, and then nothing is dimmed.
    if (by === "step" || by === "launch") {
      const wroteAny = patch.launch.includes(launch);
      return (at) => !wroteAny || patch.launch[at] === launch;
    }
    if (by !== "line") return () => true;
    const related = (line) => {
      const own = placesOf(session.run, fileOfWriter(session.run, patch, patch.line.indexOf(line)), line);
      return own.includes(places[0]) || places.includes(own[0]);
    };
    const lines = new Set([...new Set(patch.line)].filter(related));
    return (at) => lines.size === 0 || lines.has(patch.line[at]);
  }

  const key = h("div.key");
  const map = arrayMap(session, "Thread map", {
    array: () => session.output,
    load: async (fetch) => ({ patch: await fetch("writers") }),
    paint(painter, raster, { patch }) {
      const palette = session.get("palette");
      const by = grouping();
      const groupOf = GROUPS[by];
      const lit = spotlight(patch);
      const visible = raster.picked.filter((at) => at >= 0);
      const ran = visible.filter((at) => hasRun(patch, at));
      // The threads of a launch that stands for a library's op are not the library's own.
      const hasThread = (at) =>
        patch.block[at] >= 0 && session.run.launches[patch.launch[at]].number !== null;
      const written = ran.filter(hasThread);
      // The writers in a version 1 file have no states, and no library's op among them.
      const isAllUnwritten =
        !patch.state || ran.every((at) => hasThread(at) || patch.state[at] === STATE.unwritten);
      const groups = [...new Set(written.map((at) => groupOf(patch, at)))].sort((a, b) => a - b);
      const isRamp = by === "lane" || groups.length > MOST_TOLD_APART;
      const [first, last] = by === "lane" ? [0, WARP - 1] : [groups[0], groups.at(-1)];
      const colourOf = (group) => {
        if (isRamp)
          return palette.values[
            Math.floor(((group - first + 0.5) * palette.values.length) / (last - first + 1))
          ];
        return palette.groups[
          shadeOf(by === "line" || session.run.sampled ? groups.indexOf(group) : group, palette.groups.length)
        ];
      };
      painter.cells(raster, (_, at) => {
        if (!hasRun(patch, at)) return palette.notRun;
        const colour = hasThread(at) ? colourOf(groupOf(patch, at)) : palette.unwritten;
        return lit(at) ? colour : faded(colour);
      });
      const spread = Array.from(
        { length: KEYED },
        (_, at) => groups[Math.round((at * (groups.length - 1)) / (KEYED - 1))],
      );
      const keyed =
        groups.length <= KEYED + 1 ? groups : isRamp ? spread : [...groups.slice(0, KEYED), null, last];
      fill(
        key,
        groups.length > 0 && h("span", {}, by),
        keyed.map((group) =>
          group === null ? h("span", {}, "…") : swatch(css(colourOf(group)), String(group)),
        ),
        written.length < ran.length &&
          swatch(css(palette.unwritten), isAllUnwritten ? "unwritten" : "not by a kernel's thread"),
        ran.length < visible.length && swatch(css(palette.notRun), "not run"),
      );
    },
    describe(patch, at) {
      if (!hasRun(patch, at)) return [["writer", "not run"]];
      if (patch.block[at] < 0) return [["writer", "none"]];
      const launch = session.run.launches[patch.launch[at]];
      if (launch.number === null) return [["writer", launch.name]];
      return [
        ...(session.run.launchList ? [["writer", launchName(session.run, patch.launch[at])]] : []),
        ["block", coordinates(patch.block[at], launch.grid)],
        ["thread", coordinates(patch.thread[at], launch.block)],
        ["warp, lane", `${GROUPS.warp(patch, at)}, ${GROUPS.lane(patch, at)}`],
        ["line", String(patch.line[at])],
      ];
    },
    choose: (index) => selectElement(session, session.selection.output, index),
  });

  const header = h("header");
  function drawHeader() {
    const options = Object.keys(GROUPS).map((name) => [name, name[0].toUpperCase() + name.slice(1)]);
    const choose = (name) => {
      chosen = name;
      drawHeader();
      map.draw();
    };
    fill(
      header,
      h("h3", {}, "Threads"),
      h("span.grow"),
      session.output && tabs("Colour by", options, grouping(), choose),
    );
  }

  let showing;
  session.watch(["run", "selection"], () => {
    const now = `${session.run.id} ${session.selection.output}`;
    if (now === showing) return;
    showing = now;
    drawHeader();
    map.reload();
  });
  return h(
    "section.card.threadmap",
    { "aria-label": "Threads" },
    header,
    map.element,
    key,
    blockView(session),
  );
}
