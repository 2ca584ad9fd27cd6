// The list of scans. However long it is, only the rows in view are on the page.

import { byId, element, number, setText, titleOf } from "./dom.js";
import { isUsable, openScan } from "./opening.js";
import { largePane } from "./pane.js";
import { clamp, onChange, state, update, watch } from "./state.js";

const LINE = 18; // the height of a row's line, in pixels
const SPARE = 20; // rows on the page above and below those in view
const [scroller, list, filter] = [byId("scroller"), byId("scans"), byId("filter")];

let rows = []; // those that match the search
let height = 0; // of one row

const searched = (row) => [row.owner, row.image, row.label].join("\n").toLowerCase();
const wanted = () => filter.value.trim().toLowerCase();

function matching() {
  const words = wanted().split(/\s+/);
  return state.rows.filter((row) => words.every((word) => searched(row).includes(word)));
}

/** The scans after the chosen one, or with `by` -1 those before it, nearest first. */
function beyond(by) {
  const place = rows.indexOf(state.row);
  const part = by > 0 ? rows.slice(place + 1) : rows.slice(0, Math.max(place, 0)).reverse();
  return part.filter(isUsable);
}

/** It goes round to the top, for those that were skipped. */
const nextUnsaved = () => [...beyond(1), ...beyond(-1).reverse()].find((row) => !row.saved);

const open = (row) => row && openScan(row);

/** The class and the words of a row's mark. */
function status({ problem, saved, empty, left_out, masked }) {
  if (problem) return ["problem", "✕ unreadable"];
  if (saved) return empty ? ["no-lesion", "∅ no lesion"] : ["done", "✓ saved"];
  if (left_out) return ["left-out", "left out"];
  return ["soft", masked ? "has mask" : ""];
}

function item(row, place, reachable) {
  const title = [row.owner, row.image, row.problem ?? row.left_out].filter(Boolean).join("\n");
  const [mark, words] = status(row);
  const button = element(
    "button",
    { className: "plain", title, tabIndex: reachable ? 0 : -1, onclick: () => openScan(row) },
    ...(row.owner ? [element("span", { className: "owner" }, row.owner)] : []),
    element("span", { className: "name" }, element("bdi", {}, row.name)),
    element("span", { className: "soft" }, row.label ?? ""),
    element("span", { className: `status ${mark}` }, words),
  );
  if (row === state.row) button.ariaCurrent = "true";
  const made = element("li", { ariaPosInSet: place + 1, ariaSetSize: rows.length }, button);
  Object.assign(made.style, { top: `${place * height}px`, height: `${height}px` });
  return made;
}

const showCounts = onChange(() => {
  rows = matching();
  height = LINE * (state.rows.some(({ owner }) => owner) ? 3 : 2) + 12;
  list.style.height = `${rows.length * height}px`;
  const scans = rows.filter((row) => !row.left_out);
  const [place, total] = [scans.indexOf(state.row), number(scans.length)];
  setText(byId("place"), place < 0 ? `${total} found` : `Scan ${number(place + 1)} of ${total}`);
  const all = state.rows.filter(isUsable);
  const saved = all.filter((row) => row.saved);
  setText(byId("progress"), `${number(saved.length)} of ${number(all.length)} saved`);
  byId("previous").disabled = !beyond(-1).length;
  byId("next").disabled = !beyond(1).length;
  byId("next-unsaved").disabled = !nextUnsaved();
  filter.hidden = state.rows.length < 2;
  document.body.classList.toggle("empty", !state.rows.length);
  document.title = state.row ? `${titleOf(state.row)} – braincad` : "braincad";
});

const scrollToChosen = onChange(() => {
  const top = Math.max(rows.indexOf(state.row), 0) * height;
  scroller.scrollTop = clamp(scroller.scrollTop, top + height - scroller.clientHeight, top);
});

const showRows = onChange((first, last) => {
  const shown = rows.slice(first, last);
  const reachable = shown.includes(state.row) ? state.row : shown[0];
  const hadFocus = list.contains(document.activeElement);
  list.replaceChildren(...shown.map((row, n) => item(row, first + n, row === reachable)));
  if (hadFocus) list.querySelector("[tabindex='0']")?.focus({ preventScroll: true });
});

watch(() => {
  showCounts(state.rows, state.row, filter.value);
  scrollToChosen(state.row, filter.value);
  const first = Math.max(0, SPARE * (Math.floor(scroller.scrollTop / height / SPARE) - 1));
  showRows(first, first + Math.ceil(scroller.clientHeight / height) + 3 * SPARE, rows);
});

scroller.onscroll = filter.oninput = () => update();
filter.onkeydown = async ({ key }) => {
  if (key !== "Enter") return;
  // The patient 12 comes before the patients 112 and 120.
  const found = matching();
  await open(found.find(({ owner }) => owner?.toLowerCase() === wanted()) ?? found[0]);
  if (found.length) requestAnimationFrame(() => largePane().canvas.focus());
};
byId("previous").onclick = () => open(beyond(-1)[0]);
byId("next").onclick = () => open(beyond(1)[0]);
byId("next-unsaved").onclick = () => open(nextUnsaved());
list.onkeydown = (event) => {
  const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!by) return;
  event.preventDefault();
  open(beyond(by)[0]);
};
