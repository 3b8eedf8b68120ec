// The launches in order, with what passes between them. A loop shows one pass, and a long list one page.
import { button, fill, h, numberField, reveal } from "../dom.js";
import { count, fileName, plural } from "../format.js";

const PAGE = 100;
const LISTED_ARRAYS = 6;
const LISTED_OPS = 3;
const COLUMNS = ["Launch", "Kernel", "Size", "Verdict", "Gets", "Writes", "Host line"];

const isLaunch = (row) => row.number !== undefined;
const isOp = (row) => row.position === undefined;

/** `choose(position)` is called for the row that the user picks. It is marked once `mark(position)` follows. */
export function launchList({ rows, folds, omitted }, choose) {
  const body = h("tbody");
  const head = h(
    "tr",
    {},
    COLUMNS.map((name) => h("th", {}, name)),
  );
  const scroll = h("div.scroll", {}, h("table", {}, h("thead", {}, head), body));
  const header = h("header");
  const numbered = new Map(rows.filter(isLaunch).map((row) => [row.number, row]));
  const faulty = rows.filter(({ hasFinding }) => hasFinding);
  // Both are keyed by the place in `rows` where the loop or the ops begin.
  const chosenPasses = new Map();
  const unfolded = new Set();
  let current = -1;
  let page = 0;

  /** The lines for rows `from` to `to`: each is {at}, {loop} or {hidden}, with its depth among the loops. */
  function linesOf(from, to, within, depth) {
    const lines = [];
    let at = from;
    const plainUntil = (end) => {
      while (at < end) {
        let stop = at + 1;
        while (stop < end && isOp(rows[at]) && isOp(rows[stop])) stop += 1;
        const hides = stop - at > LISTED_OPS && !unfolded.has(at);
        if (hides) lines.push({ at, depth }, { hidden: [at, stop - at - 2], depth }, { at: stop - 1, depth });
        else for (let row = at; row < stop; row += 1) lines.push({ at: row, depth });
        at = stop;
      }
    };
    for (const { start, period, passes, inner } of within) {
      plainUntil(from + start);
      const key = `${at} ${depth}`;
      const end = at + period * passes;
      const nearest = Math.max(0, Math.min(passes - 1, Math.floor((current - at) / period)));
      const pass = chosenPasses.get(key) ?? nearest;
      lines.push({ loop: { key, first: at, period, passes, pass }, depth });
      lines.push(...linesOf(at + pass * period, at + (pass + 1) * period, inner, depth + 1));
      at = end;
    }
    plainUntil(to);
    return lines;
  }

  const source = (from) =>
    numbered.has(from)
      ? h(
          "button.link",
          {
            title: numbered.get(from).name,
            onclick: (event) => {
              event.stopPropagation();
              choose(numbered.get(from).position);
            },
          },
          `launch ${from}`,
        )
      : h("span", {}, typeof from === "number" ? `launch ${from}` : from);

  function arrays(listed) {
    const array = ({ name, shape, dtype, sources = [], isPartial }) =>
      h(
        "span.array",
        { title: `${dtype}[${shape.join(", ")}]` },
        h("code", {}, name || `${dtype}[${shape.join(", ")}]`),
        isPartial && h("span", { title: "Some of its elements have still not been written" }, " in part"),
        sources.map((from, at) => [at ? ", " : " from ", source(from)]),
      );
    const rest = listed.slice(LISTED_ARRAYS).map(({ name }) => name);
    return [
      listed.slice(0, LISTED_ARRAYS).map(array),
      rest.length > 0 && h("span.array", { title: rest.join(", ") }, `and ${count(rest.length)} more`),
    ];
  }

  function rowLine(at) {
    const row = rows[at];
    const { name, origin, number, position, size, verdict, tone, note, gets, writes } = row;
    const title = h("code.name", { title: name }, name);
    return h(
      isOp(row) ? "tr.op" : "tr.choice",
      {
        "aria-current": at === current,
        "data-launch": number,
        ...(!isOp(row) && { onclick: () => choose(position) }),
      },
      h("td.figure", {}, isLaunch(row) && String(number)),
      h("td", {}, isOp(row) ? title : h("button", { "data-key": `row ${at}` }, title)),
      h("td.muted", {}, size),
      h(
        "td",
        {},
        verdict && h(tone ? `span.tag.${tone}` : "span.tag", {}, verdict),
        note && h("small", {}, note),
      ),
      h("td.arrays", {}, arrays(gets)),
      h(
        "td.arrays",
        {},
        writes.length === 0 && tone === "good" && isLaunch(row) ? "nothing" : arrays(writes),
      ),
      h("td.muted", { title: origin?.file }, origin && `${fileName(origin.file)}:${origin.line}`),
    );
  }

  const across = (kind, ...content) => h(`tr.${kind}`, {}, h("td", { colspan: COLUMNS.length }, content));

  function loopLine({ key, first, period, passes, pass }) {
    const launches = rows.slice(first, first + period * passes).filter(isLaunch);
    const picker = numberField({ min: 1, max: passes, value: pass + 1, "data-key": key }, (chosen) => {
      chosenPasses.set(key, chosen - 1);
      draw();
    });
    return across(
      "loop",
      h("b", {}, `${count(passes)} times`),
      launches.length > 0 &&
        h("span.muted", {}, `launches ${launches[0].number} to ${launches.at(-1).number}`),
      h("label", {}, "Pass", picker),
    );
  }

  function hiddenLine([first, ops]) {
    const onclick = () => {
      unfolded.add(first);
      draw();
    };
    return across("op", h("button.link", { onclick }, `${plural(ops, "more op")}`));
  }

  function drawHeader(pages) {
    const turn = (label, to) =>
      button(
        label,
        () => {
          page = to;
          draw();
          scroll.scrollTop = 0;
        },
        { disabled: to < 0 || to >= pages },
      );
    const goTo = (number, target) => {
      const row = numbered.get(number);
      target.setCustomValidity(row ? "" : "The list has no launch of this number.");
      if (target.reportValidity()) choose(row.position);
    };
    const nextFault = () =>
      choose((rows.find(({ hasFinding }, at) => hasFinding && at > current) ?? faulty[0]).position);
    fill(
      header,
      h("h3", {}, "Launches"),
      omitted > 0 && h("span.muted", {}, `${count(omitted)} more are not listed`),
      h("span.grow"),
      pages > 1 && [
        h("span.muted", {}, `Page ${count(page + 1)} of ${count(pages)}`),
        h("span.group", {}, turn("Earlier", page - 1), turn("Later", page + 1)),
      ],
      numbered.size > 10 && h("label", {}, "Go to launch", numberField({ "data-key": "launch" }, goTo)),
      faulty.some((row) => row !== rows[current]) && button("Next fault", nextFault),
    );
  }

  function draw(lines = linesOf(0, rows.length, folds, 0)) {
    const line = ({ at, loop, hidden, depth }) => {
      const element = loop ? loopLine(loop) : hidden ? hiddenLine(hidden) : rowLine(at);
      element.style.setProperty("--depth", depth + (loop ? 1 : 0));
      return element;
    };
    const pages = Math.ceil(lines.length / PAGE);
    page = Math.min(page, pages - 1);
    fill(body, lines.slice(page * PAGE, (page + 1) * PAGE).map(line));
    drawHeader(pages);
  }

  function mark(position) {
    current = position == null ? -1 : rows.findIndex((row) => row.position === position);
    chosenPasses.clear();
    const lines = linesOf(0, rows.length, folds, 0);
    page = Math.floor(
      Math.max(
        0,
        lines.findIndex(({ at }) => at === current),
      ) / PAGE,
    );
    draw(lines);
    follow();
  }

  function follow() {
    const marked = body.querySelector("[aria-current=true]");
    if (marked) reveal(scroll, marked);
  }

  body.addEventListener("keydown", (event) => {
    const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!move || event.target.tagName === "INPUT") return;
    event.preventDefault();
    const names = [...body.querySelectorAll("button[data-key]")];
    names[names.indexOf(event.target) + move]?.focus();
  });
  // The list has no height, and so cannot scroll, until its host has put it on the page.
  const placed = new ResizeObserver(() => {
    if (scroll.clientHeight === 0) return;
    placed.disconnect();
    follow();
  });
  placed.observe(scroll);
  return { element: h("section.launches", { "aria-label": "Launches" }, header, scroll), mark };
}
