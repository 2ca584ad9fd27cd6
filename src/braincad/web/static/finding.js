// What the model says of the scan, and its panel.

import { get, getBytes } from "./api.js";
import { byId, element, setText } from "./dom.js";
import { Mask } from "./mask.js";
import { middleOf } from "./planes.js";
import { onChange, state, update, watch } from "./state.js";

let queue = Promise.resolve();

/** Examine the scan on the screen, unless another has taken its place when its turn comes. */
export function examine() {
  const { model, row, scan, mask, cursor } = state;
  if (!model) return;
  queue = queue.then(async () => {
    if (mask !== state.mask) return;
    const finding = await fetchFinding(row, scan).catch(({ message }) => ({ problem: message }));
    if (mask !== state.mask) return;
    const untouched = cursor === state.cursor && !mask.count;
    update({ finding, cursor: (untouched && middleOf(scan, finding.runs)) || state.cursor });
  });
}

async function fetchFinding(row, scan) {
  const finding = await get(`scans/${row.id}/finding`);
  const map = new Int8Array(await getBytes(`scans/${row.id}/map`));
  return { ...finding, map, outline: finding.runs && new Mask(scan.voxels.length, finding.runs) };
}

// Rounding must not turn "nearly sure" into "sure".
function percent(share) {
  return share >= 0.995 ? ">99%" : share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

function probabilityRow([name, share], predicted) {
  const bar = element("i");
  bar.style.setProperty("--share", `${100 * share}%`);
  const parts = [element("span", { title: name }, name), bar, element("span", {}, percent(share))];
  return element("li", { className: name === predicted ? "chosen" : "" }, ...parts);
}

const show = onChange((model, finding, hasScan) => {
  byId("finding").hidden = !model;
  setText(byId("model"), model ?? "");
  setText(byId("predicted"), finding?.predicted ?? "");
  const waiting = hasScan && !finding ? "Examining the scan…" : "";
  setText(byId("unexamined"), finding?.problem ?? waiting);
  byId("unfamiliar").hidden = !finding?.unfamiliar;
  const ranked = (finding?.probabilities ?? []).toSorted((a, b) => b[1] - a[1]);
  byId("probabilities").replaceChildren(...ranked.map((p) => probabilityRow(p, finding.predicted)));
  byId("map-row").hidden = !finding?.map?.some(Boolean);
  byId("proposal-row").hidden = !finding?.outline?.count;
  byId("no-proposal").hidden = finding?.outline?.count !== 0;
});

watch(() => show(state.model, state.finding, state.scan !== null));

byId("adopt").onclick = () => {
  if (!state.finding?.outline?.count) return;
  state.mask.replace(state.finding.runs);
  update({ tool: "brush", showOutline: true });
};
