// Walks the selected thread forwards and backwards, a line at a time, with its locals.
import { button, fill, h, note, oneAtATime, refresher } from "../dom.js";
import { count, launchName, threadName } from "../format.js";
import { selectStep } from "../selection.js";

/** What the selection says of the step to open on. ui/snapshots/recorded_replays.py asks in the same way. */
function aimOf({ run, selection }) {
  const { by, output, index, places, finding, made } = selection;
  const found = run.findings[finding];
  if (made) return made;
  if (found && found.kind !== "mismatch" && places[0] === `${found.line}:${found.file}`)
    return { fault: found.kind };
  return index && by !== "line" && by !== "step" ? { array: output, index } : {};
}

const valueIn = (moment, variable) => moment.locals.find(([name]) => name === variable)?.[1];

export function stepperView(session, shown) {
  const slider = h("input.grow", { type: "range", min: 0, value: 0, "aria-label": "Step" });
  const position = h("span.muted.position");
  const body = h("div.scroll");
  let page = null;
  let wanted = null;
  let followed = null;
  let searches = 0;

  const pageOf = (ids, step) =>
    session.ask("trace", { ...ids, page: step && Math.floor(step / page.pageSize) });

  /** A report knows the step only for what it selects by itself. Else it is the line's first pass in sight. */
  async function openingStep(ids, first) {
    const [place] = session.selection.places;
    if (!place) return 0;
    const sought = await session.ask("seek", { ...ids, place, ...aimOf(session) }).catch(() => null);
    return (
      sought ??
      Math.max(
        0,
        first.moments.findIndex(({ file, line }) => `${line}:${file}` === place),
      )
    );
  }

  const refresh = oneAtATime(
    refresher(
      body,
      async () => {
        const { run, selection } = session;
        const { launch, block, thread } = selection;
        if (block === null) throw new Error("Select a thread, or an element that one wrote.");
        const ids = { launch, block, thread };
        const step = wanted;
        if (step === null) page = await pageOf(ids, 0);
        const at = step ?? (await openingStep(ids, page));
        const name = [launchName(run, launch), threadName(run.launches[launch], block, thread)]
          .filter(Boolean)
          .join(": ");
        return { loaded: await pageOf(ids, at), ids, name, at, walked: step !== null };
      },
      draw,
    ),
  );

  function draw({ loaded, ids, name, at, walked }) {
    page = loaded;
    const moment = page.moments[at % page.pageSize];
    if (!moment) return fill(body, note("This thread ran no line of the source."));
    slider.max = page.length - 1;
    slider.value = wanted ?? at;
    fill(position, `${count(at + 1)} of ${count(page.length)}${page.truncated ? "+" : ""}`);
    const remark = h("span.muted", { role: "status" });
    const local = ([variable, value]) =>
      h(
        moment.changed.includes(variable) ? "button.local.changed" : "button.local",
        {
          title: `Go to the next change of ${variable}. With Shift, to the one before.`,
          "data-key": `local ${variable}`,
          onclick: ({ shiftKey }) =>
            toChange(ids, at, variable, shiftKey ? -1 : 1).catch((error) => fill(remark, error.message)),
        },
        h("code.muted", {}, variable),
        h("code", {}, value),
      );
    const { passes: [pass, passes] = [1, 1], around } = moment;
    const jump = (label, step) => button(label, () => go(step), { disabled: step === null });
    fill(
      body,
      h(
        "div.moment",
        {},
        h("p.muted", {}, `${name}, after line ${moment.line} of ${moment.function}`),
        h("code", {}, moment.text),
        h(
          "p.ways",
          {},
          passes > 1 && [
            h("span.group", {}, jump("Pass before", around[0]), jump("Next pass", around[1])),
            h("span.muted", {}, `pass ${count(pass)} of ${count(passes)}`),
          ],
          remark,
        ),
      ),
      h("div.locals", {}, moment.locals.map(local)),
    );
    if (walked ? wanted !== null : session.selection.places.length === 0) {
      selectStep(session, moment);
      followed = session.selection.places;
    }
  }

  /** Goes to the nearest step in a direction that gives a variable another value than it had just before. */
  async function toChange(ids, from, variable, direction) {
    const search = ++searches;
    const momentAt = async (step) => (await pageOf(ids, step)).moments[step % page.pageSize];
    for (let step = from + direction; step >= 0 && step < page.length; step += direction) {
      const moment = await momentAt(step);
      if (search !== searches) return;
      slider.value = step;
      if (!moment.changed.includes(variable)) continue;
      if (step === 0 || valueIn(await momentAt(step - 1), variable) !== valueIn(moment, variable))
        return go(step);
    }
    slider.value = from;
    throw new Error(`${variable} does not change ${direction > 0 ? "again" : "before this"}.`);
  }

  function go(step) {
    if (!page) return;
    searches += 1;
    wanted = Math.max(0, Math.min(step, page.length - 1));
    slider.value = wanted;
    refresh();
  }
  slider.addEventListener("input", () => go(slider.valueAsNumber));

  let showing;
  shown(["run", "selection"], () => {
    const { launch, block, thread, places } = session.selection;
    const now = `${session.run.id} ${launch} ${block} ${thread}`;
    const isSame = now === showing && places === followed;
    [showing, followed] = [now, places];
    if (isSame) return;
    searches += 1;
    wanted = null;
    refresh();
  });

  const moves = h(
    "span.group",
    {},
    button("Back", () => go(slider.valueAsNumber - 1)),
    button("Forward", () => go(slider.valueAsNumber + 1)),
  );
  return h("div.pane.stepper", {}, h("header", {}, moves, slider, position), body);
}
