// What the model says of the scan, and its panel. Without a model, the offer of one.

import { get, getBytes, post } from "./api.js";
import { byId, element, setText } from "./dom.js";
import { Mask } from "./mask.js";
import { attempt } from "./messages.js";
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
    update({ finding, cursor: (untouched && middleOf(scan, finding.drawn?.runs)) || state.cursor });
  });
}

async function fetchFinding(row, scan) {
  const { outline: drawn, ...finding } = await get(`scans/${row.id}/finding`);
  const map = new Int8Array(await getBytes(`scans/${row.id}/map`));
  return { ...finding, map, drawn, outline: drawn && new Mask(scan.voxels.length, drawn) };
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
  setText(byId("choice"), state.choice);
  setText(byId("welcome-model"), state.choice);
  const rivals = finding?.rivals ?? [];
  const answer = rivals.length ? `Too close to call: ${rivals.join(" or ")}` : finding?.predicted;
  const unsure = rivals.length > 0 || Boolean(finding?.unfamiliar);
  setText(byId("predicted"), finding?.unfamiliar ? "Unfamiliar scan" : (answer ?? ""));
  setText(byId("guess"), rivals.join(" or ") || (answer ?? ""));
  byId("predicted").classList.toggle("unsure", unsure && !finding.unfamiliar);
  byId("no-lesion").hidden = !finding?.no_lesion;
  const waiting = hasScan && !finding ? "Examining the scan…" : "";
  setText(byId("unexamined"), finding?.problem ?? waiting);
  byId("unfamiliar").hidden = !finding?.unfamiliar;
  setText(byId("finding-warnings"), finding?.warnings?.join("\n") ?? "");
  setText(byId("remarks"), finding?.remarks?.join("\n") ?? "");
  setText(byId("legend-low"), finding?.legend?.[0] ?? "");
  setText(byId("legend-high"), finding?.legend?.[1] ?? "");
  const ranked = (finding?.probabilities ?? []).toSorted((a, b) => b[1] - a[1]);
  const chosen = unsure ? null : finding?.predicted;
  byId("probabilities").replaceChildren(...ranked.map((pair) => probabilityRow(pair, chosen)));
  byId("map-row").hidden = !finding?.map?.some(Boolean);
  byId("proposal-row").hidden = !finding?.outline?.count;
  byId("no-proposal").hidden = finding?.outline?.count !== 0 || finding.no_lesion;
});

watch(() => show(state.model, state.finding, state.scan !== null));

function useModel(name) {
  return attempt("Loading the model…", async () => {
    update(await post(`models/${name}`));
    if (state.scan) examine();
  });
}

const showOffers = onChange((offers) => {
  byId("offer").hidden = !offers.length;
  for (const place of document.querySelectorAll(".offers")) {
    const parts = offers.flatMap(({ name, about }) => [
      element("button", { onclick: () => useModel(name) }, `Use the model ${name}`),
      element("p", { className: "soft" }, about),
    ]);
    place.replaceChildren(...parts);
  }
});

watch(() => showOffers(state.offers));

/** Copy the model's outline to the user's. */
export function adopt() {
  if (!state.finding?.outline?.count) return;
  state.mask.replaceAll(state.finding.drawn);
  update({ label: state.mask.labels[0], showOutline: true });
}

byId("adopt").onclick = () => {
  adopt();
  if (state.finding?.outline?.count) update({ tool: "brush" });
};
