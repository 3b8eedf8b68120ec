// The bundle's entry point: one function for each kind of host.
export { renderInJupyter } from "./hosts/jupyter.js";
export { renderInPanel } from "./hosts/panel.js";
export { mountSnapshot } from "./hosts/snapshot.js";
