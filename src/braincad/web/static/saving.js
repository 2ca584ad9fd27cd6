// Saving the mask, and asking before unsaved work is lost or an empty mask is saved.

import { post } from "./api.js";
import { byId, setText, titleOf } from "./dom.js";
import { adopt } from "./finding.js";
import { ask, attempt, dismiss, noteText, tell } from "./messages.js";
import { settled } from "./outlining.js";
import { state, update } from "./state.js";

let saving = null;

/** Resolves to whether the mask was saved. A second call meanwhile makes no second file. */
export function save({ meantEmpty = false } = {}) {
  saving ??= confirmed(meantEmpty)
    .then((agreed) => agreed && write())
    .finally(() => (saving = null));
  return saving;
}

/** An empty mask trains as having no lesion, so it is never saved by the way. */
async function confirmed(meantEmpty) {
  const { row, mask, finding } = state;
  const hasProposal = Boolean(finding?.outline?.count);
  if (mask.count || (meantEmpty && !hasProposal)) return true;
  const title = hasProposal ? "Save the model's outline?" : "Save as having no lesion?";
  const text = hasProposal
    ? `The model outlines a lesion in ${titleOf(row)}, and you have outlined none.`
    : `Nothing is outlined in ${titleOf(row)}.`;
  setText(byId("empty-title"), title);
  setText(byId("empty-text"), `${text} An empty mask teaches a model that there is no lesion.`);
  byId("save-proposal").hidden = !hasProposal;
  byId("save-proposal").autofocus = hasProposal;
  // While the model is still at work, Enter must not overrule it unseen.
  byId("save-empty").autofocus = !hasProposal && !(state.model && !finding);
  const answer = await ask(byId("empty"));
  if (mask !== state.mask) return false;
  if (answer === "proposal") adopt();
  return answer !== "";
}

function write() {
  const { row, mask } = state;
  const patient = byId("patient").value;
  return attempt("Saving…", async () => {
    await mask.save(async (outline) => {
      const { notes, ...saved } = await post(`scans/${row.id}/mask`, { ...outline, patient });
      Object.assign(row, saved);
      if (notes.length) tell(notes.map(noteText).join("\n"), "warning");
      else dismiss(); // an earlier try may have failed
    });
    update({ rows: [...state.rows] });
  });
}

/** Resolves to whether another scan may take this one's place. */
export async function mayLeave() {
  await settled();
  await saving;
  if (!state.mask?.unsaved) return true;
  setText(byId("unsaved-name"), titleOf(state.row));
  const answer = await ask(byId("unsaved"));
  if (answer !== "save") return answer === "discard";
  return (await save()) && mayLeave(); // it may have been edited while it was being saved
}

addEventListener("beforeunload", (event) => {
  if (state.mask?.unsaved) event.preventDefault();
});
