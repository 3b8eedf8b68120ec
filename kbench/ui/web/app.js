// Puts the views together. A host is {live, get(key), on(key, listener), send(request) → promise}.
import { h } from "./dom.js";
import { followRuns } from "./selection.js";
import { Session } from "./session.js";
import { watchTheme } from "./theme.js";
import { deckView } from "./views/deck.js";
import { heatmapView } from "./views/heatmap.js";
import { statusView } from "./views/status.js";
import { threadMapView } from "./views/threadmap.js";
import { trailView } from "./views/trail.js";
import { verdictView } from "./views/verdict.js";

/** Returns a function that removes the workbench again. */
export function mount(el, host) {
  const session = new Session(host);
  const root = h("div.workbench");
  watchTheme((theme) => {
    root.dataset.theme = theme;
    session.setTheme(theme);
  }, session.signal);
  followRuns(session);

  const leftOut = host.live ? [] : host.get("leftOut");
  root.append(
    statusView(session),
    verdictView(session),
    h(
      "div.maps",
      { hidden: session.run.arrays.length === 0 },
      heatmapView(session),
      threadMapView(session),
      trailView(session),
    ),
    deckView(session),
    leftOut.length > 0 ? h("footer", {}, h("b", {}, "Left out of this copy. "), leftOut.join(" ")) : "",
  );

  // A shadow root keeps the page's styles out, and ours in.
  // The attribute stops a notebook from taking the arrow keys, and letters such as "d", as its own commands.
  const shell = h("div.kbench-views", { "data-lm-suppress-shortcuts": true });
  shell.attachShadow({ mode: "open" }).append(h("style", {}, import.meta.styles), root);
  el.append(shell);
  return () => {
    session.close();
    shell.remove();
  };
}
