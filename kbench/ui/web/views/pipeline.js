// One block's copies, products, arrivals and waits: by warp, or by mbarrier and phase. In a hang, who waits for what.
import { fill, h, note, oneAtATime, refresher, reveal, tabs } from "../dom.js";
import { coordinates, count, launchName, lineName } from "../format.js";
import { fileOf, lineOf } from "../links.js";
import { chunked } from "../parts/listing.js";
import { selectStep } from "../selection.js";

const WARP = 32;
const ARRANGEMENTS = [
  ["warp", "By warp"],
  ["stage", "By stage"],
];
/** A word for each kind of deed, in the order in which they make up a phase. */
const VERBS = {
  init: "init",
  expect: "expect",
  load: "copy",
  arrive: "arrive",
  wait: "wait",
  product: "wgmma",
  commit: "commit",
  wait_for_groups: "wait for groups",
  store: "bulk store",
  proxy_fence: "proxy fence",
  sync: "barrier",
  cluster_arrive: "cluster arrive",
  cluster_wait: "cluster wait",
};
const ORDER = Object.keys(VERBS);
const STAGE_COLOURS = ["accent", "keyword", "type", "number", "string", "muted"];

const originOf = ({ place }) => ({ file: fileOf(place), line: lineOf(place) });
const phaseOf = ({ barrier, phase }) => (barrier === undefined ? undefined : `${barrier} ${phase}`);
/** Triton's mbarriers have no names but their offsets. */
const briefly = (barriers, at) => barriers[at].replace(/^byte [\d,]+ of \w+/, `mbarrier ${at}`);
const stripe = ({ barrier }) =>
  barrier === undefined ? {} : { borderLeftColor: `var(--${STAGE_COLOURS[barrier % STAGE_COLOURS.length]})` };

function warpsName(warps) {
  const has = (warp) => warps.includes(warp);
  const lasts = warps.filter((warp) => !has(warp + 1));
  const stretch = (first, at) => (first === lasts[at] ? first : `${first}–${lasts[at]}`);
  const stretches = warps.filter((warp) => !has(warp - 1)).map(stretch);
  return `warp${warps.length > 1 ? "s" : ""} ${stretches.join(", ")}`;
}

/** Of [track, deed] pairs, those in which different warps of one block do the same become one. */
function merged(pairs) {
  const keyOf = ([track, deed], at) => {
    const repeats = pairs
      .slice(0, at)
      .filter((pair) => pair[0] === track && pair[1].text === deed.text).length;
    return JSON.stringify([track.block, deed, repeats]);
  };
  return [...Map.groupBy(pairs, keyOf).values()].map((alike) => {
    const [[{ block }, deed]] = alike;
    return [{ block, warps: alike.flatMap(([{ warps }]) => warps).sort((a, b) => a - b) }, deed];
  });
}

/** For each phase of each mbarrier, the [track, deed] pairs that belong to it. */
function phasesOf({ tracks }) {
  const pairs = tracks
    .flatMap((track) => track.deeds.map((deed) => [track, deed]))
    .filter(([, deed]) => phaseOf(deed))
    .sort(
      ([, a], [, b]) =>
        a.barrier - b.barrier || a.phase - b.phase || ORDER.indexOf(a.kind) - ORDER.indexOf(b.kind),
    );
  return Map.groupBy(pairs, ([, deed]) => phaseOf(deed));
}

