// What the search for the line has found: suspects, edits that make the run pass, and the inputs that were used.
import { button, download, fill, h, note, prose } from "../dom.js";
import { fileName, plural } from "../format.js";
import { hunk } from "../parts/diff.js";
import { uncheckedLine } from "../parts/findings.js";
import { overlay } from "../parts/overlay.js";
import { selectStep } from "../selection.js";

const LONG_SEARCH = 600;

export const canSearch = ({ host, run }) =>
  host.live && !run.ok && !run.against && run.kernels.some(({ canEdit }) => canEdit);

export function findTheLine(session) {
  session.set("tab", "Suspects");
  session.command("locate");
}

function outcome({ isSearching, editsTried, suspects, repairs }) {
  if (isSearching) return "Searching…";
  const inVain = editsTried > 0 && repairs.length === 0 ? ", and none makes it pass" : "";
  return `Tried ${plural(editsTried, "edit")}${inVain}.${suspects.length > 0 ? "" : " No line stands out."}`;
}

async function saveReport(session) {
  const page = await session.host.send({ type: "report", run: session.run.id });
  download(`${session.run.name}.html`, page);
}

export function suspectsView(session, shown) {
  const { live } = session.host;
  const header = h("header");
  const problem = h("div", { role: "alert" });
  const body = h("div.scroll");
  let searched = null;

  function goTo(found) {
    const launch = session.run.launches.findLastIndex(
      ({ kernel, number }) => kernel === found.kernel && number !== null,
    );
    const isElsewhere = launch >= 0 && found.kernel !== session.get("kernel");
    selectStep(session, found, isElsewhere ? { launch, block: 0, thread: 0 } : {});
  }
  const chip = (found) =>
    h("button.chip", { onclick: () => goTo(found) }, `${fileName(found.file)}:${found.line}`);

  const suspect = (found) =>
    h(
      "section.suspect",
      {},
      h(
        "p.heading",
        {},
        chip(found),
        found.isGuess ? h("span.tag.hint", {}, "a guess") : h("span.tag.bad", {}, "suspect"),
        h("code.statement", { title: found.text }, found.text),
      ),
      h("p", {}, prose(found.evidence)),
    );

  const repair = (found, at) =>
    h(
      "section.repair",
      {},
      h(
        "p.heading",
        {},
        h("span.grow", {}, h("b", {}, `This edit ${at ? "also " : ""}makes it pass`), `, ${found.tried}.`),
        live &&
          button("Try it", () => session.set("repair", found), {
            "data-key": `Try ${at}`,
            title: "Put this edit in the editor and run it. Your file stays as it is.",
          }),
      ),
      found.hunks.map(hunk),
    );

  shown(["run", "located"], () => {
    const { run, located } = session;
    const save = () => saveReport(session).catch((error) => fill(problem, note(error.message)));
    fill(
      header,
      h("span.title", { role: "status" }, located ? outcome(located) : "Suspects"),
      h("span.grow"),
      live &&
        located &&
        !located.isSearching && [
          located.repairs.length === 0 &&
            button("Search longer", () => session.command("locate", { seconds: LONG_SEARCH }), {
              title: `Search afresh, for up to ${LONG_SEARCH / 60} minutes`,
            }),
          button("Save report", save),
        ],
    );
    fill(problem);
    if (located) {
      searched = run.id;
      fill(
        body,
        located.suspects.map(suspect),
        located.repairs.map(repair),
        located.repairs.length > 0 && note("An edit that passes need not be what you meant. Read it first."),
        located.inputs.map(overlay),
        located.unchecked.map(uncheckedLine),
      );
      return;
    }
    const advice = live
      ? "“Find the line” names the lines that may be at fault, and searches for a small edit that makes the run pass."
      : "No search was made. Call kb.locate(run) before you write the report.";
    const back = () => session.command("restore", { run: searched });
    fill(
      body,
      note(run.ok ? "This run has no finding." : advice),
      canSearch(session) &&
        h(
          "p.note",
          {},
          button("Start the search", () => findTheLine(session)),
        ),
      searched && h("p.note", {}, button(`Back to run ${searched}`, back)),
    );
  });
  return h("div.pane.suspects", {}, header, problem, body);
}
