// The dialog before an action: what it covers, what it will do, a note; and then how each went.

import { ACTIONS } from "./actions.js";
import { refresh } from "./address.js";
import { button, byId, fill, h } from "./dom.js";
import { badge, count, recipients } from "./words.js";

const dialog = byId("confirm");

export function confirmAction(action, records) {
  const results = records.map(() => h("div.result"));
  const fields = h("fieldset", fieldsFor(action, records));
  const progress = h("p.progress", { role: "status" });
  const cancel = button("plain", "Cancel", () => dialog.close());
  const submit = h("button.primary", action.label);
  const next = ACTIONS.find(({ name }) => name === action.next);
  const onward = Object.assign(button("plain", `Go on to ${action.next}`, goOn), { hidden: true });
  const form = h("form",
    h("h2", { id: "confirm-title" }, `${action.label}: ${count(records.length, "record")}`),
    h("p", action.effect),
    h("p.notice", action.risk),
    h("ul.covered", { ariaLabel: "What this covers" }, records.map((r, n) => line(r, results[n]))),
    fields,
    h("footer", progress, cancel, onward, submit));
  const done = new Set();
  let work;

  // Closing the dialog stops the work after the record that is under way.
  async function perform(given) {
    fields.disabled = submit.disabled = onward.hidden = true;
    fill(cancel, "Stop").focus();
    for (const [n, record] of records.entries()) {
      if (done.has(record)) continue;
      if (!dialog.open || !form.isConnected) return;
      fill(progress, `Working on ${n + 1} of ${records.length}…`);
      const { ok, text, detail } = await action
        .perform(record, given)
        .catch((error) => ({ ok: false, text: error.message }));
      fill(results[n], h(ok ? "p.good" : "p.bad", text), detail && h("pre", detail));
      if (ok) done.add(record);
    }
    finish();
  }

  function finish() {
    const left = records.length - done.size;
    fill(progress, left ? `${done.size} done, ${left} not done.` : `${done.size} done.`);
    fill(cancel, "Close").focus();
    fill(submit, "Try again");
    fields.disabled = submit.disabled = false;
    form.classList.toggle("finished", !left);
    form.querySelector(".result .bad")?.scrollIntoView({ block: "nearest" });
    onward.hidden = !(next && done.size);
  }

  function goOn() {
    refresh();
    confirmAction(next, [...done]);
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    work = perform(Object.fromEntries(new FormData(form)));
  };
  dialog.onclose = () => {
    form.reset(); // It may hold an API key.
    work?.then(refresh);
  };
  fill(dialog, form).showModal();
  form.elements.note.focus();
}

const line = (record, result) =>
  h("li",
    h("div",
      h("span", h("code", record.key), h("small", recipients(record))),
      record.state === "sent" && badge("sent", "Already sent"),
      record.resent_at && badge("released", "Resend tried before")),
    result);

function fieldsFor(action, records) {
  const note = h("textarea", { name: "note", required: true, maxLength: 2000, rows: 2 });
  note.oninput = () => note.setCustomValidity(note.value.trim() ? "" : "Say what you checked.");
  const teams = [...new Set(records.map((record) => record.team))].join(", ");
  return [
    field("Note", note, "What you checked. It stays in the history."),
    action.name === "sent" && records.length === 1 &&
      field("Provider's message id",
        h("input", { name: "message_id", maxLength: 256, autocomplete: "off", spellcheck: false }),
        "Optional. Retries get it in their answer."),
    action.name === "resend" &&
      field("API key",
        h("input", { name: "credential", type: "password", autocomplete: "off" }),
        `The provider's key of the team ${teams}; for Basic, user:password. It is not kept.`),
  ];
}

const field = (name, input, hint) => h("label", name, input, h("small", hint));
