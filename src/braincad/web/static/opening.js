// Putting scans in the list, and one of them on the screen.

import { get, getBytes, put } from "./api.js";
import { titleOf } from "./dom.js";
import { examine } from "./finding.js";
import { cancel } from "./gesture.js";
import { Mask } from "./mask.js";
import { attempt, dismiss, noteText, tell, tellMore } from "./messages.js";
import { fitAll, largePane } from "./pane.js";
import { middleOf } from "./planes.js";
import { mayLeave } from "./saving.js";
import { state, update } from "./state.js";

let latest = null; // the request whose answer is still wanted

/** Add what the server listed. Show the scan with the id `place` or the first, and `toTell`. */
export async function addScans({ scans, notes }, toTell, place) {
  const known = new Map(state.rows.map((row) => [row.id, row]));
  const rows = scans.map((row) => known.get(row.id) ?? row);
  update({ rows: [...new Set([...state.rows, ...rows])], notes: [...notes, ...state.notes] });
  const first = rows.find(({ id }) => id === place) ?? rows.find(isUsable) ?? rows[0];
  if (first) await openScan(first);
  if (toTell.length) tellMore(toTell.map(noteText).join("\n"));
  if (first) requestAnimationFrame(() => largePane().canvas.focus({ focusVisible: false }));
}

/** Whether a row is a scan that can be outlined, as far as is known. */
export const isUsable = (row) => !row.problem && !row.left_out;

export async function openScan(row) {
  if ((row === state.row && state.scan) || !(await mayLeave())) return;
  const request = (latest = {});
  cancel();
  dismiss();
  update({ row, scan: null, mask: null, finding: null, anatomy: null, hover: null });
  await attempt("Reading the scan…", async () => {
    try {
      const { runs, labels, problem, ...facts } = await get(`scans/${row.id}`);
      const scan = request === latest && (await withContrast(row, facts, 1));
      if (request !== latest) return;
      markProblem(row, null);
      show(scan, { runs, labels });
      const partial = facts.partial && `This scan holds ${facts.partial}.`;
      tell([row.left_out, problem, partial].filter(Boolean).join("\n"), "warning");
      examine();
      put(`place/${row.id}`).catch(() => {}); // the next request will tell of a stopped viewer
    } catch (error) {
      if (error.refused && !row.left_out) markProblem(row, error.message);
      if (request === latest) throw error;
    }
  });
}

/** Put a dropped mask in place of its scan's outline, as an edit that can be undone. */
export async function useMask({ id, name, ...outline }) {
  const row = state.rows.find((row) => row.id === id);
  await openScan(row);
  if (row !== state.row || !state.mask) return;
  state.mask.replaceAll(outline);
  focusOn(outline);
  tell(`${name} is now the outline of ${titleOf(row)}. Save it, or undo.`, "warning");
}

export function chooseContrast(contrast) {
  const { row, scan, mask } = state;
  return attempt("Reading the scan…", async () => {
    const other = await withContrast(row, scan, contrast);
    if (mask === state.mask) update({ scan: other });
  });
}

export function resetDisplay() {
  fitAll();
  update({ width: 1, level: 0.5 });
}

function markProblem(row, problem) {
  if (problem === row.problem) return;
  row.problem = problem;
  update({ rows: [...state.rows] });
}

async function withContrast(row, scan, contrast) {
  const voxels = new Float32Array(await getBytes(`scans/${row.id}/voxels/${contrast}`));
  return { ...scan, contrast, voxels };
}

/** The plane, window and level stay as they were for the scan before. */
function show(scan, outline) {
  const mask = new Mask(scan.voxels.length, outline);
  update({ scan, mask, cursor: scan.shape.map((length) => length >> 1) });
  focusOn(outline);
  fitAll();
}

/** Go to a mask's bulk, and choose one of its labels. */
function focusOn({ runs }) {
  const { scan, mask, cursor, label } = state;
  const chosen = mask.counts[label] || !mask.count ? label : mask.labels[0];
  update({ cursor: middleOf(scan, runs) ?? cursor, label: chosen });
}
