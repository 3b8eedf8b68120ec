// Opens a .kbench file in a read-only tab, with no kernel.
import { ILayoutRestorer } from "@jupyterlab/application";
import { WidgetTracker } from "@jupyterlab/apputils";
import { PageConfig, URLExt } from "@jupyterlab/coreutils";
import { ABCWidgetFactory, Base64ModelFactory, DocumentWidget } from "@jupyterlab/docregistry";
import { ServerConnection } from "@jupyterlab/services";
import { bugIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { readSavedRun } from "./archive.js";
import { saveCopy } from "./copying.js";
import { viewsFrame } from "./frame.js";
import "./viewer.css";

const FACTORY = "kbench viewer";
const LOOK_EVERY = 1500;
const WORKING = "Working out the views…";
const ELSEWHERE = "kb.Workbench(kb.load(path)) shows them in a notebook.";

/** With no format, JupyterLab leaves the contents alone instead of fetching them as base64. */
class UnreadModelFactory extends Base64ModelFactory {
  get name() {
    return "kbench";
  }

  get fileFormat() {
    return null;
  }
}

async function download(url, signal) {
  const response = await ServerConnection.makeRequest(
    url,
    { signal, cache: "no-store" },
    ServerConnection.makeSettings(),
  );
  if (!response.ok) throw new Error(`${response.status} ${response.statusText}`);
  return response;
}

/** Has kbench/ui/viewer.py, in the Jupyter server, make the snapshot of the file at `path`. */
async function makeSnapshot(path, signal) {
  const settings = ServerConnection.makeSettings();
  const url = URLExt.join(settings.baseUrl, "kbench/views", URLExt.encodeParts(path));
  const response = await ServerConnection.makeRequest(url, { method: "POST", signal }, settings);
  if (!response.ok) {
    throw new Error(`The server answered ${response.status}. Is its extension kbench.ui.viewer enabled?`);
  }
  if (response.headers.get("Content-Type").includes("json")) throw new Error((await response.json()).message);
  return new Uint8Array(await response.arrayBuffer());
}

function textElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

class SavedRun extends Widget {
  #showing = new AbortController();
  #saved = null;
  #timer;

  constructor(context, contents) {
    super();
    this.addClass("kbench-viewer");
    Object.assign(this, { context, contents });
    this.#showText("Loading…");
    this.#follow();
  }

  /** Shows the file afresh whenever it has been saved again. */
  async #follow() {
    await this.context.ready;
    if (!this.#saved || (this.isVisible && !document.hidden)) {
      // While the file is gone or the server is away, what is on show is the best there is.
      const model = await this.contents.get(this.context.path, { content: false }).catch(() => null);
      const saved = model && `${model.last_modified} ${model.size}`;
      if (saved && saved !== this.#saved) this.reload();
      this.#saved = saved ?? this.#saved;
    }
    if (!this.isDisposed) this.#timer = setTimeout(() => this.#follow(), LOOK_EVERY);
  }

  reload() {
    this.#showing.abort();
    this.#showing = new AbortController();
    const { signal } = this.#showing;
    this.#showText("Loading…");
    this.#open(signal).catch(
      (error) => signal.aborted || this.#showText(`Cannot open this file: ${error.message}`),
    );
  }

  async #open(signal) {
    const { context, contents } = this;
    const file = await download(await contents.getDownloadUrl(context.path), signal);
    const { text, snapshot, notice } = readSavedRun(new Uint8Array(await file.arrayBuffer()));
    if (notice) return this.#showText(notice);
    // The package installs its one bundle of the views beside this extension.
    const folder = new URL(PageConfig.getOption("fullLabextensionsUrl"), PageConfig.getBaseUrl()).href;
    const views = await (
      await download(URLExt.join(folder, "kbench-jupyterlab/static/views.js"), signal)
    ).text();
    const show = (bytes, onFailure) => this.node.replaceChildren(viewsFrame(views, bytes, onFailure, signal));
    const giveUp = (cause) => this.#showText(`The views cannot be shown here. ${cause} ${ELSEWHERE}`, text);
    const showFresh = () => {
      this.#showText(WORKING, text);
      makeSnapshot(context.path, signal).then(
        (fresh) => show(fresh, () => giveUp("The server has another release of kbench than this page.")),
        (error) => signal.aborted || giveUp(error.message),
      );
    };
    if (snapshot) show(snapshot, showFresh);
    else showFresh();
  }

  #showText(notice, text = "") {
    this.node.replaceChildren(textElement("p", notice), textElement("pre", text));
  }

  dispose() {
    this.#showing.abort();
    clearTimeout(this.#timer);
    super.dispose();
  }
}

export const viewer = {
  id: "kbench-jupyterlab:viewer",
  description: "Opens .kbench files.",
  autoStart: true,
  optional: [ILayoutRestorer],
  activate({ docRegistry, serviceManager }, restorer) {
    class Factory extends ABCWidgetFactory {
      createNewWidget(context) {
        // Save All goes to read-only documents too, and this one has no contents to write.
        context.save = async () => {};
        context.saveAs = () => saveCopy(context.path, serviceManager.contents);
        const content = new SavedRun(context, serviceManager.contents);
        context.revert = async () => content.reload();
        return new DocumentWidget({ context, content });
      }
    }
    const fileTypes = ["kbench"];
    const factory = new Factory({
      name: FACTORY,
      modelName: "kbench",
      fileTypes,
      defaultFor: fileTypes,
      readOnly: true,
    });
    docRegistry.addFileType({
      name: "kbench",
      displayName: "kbench run",
      extensions: [".kbench"],
      mimeTypes: ["application/x-kbench"],
      fileFormat: "base64",
      icon: bugIcon,
    });
    docRegistry.addModelFactory(new UnreadModelFactory());
    docRegistry.addWidgetFactory(factory);

    const tracker = new WidgetTracker({ namespace: "kbench-viewer" });
    factory.widgetCreated.connect((_, widget) => {
      widget.title.icon = bugIcon;
      widget.context.pathChanged.connect(() => tracker.save(widget));
      tracker.add(widget);
    });
    restorer?.restore(tracker, {
      command: "docmanager:open",
      args: ({ context }) => ({ path: context.path, factory: FACTORY }),
      name: ({ context }) => context.path,
    });
  },
};
