// A host with no Python: it answers from what kbench/ui/snapshot.py worked out beforehand.
import { mount } from "../app.js";
import { keyOf } from "../requests.js";

const VERSION = 1;
const LEFT_OUT =
  "This copy has that only for the worst elements and their threads. Open the run in kb.Workbench for the rest.";

/** Shows the read-only views in `el`, from the gzipped bytes of a snapshot. Resolves to a function that removes them. */
export async function mountSnapshot(el, bytes) {
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { version, state, answers } = await new Response(text).json();
  if (version !== VERSION)
    throw new Error("Another release of kbench made these views. Open the file with kb.load.");
  return mount(el, {
    live: false,
    get: (key) => state[key],
    on: () => {},
    // A snapshot holds one run, and one patch of each array that serves for every region.
    send: async (request) => {
      const reply = answers[keyOf(request)] ?? { error: LEFT_OUT };
      if ("error" in reply) throw new Error(reply.error);
      return reply.answer;
    },
  });
}
