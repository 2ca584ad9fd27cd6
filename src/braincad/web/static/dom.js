// Text reaches the page only as text nodes, so no name or label can become markup.

import { isVolume } from "./planes.js";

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

/** What a scan is called wherever it is named: its patient and file, or else its path. */
export function titleOf({ owner, name }) {
  return owner ? `${owner} · ${name.replace(/^[^:]*\/(?=.)/, "")}` : name;
}

export const cssColour = (parts) => `rgb(${parts.join(" ")})`;

/** A size in the best unit that the file allows, and a second reading of it. */
export function measures(scan, count) {
  const volume = isVolume(scan);
  const counted = `${number(count)} ${volume ? "voxels" : "pixels"}`;
  if (!scan.in_mm) return [counted, ""];
  const size = count * scan.voxel_size;
  if (!volume) return [`${number(size, size < 10 ? 1 : 0)} mm²`, counted];
  return [`${number(size / 1000, 2)} mL`, `${number(size)} mm³`];
}
