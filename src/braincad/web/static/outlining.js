// Asking the server for an outline.

import { post } from "./api.js";
import { Mask } from "./mask.js";
import { attempt, dismiss, tell } from "./messages.js";
import { indexOf, isVolume } from "./planes.js";
import { state, update } from "./state.js";

let queue = Promise.resolve();

/** Outline the lesion at a box or point drawn in `plane`, and bring `cursor` into every plane. */
export function outline(prompt, plane, cursor, add) {
  const { row, scan, mask, method, box, label, keepOthers } = state;
  const request = { ...prompt, method, contrast: scan.contrast };
  const work = async () => {
    // Growing through a volume takes longer, so the drawn slice comes first.
    if (prompt.stop && isVolume(scan)) {
      update({ preview: await inSlice(row, scan, plane, request, label) });
    }
    const { runs } = await post(`scans/${row.id}/outline`, request);
    if (!runs.length) return tell("Nothing stands out there. Try a box or the brush.", "warning");
    if (add) mask.add(runs, label, keepOthers);
    else mask.replace(runs, label, keepOthers);
    update({ cursor, showOutline: true });
  };
  // The box stays until its outline is there, unless another is being drawn.
  const finish = () => update({ preview: null, box: state.box === box ? null : state.box });
  dismiss();
  queue = queue.then(() => attempt("Outlining…", work)).then(finish);
}

/** Resolves once every outline that was asked for has reached the mask. */
export const settled = () => queue;

async function inSlice(row, scan, { through, down, across }, request, label) {
  const { start, stop } = request;
  const flat = { start: [0, start[down], start[across]], stop: [1, stop[down], stop[across]] };
  const path = `scans/${row.id}/slices/${through}/${start[through]}/outline`;
  const { runs } = await post(path, { ...request, ...flat });
  const [mask, width, voxel] = [new Mask(scan.voxels.length), scan.shape[across], [...start]];
  for (let run = 0; run < runs.length; run += 2) {
    for (let at = runs[run]; at < runs[run] + runs[run + 1]; at++) {
      voxel[down] = Math.floor(at / width);
      voxel[across] = at % width;
      mask.paint(indexOf(scan, voxel), label);
    }
  }
  return mask;
}
