// What an operator can do to a record.
//
// `name` is the action's entry in a record's `objections`, and `selects` the state of the records
// that it covers in a selection. `perform` resolves to {ok, text, detail}. `next` is offered
// afterwards, for the same records.

import * as api from "./api.js";

const RESEND_OUTCOMES = {
  sent: [true, "Sent."],
  replayed: [true, "Already sent under this key, so not sent again."],
  "not-sent": [false, "Not sent. The key is still free."],
  uncertain: [false, "It may or may not have gone out. A newer, uncertain record holds the key."],
  "in-flight": [false, "Not sent: another request is using this key right now."],
  conflict: [false, "Not sent: the key has since been used for a different message."],
  refused: [false, "Not sent: the gateway declined."],
};

const resolving = (verdict, text) => async (record, fields) => {
  // The operator decided on the state that was on screen, and on no other.
  await api.resolve(record.id, { as: verdict, if_state: record.state, ...fields });
  return { ok: true, text };
};

async function resend(record, fields) {
  const { outcome, status, body } = await api.resend(record.id, fields);
  const [ok, text] = RESEND_OUTCOMES[outcome] ?? [false, `The outcome is ${outcome}.`];
  return { ok, text, detail: !ok && `${status} ${body}` };
}

export const ACTIONS = [
  {
    name: "sent",
    label: "Mark sent",
    selects: "uncertain",
    when: "If the provider has it.",
    effect: "Retries get a success, and the kept request is deleted. Nothing is sent.",
    risk: "If it did not go out, nobody will send it.",
    perform: resolving("sent", "Marked sent."),
  },
  {
    name: "released",
    label: "Release",
    selects: "uncertain",
    when: "If it must be sent again.",
    effect: "The key is freed for a retry or a resend. Nothing is sent yet.",
    risk: "If it did go out, or a slow provider still delivers it, that makes a second email.",
    perform: resolving("released", "Released, for a retry or a resend."),
    next: "resend",
  },
  {
    name: "resend",
    label: "Resend",
    selects: "released",
    when: "If the sender will not retry.",
    effect: "The kept request goes to the provider now, under the same key.",
    risk:
      "If a retry has gone out since the release, nothing is sent, unless that was" +
      " longer ago than ttl (24 hours by default).",
    perform: resend,
  },
];
