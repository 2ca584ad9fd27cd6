// Each of these modules attaches itself to its part of the page.
import "./display-panel.js";
import "./dropping.js";
import "./keyboard.js";
import "./label-panel.js";
import "./list.js";
import "./mouse.js";
import "./notes.js";
import "./outline-panel.js";
import "./structures.js";

import { get } from "./api.js";
import { byId, element } from "./dom.js";
import { attempt } from "./messages.js";
import { addScans } from "./opening.js";
import { update } from "./state.js";

const METHOD_NAMES = {
  auto: "Automatic",
  lgdf: "Active contour (LGDF)",
  otsu: "Otsu's threshold",
  fcm: "Fuzzy c-means",
};

attempt("Starting…", async () => {
  const session = await get("session");
  for (const [value, title] of Object.entries(session.methods)) {
    byId("method").append(element("option", { value, title }, METHOD_NAMES[value] ?? value));
  }
  const { model, choice, offers, colours } = session;
  update({ model, choice, offers, colours });
  const warnings = session.notes.filter(({ warning }) => warning);
  await addScans(session, warnings, session.place);
});
