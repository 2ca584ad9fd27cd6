// The outline's size, its history and where it was saved.

import { byId, cssColour, measures, setText } from "./dom.js";
import { settled } from "./outlining.js";
import { save } from "./saving.js";
import { onChange, state, update, watch } from "./state.js";

const isSavedEmpty = ({ row, mask }) => Boolean(mask && row.empty && !mask.unsaved && !mask.count);

function sizeTexts({ scan, mask, preview }) {
  if (preview) return ["Measuring…", ""];
  if (isSavedEmpty(state)) return ["No lesion", ""];
  return mask?.count ? measures(scan, mask.count) : [scan ? "Nothing is outlined yet." : "", ""];
}

function saveStatus({ row, mask }) {
  if (mask?.unsaved) return "Unsaved changes.";
  if (!mask || !row.saved) return "";
  const how = row.empty ? "Saved as having no lesion, in" : "Saved as";
  const listed = row.unlisted ? `, but not listed in ${row.table}` : `, and listed in ${row.table}`;
  return `${how} ${row.saved}${row.table ? listed : ""}.`;
}

const showPatient = onChange((row) => {
  byId("patient-row").hidden = typeof row?.patient !== "string";
  byId("patient").value = row?.patient ?? "";
});

watch(() => {
  const { row, mask } = state;
  const [size, count] = sizeTexts(state);
  setText(byId("size"), size);
  setText(byId("count"), count);
  const isMeasured = Boolean(mask?.count) && !state.preview;
  byId("size").className = isMeasured ? "" : isSavedEmpty(state) ? "no-lesion" : "soft";
  // The total of several labels has the colour of none.
  const only = isMeasured && mask.labels.length === 1 && state.colours[mask.labels[0]];
  byId("size").style.color = only ? cssColour(only) : "";
  showPatient(row);
  byId("undo").disabled = !mask?.canUndo;
  byId("redo").disabled = !mask?.canRedo;
  byId("clear").disabled = !mask?.counts[state.label];
  byId("save").disabled = !canSave();
  setText(byId("save"), mask && !mask.count ? "Save as having no lesion" : "Save mask");
  byId("save").classList.toggle("primary", Boolean(mask?.unsaved));
  setText(byId("saved"), saveStatus(state));
  byId("downloads").hidden = !mask || mask.unsaved || !row.saved;
  byId("download-seg").hidden = !row?.seg;
  if (!row) return;
  byId("download").href = `api/scans/${row.id}/mask`;
  byId("download-seg").href = `api/scans/${row.id}/mask?seg=true`;
});

function canSave() {
  const { row, mask } = state;
  if (!mask) return false;
  const isRenamed = ![row.patient, ""].includes(byId("patient").value.trim());
  // An outline of the model's may still take the place of an empty mask.
  const hasProposal = !mask.count && Boolean(state.finding?.outline?.count);
  return mask.unsaved || !row.saved || row.unlisted || isRenamed || hasProposal;
}

const edit = (change) => () => {
  if (state.mask) change(state.mask);
  update();
};

export const undo = edit((mask) => mask.undo());
export const redo = edit((mask) => mask.redo());
export const clear = edit((mask) => mask.replace([], state.label));

/** An outline that is still on its way counts as a change. */
export async function saveChanges(event) {
  const wasEmpty = !state.mask?.count;
  await settled();
  // The button says that it saves the scan as having no lesion, but a key does not.
  if (canSave()) save({ meantEmpty: wasEmpty && event.type === "click" });
}

byId("undo").onclick = undo;
byId("redo").onclick = redo;
byId("clear").onclick = clear;
byId("save").onclick = saveChanges;
byId("patient").oninput = () => update();
