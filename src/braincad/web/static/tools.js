// What each tool does. `begin` starts a gesture, which the mouse or the keys then carry on:
// `move` takes a pixel and the distance moved on the screen, and `end` whether Shift is held.
// A pixel may lie outside the slice.

import { tell } from "./messages.js";
import { outline } from "./outlining.js";
import { clamp, state, update } from "./state.js";

const LEAST_SIDE = 3; // of a box, in pixels

export const TOOLS = {
  box: { hint: "Drag a box around the lesion. With Shift, it adds to the outline.", begin: box },
  click: { hint: "Click inside the lesion. With Shift, it adds to the outline.", begin: click },
  brush: { hint: "Paint what the outline missed. [ and ] resize the brush.", begin: brush(true) },
  erase: { hint: "Rub out the chosen label. [ and ] resize the brush.", begin: brush(false) },
  locate: { hint: "Click a point to see it in every plane.", begin: locate },
  move: { hint: "Drag the picture. Ctrl and the wheel zoom.", begin: move },
  window: { hint: "Drag sideways for the window, up and down for the level.", begin: adjustWindow },
};

function box(pane, pixel) {
  const from = pane.voxelOf(pixel);
  let to = from;
  update({ box: { pane, from, to } });
  return {
    move(pixel) {
      to = pane.voxelOf(pixel);
      update({ box: { pane, from, to } });
    },
    cancel: () => update({ box: null }),
    end(add) {
      const { across, down } = pane.plane;
      const start = from.map((at, axis) => Math.min(at, to[axis]));
      const stop = from.map((at, axis) => Math.max(at, to[axis]) + 1);
      const middle = start.map((at, axis) => (at + stop[axis] - 1) >> 1);
      const sides = [across, down].map((axis) => stop[axis] - start[axis]);
      const isWideEnough = Math.min(...sides) >= LEAST_SIDE;
      if (isWideEnough) return outline({ start, stop }, pane.plane, middle, add);
      update({ box: null, cursor: middle });
      // A click that was meant to focus the pane needs no answer.
      if (Math.max(...sides) < LEAST_SIDE) return;
      const advice = `Draw one of at least ${LEAST_SIDE} each way, or use the brush.`;
      tell(`That box is too thin: ${sides.join(" × ")} pixels. ${advice}`, "warning");
    },
  };
}

function click(pane, pixel) {
  const start = pane.voxelOf(pixel);
  const end = (add) => pane.holds(pixel) && outline({ start }, pane.plane, start, add);
  return { instant: true, end };
}

function brush(paints) {
  return (pane, last) => {
    const { mask, label, keepOthers } = state;
    const touch = (index) =>
      paints ? mask.paint(index, label, keepOthers) : mask.erase(index, label);
    const strokeTo = ([x, y]) => {
      const steps = Math.max(Math.abs(x - last[0]), Math.abs(y - last[1]), 1);
      for (let step = 1; step <= steps; step++) {
        const between = (from, to) => Math.round(from + ((to - from) * step) / steps);
        dab(pane.slice, [between(last[0], x), between(last[1], y)], pane.brushRadii, touch);
      }
      last = [x, y];
      update({ showOutline: true });
    };
    const end = () => {
      mask.commit();
      update();
    };
    strokeTo(last);
    return { move: strokeTo, end, cancel: end };
  };
}

/** Call `touch` with the index of each voxel of the slice that lies under the brush. */
function dab(slice, [centreX, centreY], [radiusX, radiusY], touch) {
  const span = (centre, radius, length) => [
    Math.max(Math.ceil(centre - radius), 0),
    Math.min(Math.floor(centre + radius), length - 1),
  ];
  const [top, bottom] = span(centreY, radiusY, slice.height);
  for (let y = top; y <= bottom; y++) {
    const reach = radiusX * Math.sqrt(Math.max(0, 1 - ((y - centreY) / radiusY) ** 2));
    const [left, right] = span(centreX, reach, slice.width);
    for (let x = left; x <= right; x++) touch(slice.start + x * slice.stepX + y * slice.stepY);
  }
}

function locate(pane, pixel) {
  const move = (pixel) => update({ cursor: pane.voxelOf(pixel) });
  move(pixel);
  return { instant: true, move };
}

function move(pane) {
  return { relative: true, move: (_, right, down) => pane.move(right, down) };
}

function adjustWindow() {
  return {
    relative: true,
    move: (_, right, down) =>
      update({
        width: clamp(state.width + right / 300, 0.02, 3),
        level: clamp(state.level + down / 400, -0.5, 2),
      }),
  };
}
