// The address after the "#" says which screen is open, and what is chosen in it.

import { shared } from "./html.js";

const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// A member that is a list is repeated, and one that is missing is left out.
export const query = (fields) =>
  new URLSearchParams(
    Object.entries(fields).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each])),
  );

export const place = shared(here());
export const address = (fields) => `#${query(fields)}`;
export const go = (fields) => (location.hash = address(fields));

// Changes the address and leaves no entry in the history, as for each letter typed into a search.
export function adjust(fields) {
  history.replaceState(null, "", address({ ...here(), ...fields }));
  place.set(here());
}

addEventListener("hashchange", () => place.set(here()));
