// One plane on the screen: its zoom and position, its slice and its labels.

import { byId, cssColour, number, setText, titleOf } from "./dom.js";
import * as overlays from "./overlays.js";
import { paintSlice, windowOf } from "./picture.js";
import { PLANES, cut, isVolume, sides, toPixel, toVoxel } from "./planes.js";
import { clamp, onChange, state, update, watch } from "./state.js";

const MARGIN = 24; // screen pixels left for the labels
const MOST_ZOOM = 32;

const isBrush = () => state.tool === "brush" || state.tool === "erase";

class Pane {
  zoom = 1;
  shift = [0, 0];
  #picture = document.createElement("canvas");
  #redraw = onChange((width, height) => {
    Object.assign(this.canvas, { width, height }); // which also clears it
    if (state.scan) this.#draw(this.canvas.getContext("2d"), this.#place);
  });
  #paint = onChange(() => this.#repaint());
  #traceMask = onChange((mask) => (this.#outline = overlays.trace(this.slice, mask)));
  #traceProposal = onChange((mask) => (this.#proposal = overlays.trace(this.slice, mask)));
  #outline;
  #proposal;

  constructor(name) {
    this.name = name;
    this.plane = PLANES[name];
    this.root = byId("pane").content.firstElementChild.cloneNode(true);
    this.root.id = name;
    this.canvas = this.#part("canvas");
    this.canvas.ariaLabel = `${this.plane.title} view. Arrows move the cursor, and Enter acts.`;
    const [slider, enlarge] = [this.#part(".slice"), this.#part(".enlarge")];
    slider.ariaLabel = `${this.plane.title} slice`;
    slider.oninput = () => this.step(slider.valueAsNumber - 1 - this.level);
    enlarge.ariaLabel = enlarge.title = `Enlarge the ${name} view`;
    enlarge.onclick = () => this.enlarge();
    byId("panes").append(this.root);
    new ResizeObserver(() => update()).observe(this.canvas);
    watch(() => this.#show());
  }

  get level() {
    return state.cursor[this.plane.through];
  }

  get slice() {
    return cut(state.scan, this.plane, this.level);
  }

  /** The radii of the brush in pixels. It is round on the screen, whatever the spacing. */
  get brushRadii() {
    return this.#pixelSize.map((size, _, sizes) => ((state.brush / 2) * Math.min(...sizes)) / size);
  }

  pixelOf(voxel) {
    return toPixel(state.scan, this.plane, voxel);
  }

  /** The voxel at a pixel of this slice, or the nearest one. */
  voxelOf([x, y]) {
    const { width, height } = this.slice;
    const pixel = [clamp(Math.floor(x), 0, width - 1), clamp(Math.floor(y), 0, height - 1)];
    return toVoxel(state.scan, this.plane, this.level, pixel);
  }

  /** The pixel under the mouse, which may lie outside the slice. */
  pixelUnder({ offsetX, offsetY }) {
    const { x, y } = this.#place.inverse().transformPoint({ x: offsetX, y: offsetY });
    return [Math.floor(x), Math.floor(y)];
  }

  holds([x, y]) {
    const { width, height } = this.slice;
    return x >= 0 && y >= 0 && x < width && y < height;
  }

  step(slices) {
    const { through } = this.plane;
    const level = clamp(this.level + slices, 0, state.scan.shape[through] - 1);
    update({ cursor: state.cursor.with(through, level), hover: null });
  }

  enlarge() {
    if (!isVolume(state.scan)) return;
    update({ plane: this.name });
    this.canvas.focus();
  }

  move(right, down) {
    this.shift = [this.shift[0] + right, this.shift[1] + down];
    update();
  }

  /** Zoom while `voxel` stays where it is on the screen. */
  zoomBy(factor, voxel = state.cursor) {
    const before = this.#onScreen(voxel);
    this.zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    const after = this.#onScreen(voxel);
    if (this.zoom === 1) this.fit();
    else this.move(before.x - after.x, before.y - after.y);
  }

  fit() {
    Object.assign(this, { zoom: 1, shift: [0, 0] });
    update();
  }

  /** Move just enough for the cursor to be in view. */
  followCursor() {
    const { x, y } = this.#onScreen(state.cursor);
    const inView = (at, length) => clamp(at, MARGIN, length - MARGIN) - at;
    this.move(inView(x, this.canvas.clientWidth), inView(y, this.canvas.clientHeight));
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }

  get #pixelSize() {
    return [this.plane.across, this.plane.down].map((axis) => state.scan.spacing[axis]);
  }

  /** From the slice's pixels to the screen's. */
  get #place() {
    const { clientWidth, clientHeight } = this.canvas;
    const { width, height } = this.slice;
    const [wide, high] = this.#pixelSize;
    const fitted = Math.min(
      (clientWidth - 2 * MARGIN) / (width * wide),
      (clientHeight - 2 * MARGIN) / (height * high),
    );
    return new DOMMatrix()
      .translate(clientWidth / 2 + this.shift[0], clientHeight / 2 + this.shift[1])
      .scale(fitted * this.zoom * wide, fitted * this.zoom * high)
      .translate(-width / 2, -height / 2);
  }

  #onScreen(voxel) {
    const [x, y] = this.pixelOf(voxel);
    return this.#place.transformPoint({ x: x + 0.5, y: y + 0.5 });
  }

  #show() {
    const { scan } = state;
    const [large, volume] = [largePane() === this, scan !== null && isVolume(scan)];
    this.root.hidden = !large && !volume;
    this.root.classList.toggle("large", large);
    this.root.classList.toggle("alone", !volume);
    this.#part(".enlarge").hidden = large;
    this.#part(".slice").hidden = !volume;
    if (this.root.hidden) return;
    this.#label(large, volume);
    // The mouse concerns only the pane that it is in, and only with some tools.
    const own = (held) => (held?.pane === this ? held : null);
    const shown = { ...state, box: own(state.box), hover: isBrush() && own(state.hover) };
    const view = [this.zoom, this.shift, state.byKeyboard && activePane() === this];
    const size = [this.canvas.clientWidth, this.canvas.clientHeight];
    const pixels = size.map((length) => Math.round(length * devicePixelRatio));
    this.#redraw(...pixels, ...view, ...Object.values(shown), state.mask?.version);
  }

  #label(large, volume) {
    const { scan, row } = state;
    const letters = scan ? sides(scan, this.plane) : {};
    for (const side of ["left", "right", "top", "bottom"]) {
      setText(this.#part(`.${side}`), letters[side] ?? "");
    }
    const count = scan?.shape[this.plane.through];
    setText(this.#part(".caption"), volume ? `${this.plane.title} ${this.level + 1}/${count}` : "");
    setText(this.#part(".title"), large && row ? titleOf(row) : "");
    setText(this.#part(".corner"), large && this.zoom > 1 ? `Zoom ${number(this.zoom, 1)}×` : "");
    if (volume) Object.assign(this.#part(".slice"), { max: count, value: this.level + 1 });
  }

  get #map() {
    return state.showMap ? state.finding?.map : undefined;
  }

  get #anatomy() {
    return state.showStructures && state.anatomy?.labels ? state.anatomy : undefined;
  }

  #repaint() {
    const { voxels } = state.scan;
    paintSlice(this.#picture, this.slice, voxels, windowOf(state), this.#map, this.#anatomy);
  }

  #draw(context, place) {
    const { scan, finding } = state;
    const mask = state.preview ?? state.mask;
    this.#paint(scan, this.level, state.width, state.level, this.#map, this.#anatomy);
    this.#traceMask(mask, mask.version, this.level);
    this.#traceProposal(finding?.outline, this.level);
    const screen = new DOMMatrix().scale(devicePixelRatio);
    context.setTransform(screen.multiply(place));
    context.imageSmoothingEnabled = Math.min(place.a, place.d) < 10; // then single pixels matter
    context.drawImage(this.#picture, 0, 0);
    context.setTransform(screen);
    if (state.showProposal) {
      for (const [, paths] of this.#proposal) {
        overlays.drawMask(context, place, paths, overlays.PROPOSAL, 0);
      }
    }
    // A tint would pass for evidence, or for a structure.
    const fill = this.#map || this.#anatomy ? 0 : 0.16;
    for (const [label, paths] of state.showOutline ? this.#outline : []) {
      const colour = cssColour(state.colours[label]);
      overlays.drawMask(context, place, paths, colour, fill, this.#outline.size > 1);
    }
    this.#drawGuides(context, place);
  }

  #drawGuides(context, place) {
    const { box, hover, tool } = state;
    const cursor = this.pixelOf(state.cursor);
    const keyed = state.byKeyboard && activePane() === this;
    if (keyed) overlays.drawCross(context, place, cursor, 3, 14, 1);
    if (tool === "locate" || largePane() !== this) {
      overlays.drawCross(context, place, cursor, 14, 9999, 0.4);
    }
    if (box?.pane === this) {
      overlays.drawBox(context, place, this.pixelOf(box.from), this.pixelOf(box.to));
    }
    const pointer = keyed ? cursor : hover?.pane === this && hover.pixel;
    if (pointer && isBrush()) overlays.drawBrush(context, place, pointer, this.brushRadii);
  }
}

export const panes = Object.fromEntries(Object.keys(PLANES).map((name) => [name, new Pane(name)]));

/** A 2D image has the axial pane alone, and the choice of plane waits for the next volume. */
export function largePane() {
  return panes[state.scan && isVolume(state.scan) ? state.plane : "axial"];
}

export function fitAll() {
  for (const pane of Object.values(panes)) pane.fit();
}

/** The pane that keys act on: the one with the focus, or else the large one. */
export function activePane() {
  const focused = Object.values(panes).find((pane) => pane.root.contains(document.activeElement));
  return focused && !focused.root.hidden ? focused : largePane();
}
