// Asking the server for an outline.

import { post } from "./api.js";
import { attempt, dismiss, tell } from "./messages.js";
import { state, update } from "./state.js";

let queue = Promise.resolve();

/** Outline the lesion at `prompt`, and bring `cursor` into every plane. */
export function outline(prompt, cursor, add) {
  const { row, scan, mask, method } = state;
  const request = { ...prompt, method, contrast: scan.contrast };
  const work = async () => {
    const { runs } = await post(`scans/${row.id}/outline`, request);
    if (mask !== state.mask) return;
    if (!runs.length) return tell("No lesion stands out there. Try a box, or the brush.", "warning");
    if (add) mask.add(runs);
    else mask.replace(runs);
    update({ cursor, showOutline: true });
  };
  dismiss();
  queue = queue.then(() => attempt("Outlining…", work));
}

/** Resolves once every outline that was asked for has reached the mask. */
export const settled = () => queue;