export function pipelineView(session, shown) {
  const title = h("span.title");
  const arrangements = h("span");
  const body = h("div.scroll.pipeline");
  let arrangement = "warp";
  let loaded = null;
  let chosen = null;

  function choose(track, deed) {
    const { launch, block } = loaded;
    const { thread } = session.selection;
    const isOther = track.block === block && !track.warps.includes(Math.floor(thread / WARP));
    chosen = deed;
    selectStep(session, originOf(deed), isOther ? { launch, block, thread: track.warps[0] * WARP } : {});
  }

  const nameOf = ({ block, warps }) =>
    warpsName(warps) + (block === loaded.block ? "" : ` of block ${block}`);
  const deedButton = (track, deed, ...words) =>
    h(
      deed.isStuck ? "button.deed.stuck" : "button.deed",
      {
        title: `${nameOf(track)}: ${deed.text}`,
        style: stripe(deed),
        "data-phase": phaseOf(deed),
        "data-place": deed.place,
        onclick: () => choose(track, deed),
      },
      h("span.grow", {}, words),
      h(
        "span.at",
        {},
        lineName(originOf(deed), session.run.launches[loaded.launch].file).replace("line ", ":"),
      ),
    );
  const textOf = ({ text, barrier }) =>
    barrier === undefined ? text : text.replace(loaded.barriers[barrier], briefly(loaded.barriers, barrier));
  const inFull = ([track, deed]) => deedButton(track, deed, h("b", {}, nameOf(track)), ": ", textOf(deed));

  function byWarp({ barriers, tracks }) {
    const inBrief = (track) => (deed) =>
      deedButton(
        track,
        deed,
        h("b", {}, VERBS[deed.kind]),
        phaseOf(deed) && ` ${briefly(barriers, deed.barrier)}`,
        phaseOf(deed) &&
          deed.kind !== "init" &&
          h("span.muted", {}, deed.phase < 0 ? " fresh" : ` phase\u00a0${deed.phase}`),
      );
    const column = (track) =>
      h("section.track", {}, h("h3", {}, nameOf(track)), chunked(track.deeds.map(inBrief(track))));
    return h("div.tracks", {}, tracks.map(column));
  }

  function byStage({ barriers, phases }) {
    if (phases.size === 0) return note("This block uses no mbarrier.");
    return [...phases.values()].map((pairs) => {
      const [[, { barrier, phase }]] = pairs;
      const heading = `${briefly(barriers, barrier)}, ${phase < 0 ? "while fresh" : `phase ${phase}`}`;
      return h("section.phase", {}, h("h3", {}, heading), merged(pairs).map(inFull));
    });
  }

  /** Each wait that never ended, and all that its phase got. Waits at mbarriers come first, as the likelier cause. */
  function hang({ tracks, phases }) {
    const stuck = tracks.flatMap((track) =>
      track.deeds.filter(({ isStuck }) => isStuck).map((deed) => [track, deed]),
    );
    if (stuck.length === 0) return null;
    const waits = [...Map.groupBy(stuck, ([, deed]) => phaseOf(deed))].sort(([a], [b]) => !a - !b);
    const wait = ([phase, pairs]) => {
      const got = (phases.get(phase) ?? []).filter(([, { kind }]) => kind !== "wait");
      return [
        merged(pairs).map(inFull),
        phase &&
          h(
            "div.got",
            {},
            h("p.muted", {}, got.length > 0 ? "That phase got only:" : "That phase got nothing."),
            merged(got).map(inFull),
          ),
      ];
    };
    return h("section.phase.hang", {}, h("h3", {}, "Still waiting when the block hung"), waits.map(wait));
  }

  function mark() {
    const { by, places } = session.selection;
    const phase = by === "step" && chosen?.place === places[0] && phaseOf(chosen);
    for (const each of body.querySelectorAll(".deed"))
      each.classList.toggle(
        "linked",
        phase ? each.dataset.phase === phase : each.dataset.place === places[0],
      );
    const first = by === "line" && body.querySelector(".linked");
    if (first) reveal(body, first);
  }

  function draw() {
    fill(arrangements, tabs("Arrange", ARRANGEMENTS, arrangement, arrange));
    if (!loaded) return;
    fill(
      body,
      hang(loaded),
      loaded.tracks.length === 0 && note("This block ran no asynchronous operation."),
      arrangement === "warp" ? byWarp(loaded) : byStage(loaded),
      loaded.leftOut > 0 && note(`${count(loaded.leftOut)} later events are left out.`),
    );
    mark();
  }

  function arrange(next) {
    arrangement = next;
    draw();
  }

  const refresh = oneAtATime(
    refresher(
      body,
      async () => {
        const { run, selection } = session;
        const launch = selection.launch ?? run.launches.findIndex(({ hasPipeline }) => hasPipeline);
        const block = selection.block ?? 0;
        const whole = `block ${coordinates(block, run.launches[launch].grid)}`;
        loaded = null;
        fill(title, [launchName(run, launch), whole].filter(Boolean).join(": "));
        if (!run.launches[launch].hasPipeline) throw new Error("This launch has no asynchronous operation.");
        return { ...(await session.ask("pipeline", { launch, block })), launch, block };
      },
      (answer) => {
        loaded = { ...answer, phases: phasesOf(answer) };
        draw();
      },
    ),
  );

  let showing;
  shown(["run", "selection"], () => {
    const now = `${session.run.id} ${session.selection.launch} ${session.selection.block}`;
    if (now === showing) mark();
    else refresh();
    showing = now;
  });
  return h("div.pane.roomy", {}, h("header", {}, title, h("span.grow"), arrangements), body);
}
