// Every stage of the build: its time, its text, what it changed, and whether it is the one that went wrong.
import { fill, h, prose, refresher, reveal, tabs } from "../dom.js";
import { duration } from "../format.js";
import { diff, loadDiff } from "../parts/diff.js";
import { listing, textOf } from "../parts/listing.js";

export function passesView(session, shown) {
  const list = h("div.stages", { role: "group", "aria-label": "Stages" });
  const search = h("input", {
    type: "search",
    placeholder: "Search all stages",
    "aria-label": "Search all stages",
  });
  const header = h("header");
  const body = h("div.pane");
  const code = listing(session, "The stage's text");
  let picked = null;
  let mode = "text";
  let guilty = null;
  let hits = null;

  // A pick outlasts a rerun, in which its stage may lie elsewhere. A pass may also come twice.
  const identities = () =>
    session.kernel.stages.map(
      ({ name }, at, all) => `${name} ${all.slice(0, at).filter((each) => each.name === name).length}`,
    );
  const position = () => {
    const named = identities().indexOf(picked);
    return named >= 0 ? named : (guilty ?? 0);
  };
  const side = (at) => ({ run: session.run.id, kernel: session.kernel.index, document: `stage ${at}` });
  const matches = (line) =>
    search.value !== "" && textOf(line).toLowerCase().includes(search.value.toLowerCase());

  const refresh = refresher(
    body,
    () => {
      const at = position();
      return mode === "diff" && at > 0
        ? loadDiff(session, side(at - 1), side(at))
        : session.ask("document", side(at));
    },
    (loaded) => {
      if (loaded.changes) return fill(body, diff(loaded));
      fill(body, code.element);
      const found = code.show(loaded).filter((_, at) => matches(loaded.lines[at]));
      for (const row of found) row.classList.add("found");
      if (found.length > 0) reveal(code.element, found[0]);
    },
  );

  function draw() {
    const { stages } = session.kernel;
    const chosen = position();
    const entry = ({ name, seconds, changed }, at) =>
      h(
        changed ? "button.stage" : "button.stage.idle",
        {
          "aria-current": at === chosen,
          "data-key": `stage ${at}`,
          title: changed ? name : `${name} changed nothing`,
          onclick: () => {
            picked = identities()[at];
            draw();
          },
        },
        h("span.name", {}, name),
        at === guilty && h("span.tag.bad", {}, "first wrong"),
        hits?.[at] > 0 && h("span.tag.hint", {}, String(hits[at])),
        h("span.time", {}, seconds ? duration(seconds) : ""),
      );
    const setMode = (next) => {
      mode = next;
      draw();
    };
    const modes = [
      ["text", "Text"],
      ["diff", "Changes"],
    ];
    fill(list, stages.map(entry));
    fill(
      header,
      h("span.title", {}, stages[chosen].name),
      h("span.grow"),
      chosen > 0 && tabs("Show", modes, mode, setMode),
    );
    refresh();
  }

  const count = refresher(
    list,
    () =>
      Promise.all(session.kernel.stages.map((_, at) => search.value && session.ask("document", side(at)))),
    (documents) => {
      hits = documents.map(({ lines = [] }) => lines.filter(matches).length);
      if (search.value) mode = "text";
      if (!hits[position()]) picked = identities()[hits.findIndex(Boolean)] ?? picked;
      draw();
    },
  );
  search.addEventListener("input", count);

  const verdict = h("p.note.blame");
  const bisect = refresher(
    verdict,
    async () => (session.run.bisectable ? session.ask("bisect") : null),
    (culprit) => {
      if (!culprit) return;
      const { stage, message } = culprit;
      fill(verdict, h("b", {}, `First wrong after ${session.kernel.stages[stage].name}. `), prose(message));
      guilty = stage;
      if (guilty !== null && picked === null) mode = "diff";
      draw();
      reveal(list, list.children[position()]);
    },
  );

  shown(["run", "kernel"], () => {
    guilty = null;
    fill(verdict);
    draw();
    if (search.value) count();
    bisect();
  });
  return h(
    "div.passes",
    {},
    h("div.pane", {}, h("header", {}, search), list),
    h("div.pane", {}, header, verdict, body),
  );
}
