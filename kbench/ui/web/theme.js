/** Calls `listener` with "light" or "dark", now and on each change: the notebook's theme, or else the system's. */
export function watchTheme(listener, signal) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const report = () => {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    let dark = system.matches;
    if (jpThemeLight) dark = jpThemeLight === "false";
    else if (vscodeThemeKind) dark = !vscodeThemeKind.endsWith("light");
    listener(dark ? "dark" : "light");
  };
  const observer = new MutationObserver(report);
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  system.addEventListener("change", report, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
  report();
}
