// Errors, warnings, and word that something is under way.

import { byId, setText } from "./dom.js";

const underWay = new Set();

export function tell(text, kind = "error") {
  Object.assign(byId("message"), { hidden: !text, className: kind });
  setText(byId("message-text"), text);
}

export const dismiss = () => tell("");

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
