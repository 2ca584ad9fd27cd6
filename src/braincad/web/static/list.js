// The list of scans. Of a long one, only the part around the chosen scan is on the page.

import { byId, element, number, setText } from "./dom.js";
import { openScan } from "./opening.js";
import { clamp, onChange, state, update, watch } from "./state.js";

const MOST_SHOWN = 200;
const [list, filter] = [byId("scans"), byId("filter")];

function matching() {
  const wanted = filter.value.trim().toLowerCase();
  const words = (row) => `${row.name}\n${row.label ?? ""}`.toLowerCase();
  return state.rows.filter((row) => words(row).includes(wanted));
}

function step(by) {
  const rows = matching();
  const next = rows[rows.indexOf(state.row) + by];
  if (next) openScan(next);
}

function item(row, reachable) {
  const button = element(
    "button",
    { className: "plain", title: row.name, tabIndex: reachable ? 0 : -1 },
    element("span", { className: "name" }, element("bdi", {}, row.name)),
    element("span", { className: "soft" }, row.label ?? ""),
    row.saved
      ? element("span", { className: "done" }, "✓ saved")
      : element("span", { className: "soft" }, row.masked ? "has mask" : ""),
  );
  button.onclick = () => openScan(row);
  if (row === state.row) button.ariaCurrent = "true";
  return element("li", {}, button);
}

const show = onChange(() => {
  const rows = matching();
  const place = rows.indexOf(state.row);
  const first = clamp(place - MOST_SHOWN / 2, 0, Math.max(0, rows.length - MOST_SHOWN));
  const shown = rows.slice(first, first + MOST_SHOWN);
  const hadFocus = list.contains(document.activeElement);
  list.replaceChildren(...shown.map((row, n) => item(row, first + n === Math.max(place, 0))));
  const chosen = list.querySelector("[aria-current]");
  chosen?.scrollIntoView({ block: "nearest" });
  if (hadFocus) chosen?.focus();

  const total = number(rows.length);
  setText(byId("place"), place < 0 ? `${total} found` : `Scan ${number(place + 1)} of ${total}`);
  const more = rows.length - shown.length;
  setText(byId("unlisted"), more ? `${number(more)} more: step on, or search.` : "");
  byId("previous").disabled = place <= 0;
  byId("next").disabled = place === rows.length - 1;
  filter.hidden = state.rows.length < 10;
  document.body.classList.toggle("empty", !state.rows.length);
  document.title = state.row ? `${state.row.name} – braincad` : "braincad";
});

watch(() => show(state.rows, state.row, state.row?.saved, filter.value));

filter.oninput = () => update();
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
list.onkeydown = (event) => {
  const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!by) return;
  event.preventDefault();
  step(by);
};
