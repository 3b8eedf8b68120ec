// Opens a .kbench file in a read-only tab, with no kernel.
import { ILayoutRestorer } from "@jupyterlab/application";
import { WidgetTracker } from "@jupyterlab/apputils";
import { PageConfig, URLExt } from "@jupyterlab/coreutils";
import { ABCWidgetFactory, Base64ModelFactory, DocumentWidget } from "@jupyterlab/docregistry";
import { ServerConnection } from "@jupyterlab/services";
import { bugIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { readSavedRun } from "./archive.js";
import { viewsFrame } from "./frame.js";
import "./viewer.css";

const FACTORY = "kbench viewer";
const ONLY_TEXT =
  "The views in this file are for another release of kbench. kb.Workbench(kb.load(path)) shows them all.";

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
  const response = await ServerConnection.makeRequest(url, { signal }, ServerConnection.makeSettings());
  if (!response.ok) throw new Error(`${response.status} ${response.statusText}`);
  return response;
}

function textElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

class SavedRun extends Widget {
  #closing = new AbortController();

  constructor(context, contents) {
    super();
    this.addClass("kbench-viewer");
    this.node.append(textElement("p", "Loading…"));
    this.#open(context, contents).catch((error) => this.#showText(`Cannot open this file: ${error.message}`));
  }

  async #open(context, contents) {
    const { signal } = this.#closing;
    await context.ready;
    const file = await download(await contents.getDownloadUrl(context.path), signal);
    const { text, snapshot, notice = ONLY_TEXT } = readSavedRun(new Uint8Array(await file.arrayBuffer()));
    if (!snapshot) return this.#showText(notice, text);
    // The package installs its one bundle of the views beside this extension.
    const folder = new URL(PageConfig.getOption("fullLabextensionsUrl"), PageConfig.getBaseUrl()).href;
    const views = await (
      await download(URLExt.join(folder, "kbench-jupyterlab/static/views.js"), signal)
    ).text();
    this.node.replaceChildren(viewsFrame(views, snapshot, () => this.#showText(notice, text), signal));
  }

  #showText(notice, text = "") {
    this.node.replaceChildren(textElement("p", notice), textElement("pre", text));
  }

  dispose() {
    this.#closing.abort();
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
        return new DocumentWidget({ context, content: new SavedRun(context, serviceManager.contents) });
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
