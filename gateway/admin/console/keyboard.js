// Shortcuts. Everything also works with Tab, Space and Enter.

import { current, go, linkWith } from "./address.js";
import { byId } from "./dom.js";
import { rowLinks } from "./list.js";

const TYPING = "dialog, select, textarea, input:not([type=checkbox])";

const SHORTCUTS = {
  "/": () => byId("search").elements.q.select(),
  j: () => step(1),
  k: () => step(-1),
  Escape: () => current().record && go(linkWith({ record: "" })),
};

function step(by) {
  const links = rowLinks();
  let from = links.findIndex((link) => link.parentElement.contains(document.activeElement));
  if (from < 0) from = links.findIndex((link) => link.ariaCurrent);
  links[Math.max(0, from + by)]?.focus();
}

export function onKey(event) {
  const busy = event.target.closest(TYPING) || document.querySelector("dialog[open]");
  if (busy || event.ctrlKey || event.metaKey || event.altKey || !SHORTCUTS[event.key]) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
}
