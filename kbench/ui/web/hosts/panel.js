import { mount } from "../app.js";
import { liveHost, RETRY_AFTER } from "./live.js";

const LOST = {
  title: "The connection to Python is lost.",
  advice:
    "Reconnecting… If `kbench serve` has ended, export any edit that you want to keep, and start it again.",
};

/** The server keeps this tab's runs, so a reload is all that it takes. Another server turns it away. */
async function reloadOnceReachable() {
  const reply = await fetch("/login", { method: "HEAD", redirect: "manual" }).catch(() => null);
  if (reply?.ok) location.reload();
  else setTimeout(reloadOnceReachable, RETRY_AFTER);
}

export function renderInPanel({ model, el }) {
  const host = liveHost({
    read: (key) => model[`${key}_json`],
    watch: (key, listener) => model.on(`${key}_json`, listener),
    post: (text) => model.send_msg(text),
    listen: (listener) => model.on("msg:custom", listener),
  });
  history.replaceState(null, "", `?tab=${model.tab}`);
  let isLeaving = false;
  model.document.on_event("connection_lost", () => {
    if (isLeaving || host.get("outage")) return;
    host.setOutage(LOST);
    reloadOnceReachable();
  });

  // Drafts that Python never got are handed on to the next page of this tab.
  const unsent = JSON.parse(sessionStorage.getItem(model.tab) ?? "[]");
  sessionStorage.removeItem(model.tab);
  addEventListener("pagehide", () => {
    isLeaving = true;
    sessionStorage.setItem(
      model.tab,
      JSON.stringify(host.unanswered().filter(({ type }) => type === "draft")),
    );
  });
  Promise.all(unsent.map(host.send)).finally(() => model.on("remove", mount(el, host)));
}
