// One of the kernel's texts, with findings and efficiency in the margin.
import { button, fill, h, refresher, tabs } from "../dom.js";
import { brief, fileName } from "../format.js";
import { fileOf } from "../links.js";
import { listing } from "../parts/listing.js";
import { remarksOf } from "../parts/remarks.js";

const COLUMNS = [
  ["lanes", "lanes", "Share of a warp's lanes that were active", (share) => `${Math.round(100 * share)}%`],
  ["sectors", "sect", "32-byte sectors for each request to global memory", brief],
  ["conflicts", "bank", "Extra passes for each request to shared memory, from bank conflicts", brief],
];

function efficiencyMargin(lines) {
  return ({ places }) => {
    const counts = lines[places[0]];
    return COLUMNS.map(([key, , title, format]) =>
      h(
        counts?.wasteful.includes(key) ? "span.count.wasteful" : "span.count",
        { title },
        counts?.[key] == null ? "" : format(counts[key]),
      ),
    );
  };
}

/** `preferred(kernel)` is the id of the document to show until the user picks one. `extras` go in the header. */
export function sourceView(session, label, preferred, extras = []) {
  const code = listing(session, label);
  const header = h("header");
  const headings = h("div.headings");
  let picked = null;
  let measuring = false;

  const chosen = () => {
    const { documents } = session.kernel;
    return (
      documents.find(({ id }) => id === picked) ??
      documents.find(({ id }) => id === preferred(session.kernel))
    );
  };

  const refresh = refresher(
    code.element,
    async () => {
      const { run, kernel } = session;
      const { id } = chosen();
      const measured = measuring && id === "source";
      const [document, efficiency] = await Promise.all([
        session.ask("document", { document: id, kernel: kernel.index }),
        measured && session.ask("efficiency").catch((error) => error),
      ]);
      return { run, kernel, document, efficiency };
    },
    ({ run, kernel, document, efficiency }) => {
      const counted = efficiency && !(efficiency instanceof Error);
      const names = COLUMNS.map(([, name, title]) => h("span.count", { title }, name));
      fill(headings, counted ? names : efficiency.message);
      code.show(document, {
        remarks: remarksOf(run, kernel, run === session.run ? session.located : null),
        ...(counted && { margin: efficiencyMargin(efficiency) }),
      });
      code.element.dataset.run = run.id;
    },
  );

  function draw() {
    const { name, file } = session.kernel;
    const options = session.kernel.documents.map(({ id, title }) => [id, title]);
    const toggle = () => {
      measuring = !measuring;
      draw();
    };
    fill(
      header,
      tabs(label, options, chosen().id, pick),
      session.run.launchList && h("span.title.muted", { title: file }, `${name} in ${fileName(file)}`),
      h("span.grow"),
      chosen().id === "source" &&
        button("Efficiency", toggle, {
          "aria-pressed": measuring,
          title: "Show each line's active lanes, sectors and bank conflicts",
        }),
      extras,
    );
    refresh();
  }

  function pick(id) {
    picked = id;
    draw();
  }

  const element = h("div.pane.source", {}, header, headings, code.element);
  function followIntoOtherFile() {
    const { by, places } = session.selection;
    if (by === "line" || places.length === 0) return;
    const file = fileOf(places[0]);
    const home = session.kernel.documents.find((document) => document.file === file);
    if (home && home !== chosen() && (home.secondary || chosen().secondary)) pick(home.id);
  }
  session.watch(["run", "kernel", "located"], draw);

  return { element, chosen, follow: code.follow, followIntoOtherFile };
}
