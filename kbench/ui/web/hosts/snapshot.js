// A host with no Python: it answers from what kbench/ui/snapshot.py worked out beforehand.
import { mount } from "../app.js";

const LEFT_OUT =
  "That needs Python, and this copy has it only for the worst elements. Open the run in kb.Workbench to see it.";

/** Shows the read-only views in `el`, from the gzipped bytes of a snapshot. Resolves to a function that removes them. */
export async function mountSnapshot(el, bytes) {
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { state, answers } = await new Response(text).json();
  return mount(el, {
    live: false,
    get: (key) => state[key],
    on: () => {},
    // A snapshot holds one run, and one patch of each array that serves for every region.
    send: async ({ run, region, ...request }) => {
      const reply = answers[JSON.stringify(request, Object.keys(request).sort())] ?? { error: LEFT_OUT };
      if ("error" in reply) throw new Error(reply.error);
      return reply.answer;
    },
  });
}
