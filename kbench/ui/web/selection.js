// Choosing an element, a thread, a line or a finding, and working out the rest of the selection from it.
// A selection is {by, output, index, launch, block, thread, places, finding, made}. Ids are linear; see links.js for places.
// `made` is the {name, value} of a step of an explanation.
import { hasRun } from "./colours.js";
import { fileOf, placesOf } from "./links.js";
import { inSlice, planeSize, positionOf, shifted, unravel } from "./plane.js";

/** The position of the selected launch's kernel, unless only another kernel has the selected line's file. */
function kernelFor({ kernels, launches }, { launch, places }, before) {
  const own = launches[launch]?.kernel ?? before;
  const hasLine = ({ documents }) => documents.some(({ file }) => file === fileOf(places[0]));
  if (!kernels || places.length === 0 || hasLine(kernels[own])) return own;
  if (launches[launch]?.number !== null && launches[launch]?.file === fileOf(places[0])) return own;
  return kernels.some(hasLine) ? kernels.findIndex(hasLine) : own;
}

function update(session, change) {
  const selection = { ...session.selection, made: null, ...change };
  session.set("selection", selection);
  const kernel = kernelFor(session.run, selection, session.get("kernel"));
  if (kernel !== session.get("kernel")) session.set("kernel", kernel);
  const { output, index, launch, block, thread, places, finding } = selection;
  const [place = null] = places;
  session.command("select", { run: session.run.id, output, index, launch, block, thread, place, finding });
}

function bringIntoView(session, { shape }, index) {
  const { layout, viewport } = session.camera(shape);
  const position = positionOf(layout, index);
  const offsets = viewport.map(([from, to], axis) =>
    position[axis] >= from && position[axis] + 1 <= to ? 0 : position[axis] + 0.5 - (from + to) / 2,
  );
  if (offsets.some(Boolean) || !inSlice(layout, shape, index)) {
    const moved = shifted(viewport, offsets, planeSize(layout, shape));
    session.moveCamera(shape, { layout: { ...layout, at: index }, viewport: moved });
  }
}

/** Where several files write on lines of one number, the launch tells them apart. */
export const fileOfWriter = (run, patch, at) =>
  patch.files[patch.line[at]] ?? (run.launchList && run.launches[patch.launch[at]]?.file);

/** Who wrote an element: null if nothing did, undefined if that cannot be known. */
export async function writerOf(session, array, index) {
  const { run } = session;
  // If the writers are unavailable, the thread map shows the reason, so the error is ignored here.
  const found = await session.element("writers", array, index).catch(() => null);
  if (!found || !hasRun(found.patch, found.at)) return undefined;
  const { patch, at } = found;
  if (patch.block[at] < 0) return null;
  const line = patch.line[at];
  const places = placesOf(run, fileOfWriter(run, patch, at), line);
  return { launch: patch.launch[at], block: patch.block[at], thread: patch.thread[at], line, places };
}

const NOBODY = { launch: null, block: null, thread: null };

/** Selects an element, and then its writer's thread and line. Any field of `kept` overrides those. */
export async function selectElement(session, output, index, kept = {}) {
  const array = session.run.arrays[output];
  update(session, { by: "element", output, index, finding: null, ...kept });
  if (!index) return;
  bringIntoView(session, array, index);
  const chosen = session.selection;
  const writer = await writerOf(session, array, index);
  if (session.selection === chosen) update(session, { ...NOBODY, places: [], ...writer, ...kept });
}

/** Also moves to the worst element that the thread wrote, if it wrote any. */
export async function selectThread(session, { launch, block, thread }, kept = {}) {
  const { output } = session;
  const choice = { by: "thread", launch, block, thread, finding: null, ...kept };
  update(session, choice);
  if (!output) return;
  const chosen = session.selection;
  const threads = await session.ask("block", { array: output.id, launch, block }).catch(() => null);
  const worst = threads?.worst[thread];
  if (worst >= 0 && session.selection === chosen)
    selectElement(session, output.id, unravel(worst, output.shape), choice);
}

export function selectLine(session, places) {
  const finding = session.run.findings.findIndex(({ file, line }) => `${line}:${file}` === places[0]);
  update(session, { by: "line", places, finding: finding < 0 ? null : finding });
}

/** Follows a step of an explanation or of a thread, and leaves the element that is being explained alone. */
export function selectStep(session, { file, line, name, value }, thread = {}) {
  const made = name || value ? { name, value } : null;
  update(session, { by: "step", places: placesOf(session.run, file, line), made, ...thread });
}

export function selectFinding(session, number) {
  const { file, line, thread, element } = session.run.findings[number];
  const kept = { by: "finding", finding: number, ...(line && { places: placesOf(session.run, file, line) }) };
  if (element) selectElement(session, ...element, { ...kept, ...thread });
  else if (thread) selectThread(session, thread, kept);
  else if (session.output) selectWorst(session, session.run.worstOutput, kept);
  else update(session, kept);
}

/** Goes to the first finding of one of the run's launches, or else to its first thread. */
export function selectLaunch(session, launch) {
  const finding = session.run.findings.findIndex((found) => found.thread?.launch === launch);
  if (finding >= 0) selectFinding(session, finding);
  else selectThread(session, { launch, block: 0, thread: 0 }, { by: "launch", places: [] });
}

export function selectWorst(session, output, kept) {
  selectElement(session, output, session.run.arrays[output].worst, kept);
}

/**
 * Selects the worst element of each new run, unless the user chose an element that the new run also has, or a
 * thread of a sample.
 * If a `step` of another launch's history led here, the first run opens on that step's thread and line.
 */
export function followRuns(session, step) {
  let shapes;
  let launches;
  let sampled;
  session.watch(["run"], () => {
    const { run, selection } = session;
    const [before, launchedBefore, wasSampled] = [shapes, launches, sampled];
    [launches, sampled] = [JSON.stringify(run.launches), run.sampled];
    shapes = JSON.stringify(run.arrays.map((array) => array.shape));
    const [cause] = run.findings;
    const places = placesOf(run, cause?.file, cause?.line);
    const kept = { finding: cause ? 0 : null, ...(places.length > 0 && { places }) };
    session.set("selection", { output: 0, index: null, ...NOBODY, ...cause?.thread, places, finding: null });
    session.set("kernel", kernelFor(run, session.selection, run.launches.at(-1).kernel ?? 0));
    if (step && !before) {
      const launch = run.launches.findIndex(({ number }) => number === step.elsewhere.launch);
      selectThread(
        session,
        { ...step.elsewhere, launch },
        { by: "step", places: placesOf(run, step.file, step.line) },
      );
    } else if (selection?.by === "element" && shapes === before) {
      selectElement(session, selection.output, selection.index, kept);
    } else if (selection?.by === "thread" && wasSampled && shapes === before && launches === launchedBefore) {
      selectThread(session, { launch: selection.launch, block: selection.block, thread: selection.thread });
    } else if (run.worstOutput !== null) {
      // If the worst element is right or unwritten, the thread of the root cause is more useful than its
      // writer. So it is where the writer may be a later kernel, which only passed the fault on.
      const thread = run.arrays[run.worstOutput].worstIsMiswritten && !run.launchList ? null : cause?.thread;
      selectWorst(session, run.worstOutput, { by: "run", ...kept, ...thread });
    } else if (!cause?.thread) {
      update(session, { launch: 0, block: 0, thread: 0 });
    }
  });
}
