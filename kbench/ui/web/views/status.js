// What Python is doing now, why the last change gave no run, and whether Python can be reached at all.
import { button, fill, h, prose } from "../dom.js";

const KEYS = ["status", "run", "outage"];

/** What has gone wrong, as {title, summary, log}, if anything has. */
function trouble(session) {
  const outage = session.get("outage");
  return outage ? { title: outage.title, summary: outage.advice } : session.get("status").error;
}

function doing(session) {
  const { activity, share } = session.get("status");
  if (!activity || session.get("outage")) return null;
  return share ? `${activity} ${Math.round(100 * share)}%` : activity;
}

const stopButton = (session) => button("Stop", () => session.command("stop"));

export function statusView(session) {
  const bar = h("i");
  const label = h("span");
  const progress = h(
    "div.progress",
    {},
    bar,
    h("div.activity", { role: "status" }, label, stopButton(session)),
  );
  const failure = h("div.failure", { role: "alert" });
  let shown;

  session.watch(KEYS, () => {
    const error = trouble(session);
    progress.hidden = !doing(session);
    fill(label, doing(session));
    bar.style.width = `${Math.max(6, 100 * session.get("status").share)}%`;
    if (JSON.stringify(error) === shown) return;
    shown = JSON.stringify(error);
    failure.hidden = !error;
    fill(
      failure,
      error && [
        h("p", {}, h("b", {}, error.title), prose(error.summary)),
        error.log && h("details", {}, h("summary", {}, "Full message"), h("pre", {}, error.log)),
        h("small", {}, `Still showing run ${session.run.id}, whatever the controls say.`),
      ],
    );
  });
  return h("div.status", {}, progress, failure);
}

/** The same in one line, for the editor. */
export function statusEcho(session) {
  const words = h("span.grow");
  const stop = stopButton(session);
  const element = h("div.echo", {}, words, stop);
  session.watch(KEYS, () => {
    const [activity, error] = [doing(session), trouble(session)];
    element.hidden = !activity && !error;
    element.className = activity ? "echo accent" : "echo hint";
    stop.hidden = !activity;
    fill(words, activity ?? (error && [h("b", {}, error.title), prose(error.summary)]));
  });
  return element;
}
