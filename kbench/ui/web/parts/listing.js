// Highlighted lines that follow the selection, with remarks in their margin.
import { fill, h, prose, reveal } from "../dom.js";
import { linked } from "../links.js";
import { selectLine } from "../selection.js";

const CHUNK = 100;

export const tokens = ({ tokens }) =>
  tokens.map(([kind, text]) => (kind ? h(`span.t-${kind}`, {}, text) : text));

export const textOf = (line) => line.tokens.map(([, text]) => text).join("");

/**
 * Groups rows into chunks that the browser lays out only when visible, as PTX can have thousands of lines.
 */
export function chunked(rows) {
  if (rows.length <= 5 * CHUNK) return rows;
  return Array.from({ length: Math.ceil(rows.length / CHUNK) }, (_, at) =>
    h("div.chunk", {}, rows.slice(at * CHUNK, (at + 1) * CHUNK)),
  );
}

export function listing(session, label) {
  const element = h("div.code", { tabindex: 0, role: "group", "aria-label": label });
  let lines = [];
  let rows = [];
  let marked = [];
  let current = -1;

  function choose(at) {
    if (!lines[at]) return;
    current = at;
    selectLine(session, lines[at].places);
  }

  function follow() {
    for (const at of marked) rows[at]?.classList.remove("linked");
    marked = linked(lines, session.selection.places);
    for (const at of marked) rows[at].classList.add("linked");
    element.classList.toggle("picked", session.selection.by === "line");
    if (!marked.includes(current)) current = marked[0] ?? current;
    if (marked.length > 0 && element.isConnected) reveal(element, rows[current]);
  }

  element.addEventListener("click", ({ target }) => choose(rows.indexOf(target.closest(".row"))));
  element.addEventListener("keydown", (event) => {
    const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(current + move);
  });
  let followed;
  session.watch(["selection"], () => {
    if (session.selection.places !== followed) follow();
    followed = session.selection.places;
  });

  /** `remarks` are {tone, label, text, place}; `margin(line)` gives cells to put beside the line's number. */
  function show(document, { remarks = [], margin = () => null } = {}) {
    lines = document.lines;
    rows = lines.map((line) => {
      const own = remarks.filter(({ place }) => place === line.places[0]);
      return h(
        own.length > 0 ? `div.row.${own[0].tone}` : "div.row",
        { "data-line": line.number },
        h(
          "div.line",
          {},
          h("span.gutter", {}, margin(line), h("span.number", {}, String(line.number))),
          h("code", {}, tokens(line)),
        ),
        own.map(({ tone, label, text }) =>
          h(`div.remark.${tone}`, { title: text }, h("b", {}, label), prose(text)),
        ),
      );
    });
    marked = [];
    const cut = document.omitted > 0 && h("p.note", {}, `${document.omitted} more lines are not shown.`);
    fill(element, h("div.sheet", {}, chunked(rows), cut));
    follow();
    return rows;
  }

  return { element, show, follow };
}
