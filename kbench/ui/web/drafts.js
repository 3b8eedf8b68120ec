// The user's edits. They survive errors and changes to the controls, and Python keeps a copy of them.

const SAVE_AFTER = 300;

/** A kernel's files, its own first. Each is {draft, file, source}, where `draft` names the edit of it. */
export const filesOf = ({ draft, file, source, headers = {} }) => [
  { draft, file, source },
  ...Object.entries(headers).map(([name, text]) => ({ draft: name, file: name, source: text })),
];

export class Drafts {
  #session;
  #texts;
  #unsaved = new Set();
  #timer;

  constructor(session) {
    this.#session = session;
    this.#texts = session.host.get("drafts");
    addEventListener("beforeunload", () => this.save(), { signal: session.signal });
  }

  text({ draft, source }) {
    return this.#texts[draft] ?? source;
  }

  /** Those of a kernel's files whose edit is not part of the run. */
  unrun(kernel) {
    return filesOf(kernel).filter((file) => this.text(file) !== file.source);
  }

  /** A `text` of null discards the edit. */
  keep({ draft }, text) {
    this.#texts[draft] = text;
    this.#unsaved.add(draft);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.save(), SAVE_AFTER);
  }

  save() {
    for (const name of this.#unsaved) this.#session.command("draft", { name, text: this.#texts[name] });
    this.#unsaved.clear();
  }

  run(kernel) {
    const [own] = filesOf(kernel);
    const headers = this.unrun(kernel).filter(({ file }) => file !== own.file);
    this.#session.command("edit", {
      kernel: kernel.index,
      text: headers.length > 0 && this.text(own) === own.source ? null : this.text(own),
      headers: Object.fromEntries(headers.map((header) => [header.file, this.text(header)])),
    });
  }
}
