// Puts the views together. A host is {live, get(key), on(key, listener), send(request) → promise}.
import { fill, h } from "./dom.js";
import { followRuns } from "./selection.js";
import { HOST_KEYS, Session } from "./session.js";
import { watchTheme } from "./theme.js";
import { deckView } from "./views/deck.js";
import { heatmapView } from "./views/heatmap.js";
import { opView } from "./views/op.js";
import { programView } from "./views/program.js";
import { statusView } from "./views/status.js";
import { threadMapView } from "./views/threadmap.js";
import { trailView } from "./views/trail.js";
import { verdictView } from "./views/verdict.js";

function runViews(session, step) {
  followRuns(session, step);
  const leftOut = session.host.live ? [] : session.host.get("leftOut");
  return [
    statusView(session),
    verdictView(session),
    opView(session),
    h(
      "div.maps",
      { hidden: session.run.arrays.length === 0 },
      heatmapView(session),
      threadMapView(session),
      trailView(session),
    ),
    deckView(session),
    leftOut.length > 0 && h("footer", {}, h("b", {}, "Left out of this copy. "), leftOut.join(" ")),
  ];
}

/** Returns a function that removes the workbench again. */
export function mount(el, host) {
  const closing = new AbortController();
  const info = host.get("program");
  const program = info && programView(info, show);
  const slot = h("div.run");
  const root = h("div.workbench", {}, program?.elements, slot);
  let session = null;
  let chosenTab = null;
  let arrival = null;
  watchTheme((theme) => {
    root.dataset.theme = theme;
    session?.setTheme(theme);
  }, closing.signal);

  /** Asks for one of a program's runs. It opens on `step` of a history, if that is given. */
  function show(position, step = null) {
    arrival = step && { position, step };
    host.send({ type: "show", position }).catch((error) => host.get("outage") || reportError(error));
  }

  // Each launch of a program has a session of its own, since no selection or answer carries over.
  function start() {
    const run = host.get("run");
    chosenTab = session?.get("chosenTab") ?? chosenTab;
    session?.close();
    session = run && !run.isAbsent ? new Session(host, { chosenTab, show: program && show }) : null;
    session?.setTheme(root.dataset.theme);
    fill(
      slot,
      session && runViews(session, arrival && arrival.position === run.position ? arrival.step : null),
    );
    program?.mark(run);
  }
  for (const key of HOST_KEYS) {
    host.on(key, () => {
      if (closing.signal.aborted) return;
      const value = host.get(key);
      if (key === "run" && (!session || value.position !== session.run.position)) start();
      else session?.set(key, value);
    });
  }
  start();

  // A shadow root keeps the page's styles out, and ours in.
  // The attribute stops a notebook from taking the arrow keys, and letters such as "d", as its own commands.
  const shell = h("div.kbench-views", { "data-lm-suppress-shortcuts": true });
  shell.attachShadow({ mode: "open" }).append(h("style", {}, import.meta.styles), root);
  el.append(shell);
  return () => {
    closing.abort();
    session?.close();
    shell.remove();
  };
}
