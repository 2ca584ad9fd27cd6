// The labels of a mask, with their sizes, and the choice of the one to edit.

import { byId, cssColour, element, measures, setText } from "./dom.js";
import { onChange, state, update, watch } from "./state.js";

const MOST_LABELS = 254; // a file of only 255 is read as a plain mask
// The labels offered so far. One that is emptied, or that another scan had, can still be chosen.
const offered = new Set();

function choices() {
  for (const label of state.mask ? [state.label, ...state.mask.labels] : []) offered.add(label);
  return [...offered].sort((a, b) => a - b);
}

export function nextLabel() {
  update({ label: choices().find((label) => label > state.label) ?? choices()[0] });
}

function choice(label) {
  const input = element("input", { type: "radio", name: "label", value: label });
  input.onchange = () => update({ label });
  const chip = element("i", { className: "chip" });
  chip.style.background = cssColour(state.colours[label]);
  const size = element("span", { className: "soft" });
  return element("label", {}, input, chip, `Label ${label}`, size);
}

const showChoices = onChange((text) => {
  const labels = text === "1" ? [] : choices(); // a plain mask needs no choice
  byId("labels").replaceChildren(...labels.map(choice));
  byId("keep-row").hidden = labels.length < 2;
});

watch(() => {
  const { scan, mask, label } = state;
  showChoices(choices().join());
  for (const input of byId("labels").querySelectorAll("input")) {
    input.checked = +input.value === label;
    setText(input.parentNode.lastChild, mask ? measures(scan, mask.counts[input.value])[0] : "");
  }
  byId("add-label").disabled = !mask || choices().length >= MOST_LABELS;
});

byId("add-label").onclick = () => {
  let label = 1;
  while (offered.has(label)) label++;
  update({ label });
};
