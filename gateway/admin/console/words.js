// A record's state in an operator's words.

import { h } from "./dom.js";

export const STATES = {
  uncertain: "Uncertain",
  released: "Released",
  sent: "Sent",
  in_flight: "In flight",
};

export const REASONS = {
  timeout: {
    name: "Timed out",
    story: "The request may have reached the provider, but no answer came in time.",
  },
  connection_lost: {
    name: "Connection lost",
    story: "The request may have reached the provider, but the connection closed with no answer.",
  },
  provider_error: {
    name: "Provider error",
    story: "The provider answered with an error, which it can do even after sending.",
  },
  unreadable_answer: {
    name: "Unreadable answer",
    story: "The provider answered, but the answer could not be read.",
  },
  interrupted: {
    name: "Interrupted",
    story: "The gateway stopped or stalled before it could record the provider's answer.",
  },
};

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const badge = (state, text = STATES[state]) => h(`span.badge.${state}`, text);

export function recipients({ to }) {
  if (!to.length) return "No recipient kept";
  return to.length === 1 ? to[0] : `${to[0]} and ${to.length - 1} more`;
}

/** The answer to "did this go out?", and how that is known. */
export function verdict({ state, reason, history, evidence }) {
  const happened = (event) => history.some((entry) => entry.event === event);
  if (state === "in_flight") return ["It is being sent now.", "The provider has yet to answer."];
  if (state === "uncertain") {
    const gist = evidence.confirmed ? "Part of it went out." : "It may or may not have gone out.";
    const held = "The key is held until evidence or an operator settles it.";
    return [gist, `${REASONS[reason].story} ${held}`];
  }
  const proof =
    (happened("accepted") && "The provider accepted it.") ||
    (happened("found") && "A look-up found it at the provider.") ||
    (happened("marked_sent") && "An operator marked it sent.");
  if (state === "sent") {
    return ["It went out.", `${proof} Only the provider knows if it reached the inbox.`];
  }
  return proof
    ? ["It counted as sent, but its key is released.", `${proof} Another try may repeat it.`]
    : ["Its key was released.", "This try was never confirmed. A retry or resend may follow."];
}
