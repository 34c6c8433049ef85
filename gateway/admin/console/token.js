// The admin token: asked for when the API wants it, and kept for this tab only.

import { byId } from "./dom.js";

const STORED = "idempost-token";
const dialog = byId("token");
const form = dialog.querySelector("form");
const forget = byId("forget-token");
let asking = null;

export function authorization() {
  const token = sessionStorage.getItem(STORED);
  // A header takes bytes, and the gateway reads them as UTF-8.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  return bytes ? { Authorization: `Bearer ${bytes}` } : {};
}

/** Resolves to whether a token was given. Calls that are refused together share one question. */
export function askForToken() {
  asking ??= new Promise((resolve) => {
    dialog.querySelector(".notice").hidden = !sessionStorage.getItem(STORED);
    sessionStorage.removeItem(STORED);
    dialog.onclose = () => {
      const given = Boolean(sessionStorage.getItem(STORED));
      forget.hidden = !given;
      form.reset();
      asking = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return asking;
}

form.onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(STORED, form.elements.token.value.trim());
  dialog.close();
};

forget.hidden = !sessionStorage.getItem(STORED);
forget.onclick = () => {
  sessionStorage.removeItem(STORED);
  location.reload();
};
