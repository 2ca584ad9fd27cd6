// The one gesture under way, whether the mouse or the keys began it.

import { update } from "./state.js";
import { TOOLS } from "./tools.js";

let current = null;

export const isUnderWay = () => current !== null;

export function begin(tool, pane, pixel) {
  cancel();
  current = { pane, ...TOOLS[tool].begin(pane, pixel) };
  return current;
}

export function move(pane, pixel, right, down) {
  if (current?.pane === pane) current.move?.(pixel, right, down);
}

export function end(add) {
  const ended = current;
  current = null;
  ended?.end?.(add);
}

export function cancel() {
  current?.cancel?.();
  current = null;
}

export function chooseTool(tool) {
  cancel();
  update({ tool });
}
