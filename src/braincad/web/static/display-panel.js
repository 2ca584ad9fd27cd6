// The toolbar, the status line, and the controls that mirror a setting.

import { byId, element, intensity, number, setText } from "./dom.js";
import { chooseTool } from "./gesture.js";
import { chooseContrast, resetDisplay } from "./opening.js";
import { activePane, fitAll } from "./pane.js";
import { windowOf } from "./picture.js";
import { indexOf, isVolume } from "./planes.js";
import { onChange, state, update, watch } from "./state.js";
import { TOOLS } from "./tools.js";

const ZOOM_STEP = 1.25;
const SLIGHT_TILT = 2; // degrees

/** Keep a control and a setting equal. `property` is where the control holds its value. */
function mirror(id, setting, property) {
  const control = byId(id);
  control.addEventListener("input", () => update({ [setting]: control[property] }));
  watch(() => (control[property] = state[setting]));
}

for (const setting of ["brush", "width", "level"]) mirror(setting, setting, "valueAsNumber");
mirror("method", "method", "value");
mirror("show-outline", "showOutline", "checked");
mirror("keep-others", "keepOthers", "checked");
mirror("show-structures", "showStructures", "checked");
mirror("show-map", "showMap", "checked");
mirror("show-proposal", "showProposal", "checked");

for (const button of document.querySelectorAll("button[data-tool]")) {
  button.onclick = () => {
    chooseTool(button.dataset.tool);
    activePane().canvas.focus();
  };
  watch(() => (button.ariaPressed = button.dataset.tool === state.tool));
}

byId("zoom-in").onclick = () => state.scan && activePane().zoomBy(ZOOM_STEP);
byId("zoom-out").onclick = () => state.scan && activePane().zoomBy(1 / ZOOM_STEP);
byId("fit").onclick = fitAll;
byId("reset").onclick = resetDisplay;
byId("contrast").onchange = ({ target }) => chooseContrast(target.selectedIndex + 1);

function facts(scan) {
  const axes = isVolume(scan) ? [2, 1, 0] : [2, 1];
  const list = (values) => axes.map((axis) => number(values[axis], 2)).join(" × ");
  const spacing = scan.in_mm ? `, ${list(scan.spacing)} mm` : "";
  const sentences = [`${scan.format}, ${list(scan.shape)}${spacing}.`];
  if (scan.partial) sentences.push(`It holds ${scan.partial}.`);
  if (scan.gap) sentences.push(`Its spacing is unknown, and was estimated: ${scan.gap}.`);
  if (!scan.oriented) sentences.push("The file does not say which side is left.");
  if (scan.tilt > SLIGHT_TILT) sentences.push(`Its slices are tilted by ${scan.tilt}°.`);
  return sentences.join(" ");
}

/** The value of a voxel, and the structure in which it lies if those are shown. */
function reading(index) {
  const { scan, anatomy, showStructures } = state;
  const structure = showStructures && anatomy?.labels && anatomy.byValue[anatomy.labels[index]];
  return `${structure ? `${structure.title} · ` : ""}Value ${intensity(scan.voxels[index])}`;
}

const showScan = onChange((scan) => {
  setText(byId("facts"), scan ? facts(scan) : "");
  const names = scan?.contrasts ?? [];
  byId("contrast-row").hidden = names.length < 2;
  byId("contrast").replaceChildren(
    ...names.map((name, n) => element("option", { selected: n + 1 === scan.contrast }, name)),
  );
});

watch(() => {
  const { scan, hover, cursor, tool } = state;
  showScan(scan);
  byId("panes").dataset.tool = tool;
  setText(byId("hint"), TOOLS[tool].hint);
  setText(byId("brush-text"), `${state.brush} px`);
  const shown = scan && windowOf(state);
  for (const name of ["width", "level"]) {
    setText(byId(`${name}-text`), shown ? intensity(shown[name]) : "");
  }
  const voxel = hover ? hover.pane.holds(hover.pixel) && hover.pane.voxelOf(hover.pixel) : cursor;
  setText(byId("value"), scan && voxel ? reading(indexOf(scan, voxel)) : "");
});
