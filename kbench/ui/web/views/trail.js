// The selected element in one line: its value, the thread that wrote it, and the line.
import { hasRun, STATE } from "../colours.js";
import { button, fill, h, refresher } from "../dom.js";
import { brief, exactly, launchName, lineName, subscript, threadName } from "../format.js";
import { runBlockOf } from "../samples.js";
import { selectLine, selectThread, writerOf } from "../selection.js";

function values({ patch, at }, runIt) {
  if (!hasRun(patch, at)) return [h("span.muted", {}, "was not run: no block of the sample wrote it"), runIt];
  const state = patch.state[at];
  return [
    state === STATE.unwritten ? " is " : " = ",
    h(
      state === STATE.ok ? "code" : "code.wrong",
      {},
      state === STATE.unwritten ? "unwritten" : exactly(patch, "value", at),
    ),
    patch.reference && [
      h("span.muted", {}, "expected"),
      h(
        "code",
        { title: exactly(patch, "reference", at) },
        exactly(patch, "reference", at, patch.value.BYTES_PER_ELEMENT),
      ),
      h("span.muted", {}, `± ${brief(patch.allowed[at])}`),
    ],
  ];
}

export function trailView(session) {
  const element = h("div.trail", { role: "status", "aria-label": "Selected element" });
  const value = h("span.element");
  const author = h("span.writer");

  const runIt = button("Run its block", () => runBlockOf(session, session.output, session.selection.index));

  const showValue = refresher(
    value,
    async () => {
      const { output, selection } = session;
      return {
        name: subscript(output, selection.index),
        found: await session.element("values", output, selection.index),
      };
    },
    ({ name, found }) =>
      fill(
        value,
        h("code.name", {}, name),
        found ? values(found, session.canExtend && runIt) : h("span.muted", {}, "is left out of this copy"),
      ),
  );
  const showWriter = refresher(
    author,
    async () => ({
      run: session.run,
      writer: await writerOf(session, session.output, session.selection.index),
    }),
    ({ run, writer }) => {
      if (!writer) return fill(author, writer === null && h("span.muted", {}, "No thread wrote it"));
      const { launch, block, thread, line, places } = writer;
      const { number, name, file } = run.launches[launch];
      if (number === null)
        return fill(author, h("span.muted", {}, `written by ${name} at ${lineName({ file, line })}`));
      fill(
        author,
        h("span.muted", {}, `written by ${launchName(run, launch)}`),
        h(
          "button.chip.thread",
          { onclick: () => selectThread(session, { launch, block, thread }) },
          threadName(run.launches[launch], block, thread),
        ),
        [
          h("span.muted", {}, "at"),
          h("button.chip.place", { onclick: () => selectLine(session, places) }, `line ${line}`),
        ],
      );
    },
  );

  let showing;
  session.watch(["run", "selection"], () => {
    const { output, index } = session.selection;
    const now = `${session.run.id} ${output} ${index}`;
    element.hidden = !index;
    if (now === showing || !index) return;
    showing = now;
    showValue();
    showWriter();
  });
  return fill(element, value, h("span.grow"), author);
}
