// The headline: how many sends are uncertain, and at which providers.

import { linkTo } from "./address.js";
import * as api from "./api.js";
import { byId, fill, h } from "./dom.js";
import { duration } from "./time.js";
import { count } from "./words.js";

const element = byId("backlog");
const headline = h("h1", "Uncertain sends");
const advice = h("p.muted");
const providers = h("ul.providers");
fill(element, h("div", headline, advice), providers);
let known;

/** Resolves to whether the counts differ from the ones shown before. */
export async function showBacklog() {
  let uncertain;
  try {
    ({ uncertain } = await api.summary());
  } catch (error) {
    // Old counts, above all a zero, must not pass for current ones.
    draw("Uncertain sends: unknown", error.message, []);
    document.title = "idempost";
    return false;
  }
  const total = uncertain.reduce((sum, entry) => sum + entry.count, 0);
  document.title = total ? `(${total}) idempost` : "idempost";
  if (total) {
    const text = "Each may or may not have gone out. Look for it at the provider, then settle it.";
    draw(count(total, "uncertain send"), text, uncertain);
  } else {
    draw("Nothing needs attention", "No send is held.", []);
  }
  const before = known;
  known = JSON.stringify(uncertain.map((entry) => [entry.provider, entry.count]));
  return before !== known;
}

function draw(title, text, entries) {
  fill(headline, title);
  fill(advice, text);
  const focused = providers.querySelector(":focus")?.hash;
  fill(providers, entries.map(tile));
  [...providers.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
}

const tile = ({ provider, count, oldest_seconds }) =>
  h("li",
    h("a", { href: linkTo({ provider }) },
      h("strong", count.toLocaleString("en")),
      h("span", provider),
      h("small", `oldest ${duration(oldest_seconds)}`)));
