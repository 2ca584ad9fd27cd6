// The outline's size, its history and where it was saved.

import { byId, number, setText } from "./dom.js";
import { settled } from "./outlining.js";
import { isVolume } from "./planes.js";
import { save } from "./saving.js";
import { state, update, watch } from "./state.js";

/** The size in the best unit that the file allows, and a second reading of it. */
function measures({ scan, mask, preview }) {
  if (preview) return ["Measuring…", ""];
  if (!mask?.count) return [scan ? "Nothing is outlined yet." : "", ""];
  const count = `${number(mask.count)} ${isVolume(scan) ? "voxels" : "pixels"}`;
  if (!scan.in_mm) return [count, ""];
  const size = mask.count * scan.voxel_size;
  if (!isVolume(scan)) return [`${number(size, size < 10 ? 1 : 0)} mm²`, count];
  return [`${number(size / 1000, 2)} mL`, `${number(size)} mm³`];
}

function saveStatus({ row, mask }) {
  if (mask?.unsaved) return "Unsaved changes.";
  if (!mask || !row.saved) return "";
  return `Saved as ${row.saved}${row.table ? `, and listed in ${row.table}` : ""}.`;
}

watch(() => {
  const { row, mask } = state;
  const [size, count] = measures(state);
  setText(byId("size"), size);
  setText(byId("count"), count);
  byId("size").classList.toggle("soft", !mask?.count || state.preview !== null);
  byId("undo").disabled = !mask?.canUndo;
  byId("redo").disabled = !mask?.canRedo;
  byId("clear").disabled = !mask?.count;
  byId("save").disabled = !canSave();
  setText(byId("save"), mask && !mask.count ? "Save as having no lesion" : "Save mask");
  byId("save").classList.toggle("primary", Boolean(mask?.unsaved));
  setText(byId("saved"), saveStatus(state));
  byId("download").hidden = !mask || mask.unsaved || !row.saved;
  if (row) byId("download").href = `api/scans/${row.id}/mask`;
});

function canSave() {
  return state.mask !== null && (state.mask.unsaved || !state.row.saved);
}

const edit = (change) => () => {
  if (state.mask) change(state.mask);
  update();
};

export const undo = edit((mask) => mask.undo());
export const redo = edit((mask) => mask.redo());
export const clear = edit((mask) => mask.replace([]));

/** An outline that is still on its way counts as a change. */
export async function saveChanges() {
  await settled();
  if (canSave()) save();
}

byId("undo").onclick = undo;
byId("redo").onclick = redo;
byId("clear").onclick = clear;
byId("save").onclick = saveChanges;
