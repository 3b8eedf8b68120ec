// The threads of the selected block, one mark each, so that the idle ones show.
import { button, fill, h, numberField, refresher } from "../dom.js";
import { coordinates, count, launchName, plural } from "../format.js";
import { product } from "../plane.js";
import { runBlock } from "../samples.js";
import { selectThread } from "../selection.js";

const MOST_ROWS = 16;

/** As many as the block has along x, so that a row is one y, unless that makes the picture too tall or too fine. */
function threadsAcross([x, y, z]) {
  const threads = x * y * z;
  if (y * z > 1 && y * z <= MOST_ROWS && x <= 256) return x;
  const usual = threads > 512 ? 128 : threads > 192 ? 64 : 32;
  return x < usual && y * z > 1 ? usual - (usual % x) : usual;
}

/** `written` counts only the elements that a thread was the last to write. `stores`, if known, counts all. */
function describe({ written, wrong, stores }, thread) {
  if (written[thread] > 0) {
    const words = `wrote ${plural(written[thread], "element")}, ${count(wrong[thread])} wrong`;
    return [wrong[thread] ? "wrong" : "wrote", words];
  }
  if (!stores) return ["idle", "wrote no element last"];
  if (stores[thread] === 0) return ["idle", "wrote none"];
  return ["earlier", `wrote ${plural(stores[thread], "time")}, where other threads wrote later`];
}

/** With no reference, nothing is known to be right, and only a NaN or an unset value to be wrong. */
const keyFor = ({ output, stores }, kinds) =>
  [
    ["wrote", output.fields.includes("ratio") ? "right" : "wrote"],
    ["wrong", "wrong"],
    kinds.includes("earlier") && ["earlier", "wrote, but not last"],
    kinds.includes("idle") && ["idle", stores ? "wrote nothing" : "wrote nothing last"],
  ].filter(Boolean);

export function blockView(session) {
  const caption = h("div.caption");
  const threads = h("div.threads", { tabindex: 0, role: "listbox", "aria-label": "The block's threads" });
  const key = h("div.key");
  const element = h("div.block", {}, caption, threads, key);
  let shown = null;

  const choose = (thread) => selectThread(session, { launch: shown.number, block: shown.block, thread });

  /** As [launch, block]. The block that is drawn lags behind it until Python has answered. */
  function selectedBlock() {
    const { run, selection } = session;
    return [selection.launch ?? run.launches.length - 1, selection.block ?? 0];
  }

  function markSelected() {
    const { block, thread } = session.selection;
    threads.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    if (block === shown?.block) threads.children[thread]?.setAttribute("aria-selected", "true");
  }

  function draw(loaded) {
    shown = loaded;
    element.hidden = !loaded;
    if (!loaded) return;
    const { block, output, launch, number, written, stores, ran = true } = loaded;
    const blocks = product(launch.grid);
    const marks = written.map((_, thread) => describe(loaded, thread));
    const kinds = marks.map(([kind]) => kind);
    const style = { width: `${String(blocks).length + 6}ch` };
    const picker = numberField(
      { min: 0, max: blocks - 1, value: block, style, "aria-label": "Block", "data-key": "block" },
      (picked) =>
        selectThread(session, { launch: number, block: picked, thread: session.selection.thread ?? 0 }),
    );
    const writers = kinds.filter((kind) => kind !== "idle").length;
    const last = stores || writers === written.length ? "" : " last";
    fill(
      caption,
      h("label", {}, "Block", picker, `of ${count(blocks)}`),
      h("span", {}, launchName(session.run, number)),
      h("span.grow"),
      h(
        "span",
        {},
        ran
          ? `${count(writers)} of ${plural(written.length, "thread")} wrote to ${output.name}${last}`
          : "not run",
      ),
      !ran && session.canExtend && button("Run it", () => runBlock(session, ...selectedBlock())),
    );
    const [x, y, z] = launch.block;
    const across = threadsAcross(launch.block);
    fill(
      key,
      ran && keyFor(loaded, kinds).map(([kind, text]) => h("span.swatch", {}, h(`i.${kind}`), text)),
      h("span.grow"),
      ran &&
        y * z > 1 &&
        h("span", {}, across === x ? `x across, ${z > 1 ? "y and z" : "y"} down` : `${across} to a row`),
    );
    threads.style.setProperty("--across", across);
    const mark = ([kind, words], thread) =>
      h(`i.${kind}`, { role: "option", title: `thread ${coordinates(thread, launch.block)}: ${words}` });
    fill(threads, ran && marks.map(mark));
    markSelected();
  }

  /** Whether the other threads wrote as well takes a replay, so it is added later. */
  async function addStores(loaded) {
    if (!loaded || loaded.ran === false || loaded.written.every(Boolean)) return;
    const { output, number, block } = loaded;
    const stores = await session.ask("stores", { array: output.id, launch: number, block }).catch(() => null);
    if (stores && shown === loaded) draw({ ...loaded, stores });
  }

  const refresh = refresher(
    element,
    async () => {
      const { output, run } = session;
      if (!output) return null;
      const [number, block] = selectedBlock();
      if (run.launches[number].number === null) return null;
      const answer = await session.ask("block", { array: output.id, launch: number, block });
      return { ...answer, block, output, number, launch: run.launches[number] };
    },
    (loaded) => {
      draw(loaded);
      addStores(loaded);
    },
    () => draw(null),
  );

  threads.addEventListener("click", ({ target }) => {
    if (target !== threads) choose([...threads.children].indexOf(target));
  });
  threads.addEventListener("keydown", (event) => {
    const across = threadsAcross(shown.launch.block);
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
    if (!move) return;
    event.preventDefault();
    const thread = (session.selection.thread ?? 0) + move;
    if (threads.children[thread]) choose(thread);
  });

  let showing;
  session.watch(["run", "selection"], () => {
    const { output, launch, block } = session.selection;
    const now = `${session.run.id} ${output} ${launch} ${block}`;
    if (now !== showing) refresh();
    showing = now;
    markSelected();
  });
  return element;
}
