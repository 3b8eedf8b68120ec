import { mount } from "../app.js";
import { liveHost } from "./live.js";

export function renderInPanel({ model, el }) {
  const unmount = mount(
    el,
    liveHost({
      read: (key) => model[`${key}_json`],
      watch: (key, listener) => model.on(`${key}_json`, listener),
      post: (text) => model.send_msg(text),
      listen: (listener) => model.on("msg:custom", listener),
    }),
  );
  model.on("remove", unmount);
}
