// All that was found on reading the scans, with the files that it concerns.

import { byId, element, number, setText } from "./dom.js";
import { onChange, state, watch } from "./state.js";

function section({ warning, text, items }) {
  const list = element("ul", {}, ...items.slice(0, 5000).map((item) => element("li", {}, item)));
  return element("section", { className: warning ? "warning" : "" }, element("p", {}, text), list);
}

const show = onChange((notes) => {
  const button = byId("show-notes");
  button.hidden = !notes.length;
  button.classList.toggle("warning", notes.some(({ warning }) => warning));
  setText(button, `${number(notes.length)} ${notes.length === 1 ? "note" : "notes"} on these scans`);
});

watch(() => show(state.notes));

byId("show-notes").onclick = () => {
  byId("note-list").replaceChildren(...state.notes.map(section));
  byId("notes").showModal();
};
