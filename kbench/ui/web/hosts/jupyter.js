import { mount } from "../app.js";
import { liveHost } from "./live.js";

export function renderInJupyter({ model, el }) {
  return mount(
    el,
    liveHost({
      read: (key) => model.get(`${key}_json`),
      watch: (key, listener) => model.on(`change:${key}_json`, listener),
      post: (text) => model.send(text),
      listen: (listener) => model.on("msg:custom", listener),
    }),
  );
}
