// Adding a block to the sample that is on show. A view may still be drawing the run before it, which lacks
// the block that was added last, so these ask the current run whether there is anything to add.
import { hasRun } from "./colours.js";

export async function runBlockOf(session, array, index) {
  if (!session.canExtend || !array.sampled) return;
  const run = session.run.id;
  const found = await session.element("values", array, index).catch(() => null);
  if (found && !hasRun(found.patch, found.at)) session.command("extend", { run, array: array.id, index });
}

export async function runBlock(session, launch, block) {
  const { output, run } = session;
  const answer = await session.ask("block", { array: output.id, launch, block }).catch(() => null);
  if (answer?.ran === false) session.command("extend", { run: run.id, block });
}
