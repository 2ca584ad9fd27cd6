// The brain's structures and their volumes, or the reason why they are withheld.

import { get, getBytes } from "./api.js";
import { byId, cssColour, element, setText } from "./dom.js";
import { onChange, state, update, watch } from "./state.js";

let queue = Promise.resolve();
let asked = null; // the mask of the scan that was last measured, which lasts as long as it is shown
let isJustAsked = false;

/** Measuring takes seconds, so it waits to be asked for, and skips scans that were passed by. */
function measure() {
  const { row, mask, showStructures } = state;
  if (!mask || !showStructures || mask === asked) return;
  asked = mask;
  queue = queue.then(async () => {
    if (mask !== state.mask) return;
    const anatomy = await fetchAnatomy(row).catch(({ message }) => ({ problem: message }));
    if (mask === state.mask) update({ anatomy });
  });
}

async function fetchAnatomy(row) {
  const { withheld, totals, structures } = await get(`scans/${row.id}/structures`);
  if (withheld) return { problem: `Not measured: ${withheld.replace(/\.$/, "")}.` };
  const labels = new Uint8Array(await getBytes(`scans/${row.id}/structures/labels`));
  const byValue = [];
  for (const structure of structures) byValue[structure.value] = structure;
  return { totals, structures, byValue, labels };
}

const millilitres = (volume) =>
  volume.toLocaleString("en-GB", { maximumFractionDigits: 1, minimumFractionDigits: 1 });

function volumeCell({ title, volume, place }, colSpan = 1) {
  const button = element("button", { className: "link", title: `Go to the ${title}` });
  button.append(millilitres(volume));
  button.onclick = () => update({ cursor: place });
  return element("td", { colSpan }, place ? button : millilitres(volume));
}

/** A kind of structure has a volume for each side, or one across both columns. */
function kindRow([kind, structures]) {
  const chip = element("i", { className: "chip" });
  chip.style.background = cssColour(structures[0].colour);
  const cells = structures.map((structure) => volumeCell(structure, 2 / structures.length));
  return element("tr", {}, element("th", { scope: "row" }, chip, kind), ...cells);
}

const totalCell = ({ volume }) => element("td", { colSpan: 2 }, `${millilitres(volume)} mL`);
const totalRow = (total) =>
  element("tr", {}, element("th", { scope: "row" }, total.title), totalCell(total));

const show = onChange((anatomy, shown, hasScan) => {
  const waiting = hasScan && !anatomy ? "Measuring the structures…" : "";
  setText(byId("unmeasured"), shown ? (anatomy?.problem ?? waiting) : "");
  byId("volumes").hidden = !(shown && anatomy?.labels);
  const structures = anatomy?.structures ?? [];
  const kinds = new Set(structures.map(({ kind }) => kind));
  const groups = [...kinds].map((name) => [name, structures.filter(({ kind }) => kind === name)]);
  const pairsFirst = groups.sort((a, b) => b[1].length - a[1].length);
  byId("total-volumes").replaceChildren(...(anatomy?.totals ?? []).map(totalRow));
  byId("structure-volumes").replaceChildren(...pairsFirst.map(kindRow));
});

// The section lies low in the panel, so it is brought into view once it has something to say.
const reveal = onChange((hasAnswer) => {
  if (hasAnswer && isJustAsked) byId("structures").scrollIntoView({ block: "nearest" });
  isJustAsked &&= !hasAnswer;
});
byId("show-structures").addEventListener("input", () => (isJustAsked = true));

watch(() => {
  measure();
  show(state.anatomy, state.showStructures, state.scan !== null);
  reveal(state.showStructures && state.anatomy !== null);
});
