// The views run in a frame with no origin and no network. Whatever a file holds, it cannot reach Jupyter.

const START = `
addEventListener("message", ({ source, data }) => {
  if (source !== parent) return;
  document.body.dataset.jpThemeLight = data.light;
  document.documentElement.style.colorScheme = data.light === "false" ? "dark" : "light";
  if (data.snapshot) kbench.mountSnapshot(document.body, data.snapshot).catch(() => parent.postMessage("failed", "*"));
});`;

/** A frame that shows `snapshot` with the script `views`, in JupyterLab's theme, until `signal` aborts. */
export function viewsFrame(views, snapshot, onFailure, signal) {
  const nonce = crypto.getRandomValues(new Uint32Array(4)).join("");
  const policy = `default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-${nonce}'`;
  const frame = document.createElement("iframe");
  frame.title = "Views of the saved run";
  frame.sandbox = "allow-scripts";
  frame.srcdoc = `<!doctype html><html lang="en"><meta http-equiv="Content-Security-Policy" content="${policy}">
    <body style="max-width: 1400px; margin: 0 auto; padding: 12px"><script nonce="${nonce}">${views}${START}</script>`;

  const post = (message) =>
    frame.contentWindow?.postMessage({ light: document.body.dataset.jpThemeLight, ...message }, "*");
  // A frame loads afresh whenever its tab is moved.
  frame.addEventListener("load", () => post({ snapshot }));
  const themes = new MutationObserver(() => post({}));
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  signal.addEventListener("abort", () => themes.disconnect());
  addEventListener("message", ({ source }) => source === frame.contentWindow && onFailure(), { signal });
  return frame;
}
