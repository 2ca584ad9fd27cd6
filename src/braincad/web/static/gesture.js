// The one gesture under way, whether the mouse or the keys began it.

import { update } from "./state.js";
import { TOOLS } from "./tools.js";

let current = null;

export const isUnderWay = () => current !== null;

export function begin(tool, pane, voxel) {
  cancel();
  current = { pane, ...TOOLS[tool].begin(pane, voxel) };
  return current;
}

export function move(pane, voxel, right, down) {
  if (current?.pane === pane) current.move?.(voxel, right, down);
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
