// All elements are made here, and strings only ever become text nodes: users' text stays text.

/** `h("p.note", {title: "…", onclick}, "text", child)`. Children that are null or false are skipped. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("aria-")) element.setAttribute(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  // Redrawing a control must not take the keyboard away from it, nor what is being typed.
  const root = element.getRootNode();
  const old = root.activeElement;
  const focused = element.contains(old) && old.dataset.key;
  const typed = focused ? takeTyped(old) : null;
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) fragment.append(child);
  element.replaceChildren(fragment);
  const redrawn = focused && element.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  if (redrawn) redrawn.focus({ preventScroll: true });
  if (redrawn?.type === "number") resumeTyping(redrawn, typed);
  return element;
}

/** The text that was typed into a number field and not yet used, or null. Only the first caller gets it. */
function takeTyped(field) {
  if (!field.dataset.typing) return null;
  delete field.dataset.typing;
  return field.value;
}

/** A number field does not tell where its caret was, so typing goes on at the end, or replaces an untouched value. */
function resumeTyping(field, typed) {
  if (typed === null) return field.select();
  // Only a value that differs from the last moves the caret to the end.
  field.value = "";
  field.value = typed;
  field.dataset.typing = true;
}

export function button(label, onclick, attributes = {}) {
  return h("button.button", { type: "button", "data-key": label, onclick, ...attributes }, label);
}

/** A drop-down list of `[value, text]` pairs. */
export function menu(label, options, chosen, choose) {
  return h(
    "select",
    {
      "aria-label": label,
      title: label,
      "data-key": label,
      onchange: (event) => choose(options[event.target.selectedIndex][0]),
    },
    options.map(([value, text]) => h("option", { selected: value === chosen }, text)),
  );
}

/** A row of tabs from `[value, text]` pairs, with the arrow keys that tabs should have. */
export function tabs(label, options, chosen, choose) {
  const position = options.findIndex(([value]) => value === chosen);
  const onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    const next = event.currentTarget.children[(position + move + options.length) % options.length];
    next.focus();
    next.click();
  };
  const tab = ([value, text]) =>
    h(
      "button",
      {
        role: "tab",
        "aria-selected": value === chosen,
        tabindex: value === chosen ? 0 : -1,
        "data-key": `${label} ${value}`,
        onclick: () => choose(value),
      },
      text,
    );
  return h("div.tabs", { role: "tablist", "aria-label": label, onkeydown }, options.map(tab));
}

export function note(text) {
  return h("p.note", {}, prose(text));
}

/** Scrolls `pane` alone to show `child`; scrollIntoView would move the notebook too. */
export function reveal(pane, child) {
  const outer = pane.getBoundingClientRect();
  const inner = child.getBoundingClientRect();
  if (inner.top < outer.top || inner.bottom > outer.bottom - 24) {
    pane.scrollTop += inner.top - outer.top - outer.height / 3;
  }
}

/**
 * A function that redraws `element` from `load()`, which may be slow. Only the latest call gets to `show`,
 * the old content stays meanwhile, and a failure goes to `fail`.
 */
export function refresher(element, load, show, fail = (error) => fill(element, note(error.message))) {
  let latest = 0;
  return async () => {
    const turn = ++latest;
    element.ariaBusy = "true";
    const finish = await load().then(
      (loaded) => () => show(loaded),
      (error) => () => fail(error),
    );
    if (turn !== latest) return;
    element.ariaBusy = "false";
    finish();
  };
}

/** Wraps a slow function so that calls during its work make one more call afterwards, not a queue of them. */
export function oneAtATime(work) {
  let last = Promise.resolve();
  let queued = false;
  return () => {
    if (queued) return;
    queued = true;
    const next = () => {
      queued = false;
      return work();
    };
    last = last.finally(next);
  };
}

/** Text in which what stands between backticks is code. */
export const prose = (text) =>
  text.split(/`([^`\n]+)`/).map((words, at) => (at % 2 ? h("code", {}, words) : words));

/** A field for a whole number from `min` to `max`. JupyterLab keeps Enter from ending an input, so it is heard here. */
export function numberField(attributes, choose) {
  const { min = -Infinity, max = Infinity } = attributes;
  const oninput = ({ target }) => Object.assign(target.dataset, { typing: true });
  const use = (field) => choose(Math.max(min, Math.min(max, Math.round(field.valueAsNumber) || 0)), field);
  // Chromium also reports a change when a redraw removes the field, but by then `fill` has taken the text.
  const onchange = ({ target }) => takeTyped(target) !== null && use(target);
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    takeTyped(event.target);
    use(event.target);
  };
  // Text that was carried over a redraw causes no change event when the field is left.
  return h("input", { type: "number", ...attributes, oninput, onchange, onblur: onchange, onkeydown });
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Resolves to whether it worked. Only pages that are served securely have the clipboard. */
export const copyText = async (text) =>
  navigator.clipboard?.writeText(text).then(
    () => true,
    () => false,
  );
