// Errors, warnings, and word that something is under way.

import { byId, setText } from "./dom.js";

const MOST_NAMED = 5;
const underWay = new Set();

export function tell(text, kind = "error") {
  Object.assign(byId("message"), { hidden: !text, className: kind });
  setText(byId("message-text"), text);
}

export const dismiss = () => tell("");

/** Add a warning to whatever is being said. */
export function tellMore(text) {
  const { hidden, className } = byId("message");
  if (hidden) tell(text, "warning");
  else tell(`${byId("message-text").textContent}\n${text}`, className);
}

/** A finding of the server's, with the first few of the files that it concerns. */
export function noteText({ text, items }) {
  const more = items.length > MOST_NAMED ? [`and ${items.length - MOST_NAMED} more`] : [];
  return [text, ...items.slice(0, MOST_NAMED), ...more].join("\n    ");
}

/** Show a dialog, and resolve to the value of the button that closes it, or to "" for Escape. */
export async function ask(dialog) {
  if (dialog.open) return "";
  dialog.returnValue = "";
  dialog.showModal();
  // The close event comes a frame late, and a key pressed meanwhile would find the question open.
  await new Promise((resolve) => {
    const observer = new MutationObserver(() => resolve(observer.disconnect()));
    observer.observe(dialog, { attributeFilter: ["open"] });
  });
  return dialog.returnValue;
}

/** Run `work`, which may reword `text` as it goes. Resolves to whether it succeeded. */
export async function attempt(text, work) {
  const task = {};
  const show = () => setText(byId("busy"), [...underWay].at(-1)?.text ?? "");
  const say = (text) => {
    task.text = text;
    show();
  };
  underWay.add(task);
  say(text);
  try {
    await work(say);
    return true;
  } catch (error) {
    tell(error.message);
    return false;
  } finally {
    underWay.delete(task);
    show();
  }
}

byId("dismiss").onclick = dismiss;
