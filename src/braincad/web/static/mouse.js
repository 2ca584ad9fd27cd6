// The mouse, a pen or a finger on a pane.

import * as gesture from "./gesture.js";
import { panes } from "./pane.js";
import { isVolume } from "./planes.js";
import { state, update } from "./state.js";

const BUTTON_TOOLS = { 1: "move", 2: "window" }; // the middle and right buttons
const WHEEL_STEP = 40; // a touchpad sends many small distances, and a wheel one large one

for (const pane of Object.values(panes)) {
  const { canvas } = pane;
  let last = null; // the latest event of a drag
  let scrolled = 0;

  canvas.onpointerdown = (event) => {
    if (!state.scan) return;
    canvas.setPointerCapture(event.pointerId);
    last = event;
    update({ byKeyboard: false });
    gesture.begin(BUTTON_TOOLS[event.button] ?? state.tool, pane, pane.pixelUnder(event));
  };
  canvas.onpointermove = (event) => {
    if (!state.scan) return;
    const pixel = pane.pixelUnder(event);
    update({ hover: { pane, pixel }, byKeyboard: state.byKeyboard && gesture.isUnderWay() });
    if (!last) return;
    gesture.move(pane, pixel, event.clientX - last.clientX, event.clientY - last.clientY);
    last = event;
  };
  canvas.onpointerup = (event) => gesture.end(event.shiftKey);
  canvas.onpointercancel = gesture.cancel;
  canvas.onlostpointercapture = () => (last = null);
  canvas.onpointerleave = () => update({ hover: null });
  canvas.oncontextmenu = (event) => event.preventDefault();

  canvas.onwheel = (event) => {
    event.preventDefault();
    if (!state.scan) return;
    const distance = event.deltaY * (event.deltaMode ? WHEEL_STEP : 1);
    if (event.ctrlKey || !isVolume(state.scan)) {
      pane.zoomBy(Math.exp(-distance / 400), pane.voxelOf(pane.pixelUnder(event)));
    } else if (Math.abs((scrolled += distance)) >= WHEEL_STEP) {
      pane.step(-Math.sign(scrolled));
      scrolled = 0;
    }
  };
}
