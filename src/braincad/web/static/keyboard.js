// Every action by key, and the list of them that "?" shows.

import { byId, element } from "./dom.js";
import * as gesture from "./gesture.js";
import { nextLabel } from "./label-panel.js";
import { dismiss } from "./messages.js";
import { clear, redo, saveChanges, undo } from "./outline-panel.js";
import { activePane, panes } from "./pane.js";
import { clamp, state, update } from "./state.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const NUDGE = 8; // screen pixels that an arrow key stands for, with the Move and Window tools

const press = (id) => () => byId(id).click();
const step = (direction) => (event) => activePane().step(direction * (event.shiftKey ? 10 : 1));
const resize = (by) => () => update({ brush: clamp(state.brush + by, 1, +byId("brush").max) });
const choose = (tool) => () => {
  gesture.chooseTool(tool);
  activePane().canvas.focus();
};

// The keys as they are shown, what they do, and the action of each.
const SHORTCUTS = [
  ["N P", "Next and previous scan", { n: press("next"), p: press("previous") }],
  ["U", "Next scan that is not saved", { u: press("next-unsaved") }],
  ["B C", "Outline from a box or a click", { b: choose("box"), c: choose("click") }],
  ["D E", "Draw or erase with the brush", { d: choose("brush"), e: choose("erase") }],
  ["[ ]", "Smaller and larger brush", { "[": resize(-1), "]": resize(1) }],
  ["K", "Next label", { k: nextLabel }],
  ["← → ↑ ↓", "Move the cursor; with Shift, by ten"],
  ["Enter Space", "Start or finish a box or stroke, or click. With Shift, add to the outline."],
  ["Esc", "Drop the box, or close a message", { escape }],
  ["Ctrl+Z Ctrl+Y", "Undo and redo", { "ctrl+z": undoOrRedo, "ctrl+y": redo }],
  ["Delete", "Clear the chosen label", { delete: clear, backspace: clear }],
  ["Ctrl+S", "Save the mask", { "ctrl+s": saveChanges }],
  ["A", "Edit the model's outline", { a: press("adopt") }],
  ["PgUp PgDn . ,", "Next and previous slice, as the wheel", steppers()],
  ["1 2 3", "Enlarge the axial, coronal or sagittal view", enlargers()],
  ["L", "Locate a point in every plane", { l: choose("locate") }],
  ["M", "Move, with the arrows or the middle button", { m: choose("move") }],
  ["W", "Window and level, with the arrows or the right button", { w: choose("window") }],
  ["+ − 0", "Zoom in, out and to fit, as Ctrl and the wheel", zoomers()],
  ["O H", "Show the outline, and the map", { o: press("show-outline"), h: press("show-map") }],
  ["S", "Show the brain's structures", { s: press("show-structures") }],
  ["R", "Reset the display", { r: press("reset") }],
];
const ACTIONS = Object.assign({}, ...SHORTCUTS.map(([, , actions]) => actions));
const WITHOUT_SCAN = ["n", "p", "u", "escape"];

function steppers() {
  return { pageup: step(1), pagedown: step(-1), ".": step(1), ",": step(-1) };
}

function enlargers() {
  const keyed = Object.values(panes).map((pane, index) => [index + 1, () => pane.enlarge()]);
  return Object.fromEntries(keyed);
}

function zoomers() {
  return { "+": press("zoom-in"), "=": press("zoom-in"), "-": press("zoom-out"), 0: press("fit") };
}

function escape() {
  gesture.cancel();
  dismiss();
}

function undoOrRedo(event) {
  (event.shiftKey ? redo : undo)();
}

function arrow(event) {
  const pane = activePane();
  const [right, down] = ARROWS[event.key].map((by) => by * (event.shiftKey ? 10 : 1));
  if (state.tool === "move" || state.tool === "window") {
    gesture.begin(state.tool, pane).move(null, right * NUDGE, down * NUDGE);
    return gesture.end();
  }
  const [x, y] = pane.pixelOf(state.cursor);
  update({ cursor: pane.voxelOf([x + right, y + down]), byKeyboard: true, hover: null });
  pane.followCursor();
  gesture.move(pane, pane.pixelOf(state.cursor));
}

function useTool(event) {
  if (event.repeat) return;
  update({ byKeyboard: true });
  const pane = activePane();
  const pixel = pane.pixelOf(state.cursor);
  const begun = !gesture.isUnderWay() && gesture.begin(state.tool, pane, pixel);
  if (!begun || begun.instant || begun.relative) gesture.end(event.shiftKey);
}

/** Text fields keep their keys, and other controls the arrows, Enter and Space. */
function actionFor({ key, target, ctrlKey, metaKey, altKey }) {
  const command = (ctrlKey || metaKey) && !altKey; // AltGr, which types [ and ], is Ctrl and Alt
  const name = (command ? "ctrl+" : "") + key.toLowerCase();
  if (document.querySelector("dialog[open]")) return;
  if (altKey && !"[]".includes(key)) return; // the browser's own
  if (target.matches("[type=search], [type=text]") && name !== "ctrl+s") return;
  if (key === "?") return press("show-keys");
  if (!state.scan && !WITHOUT_SCAN.includes(name)) return;
  if (target.matches("canvas, body") && !command) {
    if (key in ARROWS) return arrow;
    if (key === "Enter" || key === " ") return useTool;
  }
  // In a list of choices, a letter would change the choice unseen.
  const isLetterInList = target.matches("select") && !command && /^\S$/.test(key);
  return ACTIONS[name] ?? (isLetterInList && (() => {}));
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action(event);
});

byId("show-keys").onclick = () => byId("keys").showModal();
byId("key-list").append(
  ...SHORTCUTS.map(([keys, text]) => {
    const caps = keys.split(" ").map((key) => element("kbd", {}, key));
    return element("div", {}, element("dt", {}, ...caps), element("dd", {}, text));
  }),
);
