// The history of an element, as a tree that opens step by step.
import { fill, h, note, refresher } from "../dom.js";
import { homeOf, launchName, lineName, threadName } from "../format.js";
import { selectStep } from "../selection.js";

const TAGGED = ["input", "constant", "condition", "address", "mask", "bound"];
const EFFECTS = {
  zeroed: "It is only ever multiplied by zero.",
  masked: "A mask put a constant in the place of the data.",
  lost: "It lost a maximum or a minimum.",
  tied: "It tied in a maximum or a minimum.",
  steers: "It only goes into comparisons and addresses.",
};
/** Deeper down, the suspicious path is no longer indented, so that its cause stays in sight. */
const INDENTED = 8;

const sameThread = (a, b) => JSON.stringify(a) === JSON.stringify(b);

const tag = (text) => text && h("span.tag.accent", {}, text);

/** Where a step ran, as far as that differs from where its parent did. */
function crossing(session, run, step, parent) {
  const { thread, elsewhere } = step;
  if (!elsewhere) {
    if (!parent || sameThread(parent.thread, thread)) return null;
    return [
      thread.launch !== parent.thread?.launch && tag(launchName(run, thread.launch)),
      tag(threadName(run.launches[thread.launch], thread.block, thread.thread)),
    ];
  }
  if (elsewhere.name === parent?.elsewhere?.name) return null;
  if (!session.show || elsewhere.position === null) return tag(elsewhere.name);
  const onclick = (event) => {
    event.stopPropagation();
    session.show(elsewhere.position, step);
  };
  return h("button.tag.accent.link", { onclick, title: "Open that launch at this step" }, elsewhere.name);
}

function label(session, run, step, parent, why) {
  const { kind, name, value, text, line } = step;
  return [
    h(
      "div.fact",
      {},
      h("code", {}, name, name && value !== null && " = ", h("b", {}, value)),
      TAGGED.includes(kind) && h("span.tag", {}, kind),
      step.note && h(kind === "undefined" ? "span.tag.bad" : "span.aside", {}, step.note),
      crossing(session, run, step, parent),
      line > 0 && h("span.at", {}, lineName(step, step.elsewhere ? null : homeOf(run))),
      why,
    ),
    text && text !== parent?.text && h("code.statement", { title: text }, text),
  ];
}

/** Marks a step whose value does not simply count towards the element. */
function markEffect(node, effect) {
  if (!EFFECTS[effect]) return;
  const row = node.firstChild;
  row.dataset.effect = effect;
  row.querySelector(".fact > code").after(h("span.tag.hint", { title: EFFECTS[effect] }, effect));
}

export function tree(session, run, asked, steps) {
  const element = h("div.tree", { role: "tree", "aria-label": "History of the value" });

  let opsAtRoot = 0;
  for (let [step] = steps; step?.elsewhere?.launch === null; step = step.children?.[0]) opsAtRoot += 1;

  function item(step, path, parent, onTrail) {
    const group = h(onTrail && path.length >= INDENTED ? "div.flat" : "div", { role: "group" });
    const twisty = h("span.twisty", { "aria-hidden": true });
    const reasons = h("div", { role: "group", "aria-label": "Addresses, masks and loop bounds" });
    const fold = h("div.reasons", { hidden: true }, reasons);
    const why =
      step.hasWhy &&
      h(
        "button.link.why",
        { tabindex: -1, title: "Its addresses, masks and loop bounds (W)", "aria-expanded": false },
        "why",
      );
    const row = h(
      step.suspicious ? "div.step.suspicious" : "div.step",
      {},
      twisty,
      h("div.says", {}, label(session, run, step, parent, why)),
    );
    const node = h("div", { role: "treeitem", tabindex: parent ? -1 : 0 }, row, fold, group);
    const draw = (children) => {
      if (children.length === 0) node.ariaExpanded = null;
      const items = children.map((child, at) => item(child, [...path, at], step, onTrail && at === 0));
      fill(group, items);
      if (items.length === 0) return;
      // A report has the effects only for its worst element, as its last line says.
      session.ask("effects", { run: run.id, ...asked, path }).then(
        (effects) => {
          for (const [at, effect] of effects.entries()) markEffect(items[at], effect);
        },
        (error) => session.host.live && group.append(note(error.message)),
      );
    };
    const loadReasons = refresher(
      reasons,
      () => session.ask("steps", { run: run.id, ...asked, path: [...path, "why"] }),
      (found) =>
        fill(
          reasons,
          found.map((reason, at) => item(reason, [...path, "why", at], step, false)),
          found.length === 0 && note("No address, mask or loop bound bears on this step."),
        ),
    );
    const toggleReasons = () => {
      if (!why) return;
      fold.hidden = !fold.hidden;
      why.ariaExpanded = !fold.hidden;
      if (reasons.hasChildNodes()) return;
      fill(reasons, note("Replaying its block…"));
      loadReasons();
    };
    const load = refresher(group, () => session.ask("steps", { run: run.id, ...asked, path }), draw);
    const toggle = (open = node.ariaExpanded === "false") => {
      if (node.ariaExpanded === null) return;
      node.ariaExpanded = open;
      if (!open || group.hasChildNodes()) return;
      if (step.children) draw(step.children);
      else load();
    };
    const choose = () => {
      for (const other of element.querySelectorAll("[tabindex='0']"))
        Object.assign(other, { tabIndex: -1, ariaSelected: false });
      Object.assign(node, { tabIndex: 0, ariaSelected: true }).focus({ preventScroll: true });
      // Another launch may have another text under the same file name, so its line is not marked here.
      selectStep(session, step.elsewhere?.launch == null ? step : {}, step.thread);
    };

    row.addEventListener("click", ({ target }) => {
      if (target === why) toggleReasons();
      else toggle(target === twisty || node.ariaSelected === "true" ? undefined : true);
      choose();
    });
    node.addEventListener("keydown", (event) => {
      if (event.target !== node || event.ctrlKey || event.metaKey) return;
      const visible = [...element.querySelectorAll("[role=treeitem]")].filter((other) => other.offsetParent);
      const neighbour = (by) => visible[visible.indexOf(node) + by]?.focus();
      const action = {
        ArrowDown: () => neighbour(1),
        ArrowUp: () => neighbour(-1),
        ArrowRight: () => toggle(true),
        ArrowLeft: () =>
          node.ariaExpanded === "true"
            ? toggle(false)
            : node.parentElement.closest("[role=treeitem]")?.focus(),
        Enter: choose,
        w: toggleReasons,
      }[event.key];
      if (action) event.preventDefault();
      action?.();
    });

    if (step.children?.length !== 0) node.ariaExpanded = false;
    const leadsOn = onTrail && step.children?.[0]?.suspicious;
    // A copy at the root says little, so the history opens as far as the first kernel's step.
    const isNearRoot = onTrail && path.length <= opsAtRoot;
    if (step.children && (isNearRoot || leadsOn)) toggle(true);
    return node;
  }

  return fill(
    element,
    steps.map((step) => item(step, [], null, true)),
  );
}
