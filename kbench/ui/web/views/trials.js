// What the last probe or sweep found. A click opens a result as the current run.
import { fill, h, note, prose } from "../dom.js";

const TONES = { ok: "good", refused: "hint" };

export function trialsView(session, shown) {
  const element = h("div.pane.trials");

  const row = ({ label, status, message, figures, best }, number) =>
    h(
      "tr.choice",
      { onclick: () => session.command("open", { trial: number }) },
      h("td.label", {}, h("button.link", { title: "Open this result" }, h("code", {}, label))),
      h(
        "td",
        {},
        h(`span.tag.${TONES[status] ?? "bad"}`, {}, status),
        best && h("span.tag.accent", {}, "best"),
      ),
      figures.map((figure) => h("td.figure", {}, figure)),
      h("td.wide.muted", { title: message }, h("div.clamped", {}, prose(message))),
    );

  shown(["trials"], () => {
    const trials = session.get("trials");
    if (!trials) {
      fill(
        element,
        note(
          "Probe tries hostile inputs, and Sweep every combination of settings. Both are under More, among the controls.",
        ),
      );
      return;
    }
    const head = h(
      "tr",
      {},
      trials.columns.map((name) => h("th", {}, name)),
    );
    fill(
      element,
      h("header", {}, h("span.title", {}, trials.title)),
      trials.rows.length > 0 &&
        h("div.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, trials.rows.map(row)))),
    );
  });
  return element;
}
