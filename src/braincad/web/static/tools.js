// What each tool does. `begin` starts a gesture, which the mouse or the keys then carry on:
// `move` takes a voxel and the distance moved on the screen, and `end` whether Shift is held.

import { outline } from "./outlining.js";
import { clamp, state, update } from "./state.js";

export const TOOLS = {
  box: { hint: "Drag a box around the lesion. With Shift, it adds to the outline.", begin: box },
  click: { hint: "Click inside the lesion. With Shift, it adds to the outline.", begin: click },
  brush: { hint: "Paint what the outline missed. [ and ] resize the brush.", begin: brush(1) },
  erase: { hint: "Rub out what is no lesion. [ and ] resize the brush.", begin: brush(0) },
  locate: { hint: "Click a point to see it in every plane.", begin: locate },
  move: { hint: "Drag the picture. Ctrl and the wheel zoom.", begin: move },
  window: { hint: "Drag sideways for the window, up and down for the level.", begin: adjustWindow },
};

function box(pane, from) {
  let to = from;
  update({ box: { pane, from, to } });
  return {
    move(voxel) {
      to = voxel;
      update({ box: { pane, from, to } });
    },
    cancel: () => update({ box: null }),
    end(add) {
      const { across, down } = pane.plane;
      const start = from.map((at, axis) => Math.min(at, to[axis]));
      const stop = from.map((at, axis) => Math.max(at, to[axis]) + 1);
      const middle = start.map((at, axis) => (at + stop[axis] - 1) >> 1);
      // A click that was meant to focus the pane must not replace the outline.
      const isClick = [across, down].some((axis) => stop[axis] - start[axis] < 3);
      if (isClick) update({ box: null, cursor: middle });
      else outline({ start, stop }, pane.plane, middle, add);
    },
  };
}

function click(pane, start) {
  return { instant: true, end: (add) => outline({ start }, pane.plane, start, add) };
}

function brush(value) {
  return (pane, voxel) => {
    const { mask } = state;
    let last = pane.pixelOf(voxel);
    const strokeTo = (voxel) => {
      const [x, y] = pane.pixelOf(voxel);
      const steps = Math.max(Math.abs(x - last[0]), Math.abs(y - last[1]), 1);
      for (let step = 1; step <= steps; step++) {
        const between = (from, to) => Math.round(from + ((to - from) * step) / steps);
        dab(mask, pane.slice, [between(last[0], x), between(last[1], y)], pane.brushRadii, value);
      }
      last = [x, y];
      update({ showOutline: true });
    };
    const end = () => {
      mask.commit();
      update();
    };
    strokeTo(voxel);
    return { move: strokeTo, end, cancel: end };
  };
}

function dab(mask, slice, [centreX, centreY], [radiusX, radiusY], value) {
  const span = (centre, radius, length) =>
    [Math.ceil(centre - radius), Math.floor(centre + radius)].map((at) => clamp(at, 0, length - 1));
  const [top, bottom] = span(centreY, radiusY, slice.height);
  for (let y = top; y <= bottom; y++) {
    const reach = radiusX * Math.sqrt(Math.max(0, 1 - ((y - centreY) / radiusY) ** 2));
    const [left, right] = span(centreX, reach, slice.width);
    for (let x = left; x <= right; x++) {
      mask.set(slice.start + x * slice.stepX + y * slice.stepY, value);
    }
  }
}

function locate(_, voxel) {
  update({ cursor: voxel });
  return { instant: true, move: (cursor) => update({ cursor }) };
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
