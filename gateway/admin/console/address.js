// What is on screen is in the address, as in #state=released&provider=mail&record=ID.

/** The filters that narrow a list, besides its state. */
export const NARROWING = ["q", "provider", "team", "reason", "since", "until", "batch"];

export const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (view) =>
  `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;

export const linkWith = (changes) => linkTo({ ...current(), ...changes });

/** Redraws even if the address stays the same: asking again should give a fresh answer. */
export function go(link) {
  if (link === (location.hash || "#")) refresh();
  else location.hash = link;
}

export const refresh = () => dispatchEvent(new Event("refresh"));

export const stateOf = (view) => view.state || "uncertain";

/** The listing that a view stands for, as the API's parameters. */
export function filtersOf(view) {
  const state = stateOf(view);
  return {
    state: state === "any" ? "" : state,
    order: view.order || (state === "uncertain" ? "oldest" : "newest"),
    ...Object.fromEntries(NARROWING.map((name) => [name, view[name] ?? ""])),
  };
}
