// What the kernel printed, and the versions, device and settings of the run.
import { fill, h } from "../dom.js";

export function detailsView(session, shown) {
  const element = h("div.details.scroll", { tabindex: 0 });
  const section = (title, ...content) => h("section", {}, h("h3", {}, title), content);
  const facts = ([title, rows]) =>
    section(
      title,
      h(
        "dl",
        {},
        rows.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
      ),
    );

  shown(["run"], () => {
    const { printed, facts: groups } = session.run;
    fill(
      element,
      printed && h("div.printed", {}, section("Printed by the kernel", h("pre", {}, printed))),
      h("div.facts", {}, groups.map(facts)),
    );
  });
  return element;
}
