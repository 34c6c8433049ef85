// The other records that bear on one: those of its batch, and those that took over its key.

import { linkTo, linkWith } from "./address.js";
import * as api from "./api.js";
import { h, loader, section } from "./dom.js";
import { ago } from "./time.js";
import { STATES, badge, count, recipients } from "./words.js";

const LARGEST_PAGE = 1000;
const MOST_SHOWN = 12;

export const batchOf = (record) => record.batch && loading("Its batch", () => batch(record));

export const successorsOf = (record) =>
  record.state === "released" && loading("Since the release", () => successors(record));

function loading(title, render) {
  const content = h("div");
  loader(content)(render);
  return section(title, content);
}

async function batch(record) {
  const { id, position, size } = record.batch;
  // A released item that was sent again has two records, and the later one counts.
  const byPosition = new Map();
  let cursor = "";
  do {
    const page = await api.find({ batch: id, order: "oldest", limit: LARGEST_PAGE, cursor });
    for (const item of page.keys) byPosition.set(item.batch.position, item);
    cursor = page.next;
  } while (cursor);

  const items = [...byPosition.values()].sort((a, b) => a.batch.position - b.batch.position);
  const totals = Object.keys(STATES).map((state) => {
    const number = items.filter((item) => item.state === state).length;
    return number > 0 && badge(state, `${number} ${STATES[state].toLowerCase()}`);
  });
  const missing = size - items.length;
  const numbered = (item) => line(item, `Item ${item.batch.position + 1}`);
  return [
    h("p", `This is item ${position + 1} of ${size}.`),
    h("p.totals", totals, missing > 0 && badge("none", `${missing} with no record`)),
    h("ul.related", items.slice(0, MOST_SHOWN).map(numbered)),
    missing > 0 &&
      h("p.muted", "An item that was refused or never tried has no record. Nor has one that " +
        "had no key or has expired. One sent in another request is listed there: search for it."),
    h("a", { href: linkTo({ state: "any", batch: id, order: "oldest", record: record.id }) },
      `List the batch's ${count(items.length, "item")}`),
  ];
}

async function successors(record) {
  const { key, created_at: since } = record;
  // Not by team: listing an API key under a team renames the team of later records.
  const { keys, next } = await api.find({ q: key, since, order: "oldest", limit: LARGEST_PAGE });
  const later = keys.filter(
    (other) =>
      other.key === key &&
      other.created_at > since &&
      (!record.batch || other.to.join() === record.to.join()),
  );
  const described = (other) =>
    line(other, [ago(other.created_at), other.team !== record.team && `, team ${other.team}`]);
  if (later.length) return h("ul.related", later.slice(-MOST_SHOWN).map(described));
  return h("p.muted", next
    ? "Too many keys resemble this one to tell whether it was used again."
    : "No later record has this key: it has not been sent again, or that record has expired.");
}

const line = (record, remark) =>
  h("li",
    badge(record.state),
    h("a", { href: linkWith({ record: record.id }) }, recipients(record)),
    h("small", remark));
