// A host with Python behind it.

/**
 * `pipe` carries JSON text: `read(key)`, `watch(key, listener)`, `post(text)` and `listen(listener)`.
 * While Python cannot be reached, the key "outage" is {title, advice, isFinal}. Requests then wait for its end.
 */
export function liveHost(pipe) {
  // Several views may show one workbench, and each of them hears every reply.
  const view = Math.random().toString(36).slice(2);
  const waiting = new Map();
  const outageListeners = [];
  let sent = 0;
  let outage = null;

  pipe.listen((text) => {
    const reply = JSON.parse(text);
    // A request that was sent again after an outage may be answered twice.
    if (reply.view !== view || !waiting.has(reply.id)) return;
    const { resolve, reject } = waiting.get(reply.id);
    waiting.delete(reply.id);
    if ("error" in reply) reject(new Error(reply.error));
    else resolve(reply.answer);
  });

  function deliver(id) {
    const { request, reject } = waiting.get(id);
    if (!outage) pipe.post(JSON.stringify({ view, id, request }));
    else if (outage.isFinal && waiting.delete(id)) reject(new Error(`${outage.title} ${outage.advice}`));
  }

  return {
    live: true,
    get: (key) => (key === "outage" ? outage : JSON.parse(pipe.read(key))),
    on: (key, listener) => (key === "outage" ? outageListeners.push(listener) : pipe.watch(key, listener)),
    send: (request) =>
      new Promise((resolve, reject) => {
        sent += 1;
        waiting.set(sent, { request, resolve, reject });
        deliver(sent);
      }),
    unanswered: () => [...waiting.values()].map(({ request }) => request),
    setOutage(next) {
      if (next === outage || outage?.isFinal) return;
      outage = next;
      for (const listener of outageListeners) listener();
      for (const id of waiting.keys()) deliver(id);
    },
  };
}

export const RETRY_AFTER = 1500;
