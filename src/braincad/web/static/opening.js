// Putting scans in the list, and one of them on the screen.

import { get, getBytes } from "./api.js";
import { examine } from "./finding.js";
import { cancel } from "./gesture.js";
import { Mask } from "./mask.js";
import { attempt, dismiss, tell } from "./messages.js";
import { panes } from "./pane.js";
import { middleOf } from "./planes.js";
import { mayLeave } from "./saving.js";
import { state, update } from "./state.js";

let latest = null; // the request whose answer is still wanted

/** Add what the server listed, and show the first of it. */
export async function addScans({ scans, notes }) {
  const known = new Map(state.rows.map((row) => [row.id, row]));
  update({ rows: [...state.rows, ...scans.filter(({ id }) => !known.has(id))] });
  if (!scans.length) return;
  await openScan(known.get(scans[0].id) ?? scans[0], notes);
  requestAnimationFrame(() => panes[state.plane].canvas.focus({ focusVisible: false }));
}

export async function openScan(row, notes = []) {
  if ((row === state.row && state.scan) || !(await mayLeave())) return;
  const request = (latest = {});
  cancel();
  dismiss();
  update({ row, scan: null, mask: null, finding: null, hover: null, plane: "axial" });
  await attempt("Reading the scan…", async () => {
    try {
      const { runs, problem, ...facts } = await get(`scans/${row.id}`);
      const scan = request === latest && (await withContrast(row, facts, 1));
      if (request !== latest) return;
      show(scan, runs);
      const partial = facts.partial && `This scan holds ${facts.partial}.`;
      tell([problem, partial, ...notes].filter(Boolean).join("\n"), "warning");
      examine();
    } catch (error) {
      if (request === latest) throw error;
    }
  });
}

export function chooseContrast(contrast) {
  const { row, scan, mask } = state;
  return attempt("Reading the scan…", async () => {
    const other = await withContrast(row, scan, contrast);
    if (mask === state.mask) update({ scan: other });
  });
}

export function resetDisplay() {
  for (const pane of Object.values(panes)) pane.fit();
  update({ width: 1, level: 0.5 });
}

async function withContrast(row, scan, contrast) {
  const voxels = new Float32Array(await getBytes(`scans/${row.id}/voxels/${contrast}`));
  return { ...scan, contrast, voxels };
}

function show(scan, runs) {
  const mask = new Mask(scan.voxels.length, runs);
  const cursor = middleOf(scan, runs) ?? scan.shape.map((length) => length >> 1);
  update({ scan, mask, cursor });
  resetDisplay();
}
