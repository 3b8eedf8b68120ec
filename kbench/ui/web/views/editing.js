// The main source pane, which turns into an editor of the kernel's source or of one of its headers.
import { button, fill, h, note } from "../dom.js";
import { Drafts, filesOf } from "../drafts.js";
import { fileName } from "../format.js";
import { lineOf } from "../links.js";
import { exportMenu } from "../parts/exports.js";
import { remarksOf } from "../parts/remarks.js";
import { sourceView } from "./source.js";
import { statusEcho } from "./status.js";
import { badge, isOutdated } from "./verdict.js";

let editorModule;
async function loadEditor(host) {
  const code = await host.send({ type: "editor" });
  const url = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  return import(url).finally(() => URL.revokeObjectURL(url));
}

export function editableSourceView(session) {
  const { host } = session;
  const edit = button("Edit", () => open(), { title: "Edit this file and run it again" });
  const exported = () => ({ file: file().file, text: text() });
  const source = sourceView(
    session,
    "Source",
    () => "source",
    host.live ? [exportMenu(session, exported), edit] : [],
  );
  session.watch(["selection"], source.followIntoOtherFile);
  if (!host.live) return source;

  const drafts = new Drafts(session);
  const bar = h("div.draft", { role: "status" });
  const header = h("header");
  const exports = exportMenu(session, exported);
  const meaning = h("p.note.blame");
  const body = h("div.editor", { onfocusout: () => drafts.save() });
  const pane = h("div.pane", { hidden: true }, header, meaning, statusEcho(session), body);
  let editor = null;
  let editorDraft;
  let pinned;

  // The open editor stays with its kernel and its file, wherever the selection goes.
  const kernel = () => (pane.hidden ? null : session.run.kernels[pinned.kernel]) ?? session.kernel;
  function file() {
    const files = filesOf(kernel());
    const name = pane.hidden ? source.chosen().file : pinned.file;
    return files.find((each) => each.file === name) ?? files[0];
  }
  const text = () => drafts.text(file());
  const language = () => kernel().documents.find(({ id }) => id === "source").title;
  const runEdit = () => drafts.run(kernel());

  /** The editor's line for a place, or 0. Source that was a string is shown at the lines of its Python file. */
  function ownLine(place) {
    const name = file().file;
    if (place.endsWith(`:${name}`)) return lineOf(place);
    const isEmbedded =
      name === kernel().file && kernel().documents.find(({ id }) => id === "source").file === null;
    return isEmbedded ? session.run.origins[name].indexOf(place) + 1 : 0;
  }

  function keep(typed) {
    drafts.keep(file(), typed);
    draw();
  }

  function discard() {
    for (const each of drafts.unrun(kernel())) drafts.keep(each, null);
    drafts.save();
    refill();
  }

  function refill() {
    if (file().draft === editorDraft) editor.setText(text());
    draw();
  }

  function show(editing) {
    pane.hidden = !editing;
    source.element.hidden = editing;
    draw();
    if (editing) return;
    source.follow();
    edit.focus({ preventScroll: true });
  }

  async function open(wanted = { kernel: session.kernel.index ?? 0, file: file().file }) {
    pinned = wanted;
    show(true);
    try {
      editorModule ??= await loadEditor(host);
    } catch (error) {
      fill(body, note(error.message));
      return;
    }
    // Each file has an editor of its own, so that Undo never brings in the text of another.
    if (file().draft !== editorDraft) {
      const isC = ["CUDA", "OpenCL"].includes(language());
      editor?.destroy();
      editor = editorModule.createEditor(fill(body), { text: text(), isC, onChange: keep, onRun: runEdit });
      editorDraft = file().draft;
    }
    editor.setText(text());
    annotate();
    editor.focus(session.selection.places.map(ownLine).find(Boolean));
  }

  /** The editor opens on any earlier draft first, so that Undo brings that back. */
  async function tryRepair() {
    const repair = session.get("repair");
    if (!repair) return;
    await open({ kernel: repair.kernel });
    editor?.setText(repair.source);
    keep(repair.source);
    editor?.focus(ownLine(`${repair.line}:${repair.file}`));
    runEdit();
  }

  function annotate() {
    const { run } = session;
    const { error } = session.get("status");
    if (error?.source === text()) {
      editor?.annotate(
        [{ line: error.line, tone: "bad", label: "error", text: error.summary }].filter(({ line }) => line),
      );
    } else if (text() === file().source) {
      const own = remarksOf(run, kernel(), session.located).filter(({ place }) => ownLine(place));
      editor?.annotate(own.map((remark) => ({ ...remark, line: ownLine(remark.place) })));
    }
  }

  function title() {
    if (file().file !== kernel().file) return fileName(file().file);
    if (session.run.launchList) return `${kernel().name} in ${fileName(kernel().file)}`;
    return language();
  }

  function draw() {
    const [unrun] = drafts.unrun(kernel());
    const [tone, word] = badge(session.run);
    edit.hidden = !kernel().canEdit;
    fill(meaning, kernel().editMeaning);
    fill(
      header,
      h("span.title", { title: file().file }, `Editing ${title()}`),
      !unrun && h(`span.tag.outcome.${tone}`, {}, word),
      h("span.grow"),
      exports,
      button("Run", runEdit, { class: "button primary", title: "Build and run this text (Ctrl+Enter)" }),
      button("Close", () => show(false), { title: "Back to the linked view. Your edit is kept." }),
    );
    const isOpen = !pane.hidden && unrun?.file === file().file;
    bar.hidden = !unrun;
    fill(
      bar,
      h("span.grow", {}, "Your edit is not part of this run."),
      !isOpen && button("Show edit", () => open({ kernel: kernel().index ?? 0, file: unrun.file })),
      button("Discard", discard),
    );
  }

  session.watch(["run", "kernel"], refill);
  session.watch(["status", "outage"], () => pane.classList.toggle("outdated", isOutdated(session)));
  session.watch(["run", "status", "located"], annotate);
  session.watch(["repair"], tryRepair);
  session.signal.addEventListener("abort", () => editor?.destroy());
  return { element: h("div.pane", {}, source.element, pane, bar), follow: source.follow };
}
