// Why the selected element has its value: the verdict, the story and its history. Above it, the finding in question.
import { STATE } from "../colours.js";
import { button, fill, h, note, oneAtATime, prose, refresher } from "../dom.js";
import { homeOf, lineName, subscript } from "../format.js";
import { tree } from "../parts/tree.js";
import { selectElement, selectFinding, selectStep, writerOf } from "../selection.js";

const VERDICTS = {
  correct: ["good", "correct"],
  fault: ["bad", "fault"],
  logic: ["bad", "logic error"],
  rounding: ["hint", "rounding"],
  unknown: ["hint", "undecided"],
};
const STATES = Object.fromEntries(
  Object.entries({ ok: "right", wrong: "wrong", nan: "NaN", inf: "Inf", unwritten: "unwritten" }).map(
    ([name, word]) => [STATE[name], word],
  ),
);

/** A report that lacks an element's explanation has that of one like it. Resolves to null if it has none. */
async function standIn(session, output, index) {
  const [likes, found, writer] = await Promise.all([
    session.ask("likes", { array: output.id }).catch(() => []),
    session.element("values", output, index),
    writerOf(session, output, index),
  ]);
  const state = found?.patch.state[found.at];
  const isOfLine = ({ launch, line }) => launch === writer?.launch && line === writer?.line;
  const alike = likes.filter((like) => like.state === state);
  for (const like of [...alike.filter(isOfLine), ...alike]) {
    const asked = { array: output.id, index: like.index };
    const answer = await session.ask("explain", asked).catch(() => null);
    const kinship = `is ${STATES[state]} too${isOfLine(like) ? `, and was also written on line ${like.line}` : ""}`;
    const caveat = `This copy has no explanation of ${subscript(output, index)}. This one ${kinship}, but its history may differ.`;
    if (answer) return { asked, answer, caveat };
  }
  return null;
}

/** A finding in full, with the ways to look into it. */
function concern(session, number, lead) {
  const { run } = session;
  const found = run.findings[number];
  const { kind, message, thread, related } = found;
  const goTo = (tab) => () => {
    selectFinding(session, number);
    session.set("tab", tab);
  };
  const lines = [found, ...related].filter(({ line }) => line > 0);
  return [
    h("p", {}, lead && h("b", {}, lead), h("span.tag.bad", {}, kind), " ", prose(message)),
    h(
      "p.ways",
      {},
      lines.map((at) =>
        h("button.chip", { onclick: () => selectStep(session, at) }, lineName(at, homeOf(run))),
      ),
      thread && [button("Step to it", goTo("Stepper")), button("Its accesses", goTo("Memory"))],
    ),
  ];
}

export function explanationView(session, shown) {
  const finding = h("div.concern.bad", { hidden: true });
  const element = h("div.pane.explanation");
  let explained = null;
  let clicked = null;

  /** A finding that the story tells of anyway is not repeated. */
  function drawFinding() {
    const { run } = session;
    const isRight = explained?.verdict === "correct" && run.findings.length > 0;
    const number = clicked ?? (isRight || !session.selection.index ? 0 : null);
    const message = run.findings[number]?.message;
    finding.hidden =
      !message || Boolean(clicked === null && explained?.story.some((each) => each.includes(message)));
    const lead = clicked === null && isRight && "The element below is right, but the run failed. ";
    fill(finding, !finding.hidden && concern(session, number, lead));
  }

  function draw({ run, output, asked, answer, caveat }) {
    const { verdict, story, culprit, neighbours } = answer;
    const [tone, word] = answer.ran === false ? ["hint", "not run"] : VERDICTS[verdict];
    const neighbour = ({ element: name, index, block, thread, line }) =>
      h(
        "p",
        {},
        h("button.link", { onclick: () => selectElement(session, output.id, index) }, h("code", {}, name)),
        h("span.muted", {}, ` by block (${block}), thread (${thread}), at line ${line}`),
      );
    fill(
      element,
      h(
        "header",
        {},
        h("code.title", {}, subscript(output, asked.index)),
        h(tone === "good" && !run.ok ? "span.tag" : `span.tag.${tone}`, {}, word),
        h("span.grow"),
        culprit &&
          h(
            "button.chip",
            { onclick: () => selectStep(session, culprit) },
            `cause: ${lineName(culprit, homeOf(run))}`,
          ),
      ),
      caveat && h("p.concern.hint", {}, caveat),
      h(
        "div.scroll",
        {},
        h(
          "div.story",
          {},
          story.map((sentence) => h("p", {}, prose(sentence))),
          neighbours.map(neighbour),
        ),
        tree(session, run, asked, answer.tree),
      ),
    );
    explained = answer;
    drawFinding();
  }

  const refresh = oneAtATime(
    refresher(
      element,
      async () => {
        const { run, output, selection } = session;
        if (!selection.index) throw new Error("This run has no element to explain.");
        const wanted = { array: output.id, index: selection.index };
        try {
          return { run, output, asked: wanted, answer: await session.ask("explain", wanted) };
        } catch (error) {
          const other = !session.host.live && (await standIn(session, output, selection.index));
          if (!other) throw error;
          return { run, output, ...other };
        }
      },
      draw,
    ),
  );

  fill(element, note("Replaying the kernel…"));
  let showing;
  shown(["run", "selection"], () => {
    const { by, output, index, finding: chosen } = session.selection;
    const now = `${session.run.id} ${output} ${index}`;
    if (now !== showing) {
      explained = null;
      refresh();
    }
    showing = now;
    // Going to one of its lines does not put the finding away.
    if (by !== "step") clicked = by === "finding" ? chosen : null;
    drawFinding();
  });
  return h("div.pane", {}, finding, element);
}
