// The records that the filters select, a page at a time.

import { NARROWING, current, linkTo, linkWith } from "./address.js";
import * as api from "./api.js";
import { button, byId, failure, fill, h, loader } from "./dom.js";
import { Selection } from "./selection.js";
import { ago } from "./time.js";
import { REASONS, STATES, badge, count, recipients } from "./words.js";

const element = byId("list");
const load = loader(element);

export async function showList(filters) {
  await load(async () => {
    const page = await api.find(filters);
    return page.keys.length ? listing(filters, page) : nothing(filters);
  });
  markOpenRecord();
}

export const rowLinks = () => [...element.querySelectorAll(".row a")];

export function markOpenRecord() {
  const { record } = current();
  for (const link of rowLinks()) link.ariaCurrent = link.recordId === record ? "true" : null;
}

function listing(filters, firstPage) {
  const selection = new Selection();
  const [rows, tally, more] = [h("ul.rows"), h("span.muted", { role: "status" }), h("div.more")];
  const records = [];

  function add({ keys, next }) {
    records.push(...keys);
    rows.append(...keys.map((record) => row(record, selection)));
    fill(tally, describe(records, filters, next));
    fill(more, next && button("plain", "Show more", () => addNext(next)));
  }

  async function addNext(cursor) {
    fill(more, h("p.muted", "Loading…"));
    try {
      const first = records.length;
      add(await api.find({ ...filters, cursor }));
      rows.children[first]?.querySelector("a").focus();
    } catch (error) {
      fill(more, failure(error, () => addNext(cursor)));
    }
  }

  add(firstPage);
  return [h("div.list-head", selection.all, tally, selection.bar), rows, more];
}

function describe(records, { q, order }, more) {
  const shown = `${more ? "The first " : ""}${count(records.length, "record")}`;
  if (!q) return `${shown}, ${order} first`;
  const states = Object.entries(STATES).flatMap(([state, name]) => {
    const number = records.filter((record) => record.state === state).length;
    return number ? `${number} ${name.toLowerCase()}` : [];
  });
  return `${shown}: ${states.join(", ")}`;
}

function row(record, selection) {
  const remark = record.resent_at ? "Resend tried" : REASONS[record.reason]?.name;
  return h("li.row",
    selection.boxFor(record),
    h("a", { href: linkWith({ record: record.id }), recordId: record.id },
      h("span.what", h("strong", recipients(record)), h("small", record.subject)),
      h("span.which", h("code", record.key), h("small", record.provider)),
      h("span.how", badge(record.state), h("small", remark)),
      ago(record.created_at)));
}

function nothing(filters) {
  const { q, state } = filters;
  const narrowed = NARROWING.some((name) => name !== "q" && filters[name]);
  if (q && !state && !narrowed) return noHit(q);
  if (q || narrowed) {
    const everywhere = linkTo({ state: q ? "any" : current().state, q });
    return h("div.empty",
      h("h2", "No record passes these filters"),
      h("a", { href: everywhere }, q ? "Search all records" : "Remove the filters"));
  }
  return h("div.empty",
    h("h2", state ? `No record is ${STATES[state].toLowerCase()}` : "There are no records"),
    h("p", "To learn whether an email went out, search for its key or recipient."));
}

const noHit = (text) =>
  h("div.empty",
    h("h2", "No record matches “", h("bdi", text), "”"),
    h("p", "That does not prove that nothing was sent. An email has no record here if:"),
    h("ul",
      h("li", "it was sent, and its record has expired (after ttl, 24 hours by default);"),
      h("li", "it went out unprotected: with no key, on an unlisted route, or past the gateway;"),
      h("li", "it was refused, by the provider or the gateway, or the sender never asked.")),
    h("p", "With ", h("code", "evidence: none"), ", only the key can be searched for. ",
      "The gateway's log and the provider's own may say more."));
