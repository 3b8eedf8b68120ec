// The history of runs. Each can be restored, compared with, or copied as Python code.
import { button, copyText, fill, h } from "../dom.js";
import { duration } from "../format.js";

export function runsView(session, shown) {
  const rows = h("tbody");
  const code = h("div.snippet", { hidden: true });

  async function copy(run) {
    const text = await session.ask("python", { run });
    const copied = await copyText(text);
    const close = () => {
      code.hidden = true;
    };
    const title = `${copied ? "Copied" : "Select and copy"} the Python for run ${run}`;
    code.hidden = false;
    fill(
      code,
      h("header", {}, h("span.title", {}, title), h("span.grow"), button("Close", close)),
      h("pre", { tabindex: 0 }, text),
    );
  }

  function compareSource(run) {
    session.set("baseline", run);
    session.set("tab", "Side by side");
  }

  function row({ id, tone, verdict, change, seconds, kernelSeconds, clock }) {
    const current = id === session.run.id;
    const action = (label, title, act, disabled) =>
      button(label, act, { title, disabled, "data-key": `${label} ${id}` });
    return h(
      "tr",
      { "aria-current": current },
      h("td.figure", {}, String(id)),
      h("td", {}, h(`span.tag.${tone}`, {}, verdict)),
      h("td.wide", {}, h("code", {}, change)),
      h("td.figure", {}, kernelSeconds ? duration(kernelSeconds) : ""),
      h("td.figure", {}, seconds ? duration(seconds) : ""),
      h("td.figure.muted", {}, new Date(clock * 1000).toLocaleTimeString("en-GB")),
      h(
        "td.actions",
        {},
        action("Restore", "Go back to this run", () => session.command("restore", { run: id }), current),
        action("Diff", "Compare its source with the current run's", () => compareSource(id), current),
        action(
          "Outputs",
          "Hold the current outputs against this run's. Later runs keep their own reference.",
          () => session.command("compare", { run: id }),
          current,
        ),
        action("Python", "Copy the Python that reproduces it", () => copy(id)),
      ),
    );
  }

  const head = h("tr");
  shown(["run", "history"], () => {
    const history = session.get("history");
    const timed = history.some(({ kernelSeconds }) => kernelSeconds);
    fill(
      head,
      ["Run", "Verdict", "Change", timed ? "Kernel" : "", "Took", "At", ""].map((name) => h("th", {}, name)),
    );
    fill(rows, history.map(row).reverse());
  });
  return h("div.pane.runs", {}, h("div.scroll", {}, h("table", {}, h("thead", {}, head), rows)), code);
}
