// What Python is doing now, and why the last change gave no run.
import { button, fill, h } from "../dom.js";

export function statusView(session) {
  const bar = h("i");
  const label = h("span");
  const stop = button("Stop", () => session.command("stop"));
  const progress = h("div.progress", {}, bar, h("div.activity", { role: "status" }, label, stop));
  const failure = h("div.failure", { role: "alert" });
  let shown;

  session.watch(["status", "run"], () => {
    const { activity, share, error } = session.get("status");
    progress.hidden = !activity;
    fill(label, share ? `${activity} ${Math.round(100 * share)}%` : activity);
    bar.style.width = `${Math.max(6, 100 * share)}%`;
    if (JSON.stringify(error) === shown) return;
    shown = JSON.stringify(error);
    failure.hidden = !error;
    fill(
      failure,
      error && [
        h("p", {}, h("b", {}, error.title), error.summary),
        error.log && h("details", {}, h("summary", {}, "Full message"), h("pre", {}, error.log)),
        h("small", {}, `Still showing run ${session.run.id}.`),
      ],
    );
  });
  return h("div.status", {}, progress, failure);
}
