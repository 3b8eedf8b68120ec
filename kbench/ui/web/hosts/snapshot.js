// A host with no Python: it answers from what kbench/ui/snapshots/snapshot.py worked out beforehand.
import { mount } from "../app.js";
import { keyOf } from "../requests.js";

const VERSION = 1;
const LEFT_OUT =
  "This is left out of this copy, whose last line says what it has. kb.Workbench shows everything.";

async function unpacked(bytes) {
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

/** Shows the read-only views in `el`, from the gzipped bytes of a snapshot. Resolves to a function that removes them. */
export async function mountSnapshot(el, bytes) {
  const { version, state, answers, runs, replies } = await unpacked(bytes);
  if (version !== VERSION)
    throw new Error("Another release of kbench made these views. Open the file with kb.load.");
  const listeners = new Map();
  let replyTo = (key) => answers[key];

  function show(position) {
    const kept = runs[position] ?? { run: { position, isAbsent: true }, leftOut: [], answers: {} };
    Object.assign(state, { run: kept.run, leftOut: kept.leftOut, located: kept.located });
    replyTo = (key) => replies[kept.answers[key]];
    listeners.get("run")?.();
  }
  if (state.program && state.program.opening !== null) show(state.program.opening);

  return mount(el, {
    live: false,
    get: (key) => state[key],
    on: (key, listener) => listeners.set(key, listener),
    // A snapshot holds no reruns, and one patch of each array that serves for every region.
    send: async (request) => {
      if (request.type === "show") return show(request.position);
      const reply = replyTo(keyOf(request)) ?? { error: LEFT_OUT };
      if ("error" in reply) throw new Error(reply.error);
      return reply.answer;
    },
  });
}
