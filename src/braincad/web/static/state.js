// All that the page knows. Views watch it, and are redrawn at most once a frame.

export const state = {
  model: null, // a sentence about it, if there is one
  choice: "", // the classes among which it must choose, in words
  offers: [], // without one, the ready-trained models: { name, about }
  rows: [], // the list of scans
  notes: [], // what was found on reading them: { warning, text, items }
  row: null, // the one chosen
  scan: null, // its description, contrast and voxels, once it is read
  mask: null,
  preview: null, // a mask shown in its place while an outline is on its way
  finding: null,
  anatomy: null, // the structures, once they are measured
  cursor: [0, 0, 0], // slice, row, column
  plane: "axial", // the one shown large, if the scan is a volume
  tool: "box",
  box: null, // being drawn: { pane, from, to }
  hover: null, // where the mouse is: { pane, pixel }
  byKeyboard: false, // whether the cursor was last moved by keys
  label: 1, // the label that the tools draw and erase
  keepOthers: false, // whether drawing spares the other labels
  colours: [], // red, green and blue for each label
  brush: 8, // its diameter in pixels
  method: "auto",
  width: 1, // window and level, as shares of the scan's usual window
  level: 0.5,
  showOutline: true,
  showMap: true,
  showProposal: true,
  showStructures: false,
};

const views = [];
let due = false;

export function watch(view) {
  views.push(view);
}

export function update(changes = {}) {
  Object.assign(state, changes);
  if (due) return;
  due = true;
  requestAnimationFrame(() => {
    due = false;
    for (const view of views) view();
  });
}

/** Wrap `work` so that it runs only when one of its arguments has changed. */
export function onChange(work) {
  let last = null;
  return (...inputs) => {
    if (last?.every((input, index) => input === inputs[index])) return;
    last = inputs;
    work(...inputs);
  };
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
