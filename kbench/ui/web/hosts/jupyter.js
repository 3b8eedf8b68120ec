import { mount } from "../app.js";
import { liveHost, RETRY_AFTER } from "./live.js";

const RECONNECTING = {
  title: "The connection to Python is lost.",
  advice: "Reconnecting… Your runs and your edit are kept.",
};
const ENDED = {
  title: "Python was restarted or shut down, so nothing here can run.",
  advice: "Export any edit that you want to keep, and run the notebook's cells again.",
  isFinal: true,
};

/** Other front ends than JupyterLab's do not hand out their kernel. There, only a failed message tells. */
function followKernel(kernel, host, signal) {
  const hear = (source, listener) => {
    source?.connect(listener);
    signal.addEventListener("abort", () => source?.disconnect(listener));
  };
  hear(kernel?.statusChanged, (_, status) => /restarting|dead/.test(status) && host.setOutage(ENDED));
  hear(kernel?.disposed, () => host.setOutage(ENDED));
  hear(kernel?.connectionStatusChanged, (_, status) => {
    host.setOutage(status === "connected" ? null : RECONNECTING);
    // JupyterLab gives up after a few attempts.
    const retry = () => host.get("outage") === RECONNECTING && kernel.reconnect().catch(() => {});
    if (status === "disconnected") setTimeout(retry, RETRY_AFTER);
  });
}

export function renderInJupyter({ model, el }) {
  const closing = new AbortController();
  const host = liveHost({
    read: (key) => model.get(`${key}_json`),
    watch: (key, listener) => model.on(`change:${key}_json`, listener),
    post(text) {
      try {
        model.send(text);
      } catch {
        host.setOutage(ENDED);
      }
    },
    listen: (listener) => model.on("msg:custom", listener),
  });
  followKernel(model.widget_manager?.kernel, host, closing.signal);
  host.on("outage", () => {
    for (const row of el.closest(".kbench-workbench")?.querySelectorAll(".kbench-controls") ?? [])
      row.inert = host.get("outage") !== null;
  });
  // See `_labelled` in toolbar.py.
  const lendTooltip = ({ target }) => {
    if (target.matches(".kbench-controls :is(input, select)"))
      target.title = target.labels[0]?.querySelector("[title]")?.title ?? "";
  };
  document.addEventListener("pointerover", lendTooltip, { signal: closing.signal });
  const unmount = mount(el, host);
  return () => {
    closing.abort();
    unmount();
  };
}
