// Reads what the viewer needs from a .kbench file. docs/reference/file-format.md describes the format.
import { gzipSync, strFromU8, unzipSync } from "fflate";

const VERSION = 2;
const MOST_MANIFEST_BYTES = 16 << 20;
const MOST_LINES = 20000;
const MOST_TEXT_BYTES = 256 << 20;

function member(archive, wanted, limit) {
  let found = false;
  const filter = ({ name, originalSize }) => {
    if (found || name !== wanted) return false;
    if (originalSize > limit) throw new Error(`${name} is over the limit of ${limit >> 20} MiB`);
    found = true;
    return true;
  };
  const members = unzipSync(archive, { filter });
  if (!found) throw new Error(`it has no ${wanted}`);
  return members[wanted];
}

/** The run or the program as plain `text`, and the `snapshot` of its views that version 1 stored; or else a `notice` of what is wrong. */
export function readSavedRun(archive) {
  try {
    const run = JSON.parse(strFromU8(member(archive, "run.json", MOST_MANIFEST_BYTES)));
    if (run.format !== "kbench") throw new Error("its run.json is of another kind");
    if (run.version > VERSION) {
      return { notice: `This file is of version ${run.version}. Upgrade to a newer kbench to open it.` };
    }
    const read = (name) => member(archive, name, MOST_TEXT_BYTES);
    const summary = strFromU8(read(run.summary));
    // A program has many kernels, and its summary quotes the lines that matter.
    if (run.program) return { text: summary };
    const lines = strFromU8(read(run.kernel.source)).trimEnd().split("\n", MOST_LINES);
    const listing = lines.map((line, at) => `${String(at + 1).padStart(5)}  ${line}`).join("\n");
    const text = `${summary}\n\n${run.kernel.file}\n${listing}`;
    return { text, snapshot: run.views && gzipSync(read(run.views), { level: 0 }) };
  } catch (error) {
    return {
      notice: `This file is damaged, or no file of kb.save's (${error.message}). Ask for another copy.`,
    };
  }
}
