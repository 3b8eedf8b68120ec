// A menu that takes a file's text, or its changes since the first run, out of the workbench.
import { copyText, download, h } from "../dom.js";
import { fileName } from "../format.js";

const TOLD_FOR = 2500;

/** `current()` gives the {file, text} to export. */
export function exportMenu(session, current) {
  async function diff(of) {
    const changes = await session.host.send({ type: "unified", ...of });
    if (!changes) throw new Error("No changes");
    return changes;
  }
  async function copy(text) {
    if (!(await copyText(text))) throw new Error("No clipboard: use Download");
    return "Copied";
  }
  const actions = {
    "Copy source": ({ text }) => copy(text),
    "Download source": async ({ file, text }) => download(fileName(file), text),
    "Copy diff": async (of) => copy(await diff(of)),
    "Download diff": async (of) => download(`${fileName(of.file)}.diff`, await diff(of)),
  };

  const label = h("option", { hidden: true, selected: true }, "Export");
  async function onchange({ target }) {
    const action = actions[target.value];
    target.selectedIndex = 0;
    label.text = (await action(current()).catch((error) => error.message)) ?? "Export";
    setTimeout(() => Object.assign(label, { text: "Export" }), TOLD_FOR);
  }
  const title = "Copy or download the source, or its changes since the first run";
  return h(
    "select.export",
    { "aria-label": "Export", title, "data-key": "Export", onchange },
    label,
    Object.keys(actions).map((name) => h("option", {}, name)),
  );
}
