// Text reaches the page only as text nodes, so no name or label can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Rewriting the same text would make a screen reader say it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function number(value, digits = 0) {
  return value.toLocaleString("en-GB", { maximumFractionDigits: digits });
}

/** A grey value, whatever the scan's scale. */
export function intensity(value) {
  if (Math.abs(value) >= 100) return number(value);
  return value.toLocaleString("en-GB", { maximumSignificantDigits: 3 });
}
