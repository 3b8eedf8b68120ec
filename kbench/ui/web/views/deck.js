// The tabs under the maps. The source stays on the left of those that refer to it.
import { fill, h, tabs } from "../dom.js";
import { detailsView } from "./details.js";
import { editableSourceView } from "./editing.js";
import { explanationView } from "./explanation.js";
import { memoryView } from "./memory.js";
import { passesView } from "./passes.js";
import { pipelineView } from "./pipeline.js";
import { runsView } from "./runs.js";
import { sideBySideView } from "./sidebyside.js";
import { stepperView } from "./stepper.js";
import { suspectsView } from "./suspects.js";
import { trialsView } from "./trials.js";

const hasPipeline = ({ launches }) => launches.some((launch) => launch.hasPipeline);

// A view is a function of the session and `shown`, a version of `session.watch` that fires only while its tab
// is open.
const TABS = [
  { name: "Explanation", view: explanationView, source: true },
  { name: "Suspects", view: suspectsView, source: true },
  { name: "Stepper", view: stepperView, source: true },
  { name: "Memory", view: memoryView, source: true },
  { name: "Pipeline", view: pipelineView, source: true, needs: hasPipeline },
  { name: "Side by side", view: sideBySideView, source: true },
  { name: "Passes", view: passesView },
  { name: "Runs", view: runsView, live: true },
  { name: "Trials", view: trialsView, live: true },
  { name: "Details", view: detailsView },
];

function openingTab({ run, located }) {
  if (run.ok) return "Side by side";
  if (run.findings[0]?.kind === "hang" && hasPipeline(run)) return "Pipeline";
  return located ? "Suspects" : "Explanation";
}

export function deckView(session) {
  const source = editableSourceView(session);
  const strip = h("nav");
  const body = h("div.panes", { role: "tabpanel" }, source.element);
  const built = new Map();

  function build({ name, view }) {
    const shown = (keys, listener) =>
      session.watch([...keys, "tab"], () => session.get("tab") === name && listener());
    built.set(name, body.appendChild(view(session, shown)));
  }

  session.set("tab", session.get("chosenTab") ?? openingTab(session));
  const choose = (name) => {
    session.set("chosenTab", name);
    session.set("tab", name);
  };
  let trials = session.get("trials");
  session.watch(["trials"], () => {
    if (session.get("trials") !== trials) session.set("tab", "Trials");
    trials = session.get("trials");
  });
  session.watch(["tab", "history", "run"], () => {
    const offered = TABS.filter(
      ({ live, needs }) => (session.host.live || !live) && (!needs || needs(session.run)),
    );
    const tab = offered.find(({ name }) => name === session.get("tab"));
    if (!tab) return session.set("tab", openingTab(session));
    const runs = session.get("history").length;
    const label = (name) => [name, name === "Runs" && runs > 1 && h("span.tally", {}, String(runs))];
    const options = offered.map(({ name }) => [name, label(name)]);
    fill(strip, tabs("Views", options, tab.name, choose));
    const returning = source.element.hidden && tab.source;
    source.element.hidden = !tab.source;
    if (!built.has(tab.name)) build(tab);
    for (const [name, element] of built) element.hidden = name !== tab.name;
    if (returning) source.follow();
  });
  return h("section.card.deck", {}, strip, body);
}
