// A host with Python behind it.

/** `pipe` carries JSON text: `read(key)`, `watch(key, listener)`, `post(text)` and `listen(listener)`. */
export function liveHost(pipe) {
  // Several views may show one workbench, and each of them hears every reply.
  const view = Math.random().toString(36).slice(2);
  const waiting = new Map();
  let sent = 0;

  pipe.listen((text) => {
    const reply = JSON.parse(text);
    if (reply.view !== view) return;
    const { resolve, reject } = waiting.get(reply.id);
    waiting.delete(reply.id);
    if ("error" in reply) reject(new Error(reply.error));
    else resolve(reply.answer);
  });

  return {
    live: true,
    get: (key) => JSON.parse(pipe.read(key)),
    on: (key, listener) => pipe.watch(key, listener),
    send: (request) =>
      new Promise((resolve, reject) => {
        sent += 1;
        waiting.set(sent, { resolve, reject });
        pipe.post(JSON.stringify({ view, id: sent, request }));
      }),
  };
}
