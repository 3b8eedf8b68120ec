// The answer: passed or failed, the root cause and its line. Then the rest of the findings, and the hints.
import { button, fill, h } from "../dom.js";
import { launchName, plural } from "../format.js";
import { findingWords, hintWords, uncheckedLine } from "../parts/findings.js";
import { selectFinding, selectStep } from "../selection.js";
import { canSearch, findTheLine } from "./suspects.js";

const FOLLOW_FINDINGS = ["Stepper", "Memory", "Pipeline"];

/** The tone and the word of a run's verdict. */
export function badge({ ok, differs, against, sampled, isPartlyChecked }) {
  if (against && (ok || differs))
    return ["hint", ok ? `Same as run ${against}` : `Differs from run ${against}`];
  if (!ok) return ["bad", "Failed"];
  if (differs) return ["hint", "Test failed"];
  return isPartlyChecked ? ["hint", "Partly checked"] : ["good", sampled ? "Sample passed" : "Passed"];
}

/** Whether the controls or the editor may hold something that the run on show knows nothing of. */
export const isOutdated = (session) => Boolean(session.get("outage") || session.get("status").error);

export function verdictView(session) {
  const element = h("section.verdict", { "aria-label": "Verdict" });
  const find = button("Find the line", () => findTheLine(session), {
    class: "button primary",
    title: "Name the lines that may be at fault, and search for a small edit that makes the run pass",
  });
  let open = false;

  function explain(number) {
    selectFinding(session, number);
    if (!FOLLOW_FINDINGS.includes(session.get("tab"))) session.set("tab", "Explanation");
  }
  const finding = (found, number) =>
    h(
      number === 0 ? "button.finding.cause" : "button.finding",
      { "data-finding": number, onclick: () => explain(number) },
      findingWords(found, found.launch != null && launchName(session.run, found.launch)),
    );
  const hint = (given) =>
    h("button.finding", { onclick: () => selectStep(session, given) }, hintWords(given));

  session.watch(["run"], () => {
    const { run } = session;
    const [cause, ...others] = run.findings.map(finding);
    const rest = [...others, ...run.hints.map(hint)];
    const summary = [
      others.length && plural(others.length, "more finding"),
      run.hints.length && plural(run.hints.length, "hint"),
    ];
    const ontoggle = ({ target }) => {
      open = target.open;
    };
    const [tone, word] = badge(run);
    element.dataset.tone = tone;
    element.dataset.run = run.id;
    fill(
      element,
      h(
        "div.headline",
        { role: "status" },
        h("span.badge", {}, word),
        h("h2", {}, run.name),
        h("span.tally", {}, run.tally),
        canSearch(session) && find,
        h("span.grow"),
        h("span.meta", {}, run.setting),
      ),
      cause,
      run.notes?.map((sentence) => h("p.finding.muted", {}, sentence)),
      run.unchecked.map(uncheckedLine),
      rest.length > 0 &&
        h("details", { open, ontoggle }, h("summary", {}, summary.filter(Boolean).join(", ")), rest),
    );
  });
  session.watch(["status", "outage"], () => {
    find.disabled = Boolean(session.get("status").activity || session.get("outage"));
    element.classList.toggle("outdated", isOutdated(session));
  });
  session.watch(["run", "selection"], () => {
    for (const each of element.querySelectorAll("[data-finding]")) {
      each.ariaCurrent = Number(each.dataset.finding) === session.selection.finding;
    }
  });
  return element;
}
