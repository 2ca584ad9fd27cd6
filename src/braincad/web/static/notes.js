// All that was found on reading the scans, with the files that it concerns.

import { byId, element, number, setText } from "./dom.js";
import { onChange, state, watch } from "./state.js";

const MOST_ITEMS = 5000;

const listItem = (text) => element("li", {}, text);

function section({ warning, text, items }) {
  const list = element("ul", {}, ...items.slice(0, MOST_ITEMS).map(listItem));
  return element("section", { className: warning ? "warning" : "" }, element("p", {}, text), list);
}

const show = onChange((notes) => {
  const button = byId("show-notes");
  button.hidden = !notes.length;
  button.classList.toggle("warning", notes.some(({ warning }) => warning));
  const noun = notes.length === 1 ? "note" : "notes";
  setText(button, `${number(notes.length)} ${noun} on these scans`);
});

watch(() => show(state.notes));

byId("show-notes").onclick = () => {
  byId("note-list").replaceChildren(...state.notes.map(section));
  byId("notes").showModal();
};
