// Saving the mask, and asking before unsaved work is lost.

import { post } from "./api.js";
import { byId, setText } from "./dom.js";
import { attempt } from "./messages.js";
import { settled } from "./outlining.js";
import { state, update } from "./state.js";

let saving = null;

/** Resolves to whether the mask was saved. A second call meanwhile makes no second file. */
export function save() {
  const { row, mask } = state;
  saving ??= attempt("Saving…", async () => {
    const write = async (runs) => Object.assign(row, await post(`scans/${row.id}/mask`, { runs }));
    await mask.save(write);
    update();
  }).finally(() => (saving = null));
  return saving;
}

/** Resolves to whether another scan may take this one's place. */
export async function mayLeave() {
  await settled();
  await saving;
  if (!state.mask?.unsaved) return true;
  const dialog = byId("unsaved");
  if (dialog.open) return false;
  setText(byId("unsaved-name"), state.row.name);
  dialog.returnValue = "stay"; // what Escape leaves
  dialog.showModal();
  // The event of an earlier closing may arrive while it is open again.
  await new Promise((resolve) => (dialog.onclose = () => dialog.open || resolve()));
  if (dialog.returnValue !== "save") return dialog.returnValue === "discard";
  return (await save()) && mayLeave(); // it may have been edited while it was being saved
}

addEventListener("beforeunload", (event) => {
  if (state.mask?.unsaved) event.preventDefault();
});
