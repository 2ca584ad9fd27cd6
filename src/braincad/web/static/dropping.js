// Files and folders that are dropped or chosen become scans.

import { post, put, remove } from "./api.js";
import { byId, number } from "./dom.js";
import { attempt, dismiss } from "./messages.js";
import { addScans, useMask } from "./opening.js";
import { state } from "./state.js";

const AT_ONCE = 4;

/** `files` are pairs of a path, as the user knows it, and a File. */
async function upload(files, say) {
  const wanted = files.filter(([name]) => !/(^|\/)\./.test(name)); // as .DS_Store
  const size = wanted.reduce((sum, [, file]) => sum + file.size, 0);
  const { batch } = await post("uploads", { files: wanted.length, size });
  const waiting = [...wanted];
  const send = async () => {
    while (waiting.length) {
      const [name, file] = waiting.pop();
      say(`Opening file ${number(wanted.length - waiting.length)} of ${number(wanted.length)}…`);
      await put(`uploads/${batch}?${new URLSearchParams({ name })}`, file);
    }
  };
  const senders = Array.from({ length: AT_ONCE }, send);
  try {
    await Promise.all(senders);
    say("Reading the scans…");
    return await post(`uploads/${batch}?shown=${state.scan ? state.row.id : ""}`);
  } catch (error) {
    waiting.length = 0;
    await Promise.allSettled(senders);
    await remove(`uploads/${batch}`);
    throw error;
  }
}

/** `list` resolves to the server's list of the new scans, or to a mask for an open one. */
async function add(text, list) {
  let listed;
  dismiss();
  if (!(await attempt(text, async (say) => (listed = await list(say))))) return;
  await (listed.mask ? useMask(listed.mask) : addScans(listed, listed.notes));
}

async function filesOf(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const [reader, files] = [entry.createReader(), []];
  // A folder's entries come a hundred at a time.
  for (let part; (part = await new Promise(reader.readEntries.bind(reader))).length; ) {
    files.push(await Promise.all(part.map(filesOf)));
  }
  return files.flat(2);
}

function dropped(item) {
  const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
  return entry ? filesOf(entry) : [[file.name, file]];
}

addEventListener("dragover", (event) => {
  event.preventDefault();
  event.dataTransfer.dropEffect = "copy"; // a file manager must not take it for a move
  document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files"));
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  const found = [...event.dataTransfer.items].filter(({ kind }) => kind === "file").map(dropped);
  if (!found.length) return;
  add("Opening…", async (say) => upload((await Promise.all(found)).flat(), say));
});

for (const input of [byId("files"), byId("folder")]) {
  input.onchange = () => {
    const files = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
    input.value = ""; // so that the same file can be chosen again
    if (files.length) add("Opening…", (say) => upload(files, say));
  };
}
for (const button of document.querySelectorAll("[data-choose]")) {
  button.onclick = () => byId(button.dataset.choose).click();
}
byId("example").onclick = () => add("Simulating three patients…", () => post("example"));
