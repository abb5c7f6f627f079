// A list of cards in which nothing moves: new ones go at the end, and none leaves until the reader clears them.

import { Card, EarlyCard } from "./card.js";
import { html, stored, useEffect, useMemo, useRef, useState, useStored } from "./html.js";
import { get, usePoll } from "./server.js";

const MOST_CARDS = 200;
const nameOf = (card) => `${card.run}/${card.id}`;

// This person's decisions that came too late, by the slot of their card. Also the functions that add and remove them.
export function useMissed() {
  const [missed, setMissed] = useStored("missed", {});
  const add = ({ slot, run, id }, decision) => setMissed({ ...stored("missed", {}), [slot]: { run, id, decision } });
  const remove = (slots) => setMissed(Object.fromEntries(Object.entries(missed).filter(([slot]) => !slots.has(slot))));
  return [missed, add, remove];
}

// `which` has the `run`, `group` and `text` that the waits must match. It must not change while the list is shown.
export function useCards(which, size) {
  const [limit, setLimit] = useState(size);
  const [missed, miss, forget] = useMissed();
  const [, redraw] = useState();
  const cards = useRef(new Map());

  const look = async () => {
    const shown = [...cards.current.values()];
    const unfolding = shown.filter((card) => card.outcome?.final === false);
    const followed = [...shown.filter((card) => !card.outcome), ...unfolding.reverse()];
    // A decision that came too late stays in sight, on any screen that could have shown it, until it is cleared.
    const late = Object.entries(missed)
      .filter(([slot, { run }]) => !cards.current.has(slot) && [undefined, run].includes(which.run))
      .map(([, card]) => card);
    const asked = followed.slice(0, 2 * MOST_CARDS - late.length);
    const reply = await get("page/inbox", { ...which, limit, keep: [...late, ...asked].map(nameOf) });
    merge(cards.current, reply, asked, missed);
    return reply;
  };
  const { data, error } = usePoll(look, [limit]);

  const all = [...cards.current.values()];
  const decided = all.filter((card) => card.outcome);
  // After a restart the server reads a long run again, and the cards that it gave before are still good.
  const early = data?.early.filter(({ run }) => !all.some((card) => card.run === run)) ?? [];
  return {
    ...data,
    error,
    cards: all,
    early,
    unshown: data?.matching - (all.length - decided.length + early.length),
    decided: decided.length,
    missed,
    more: data && limit < MOST_CARDS && data.matching > limit && (() => setLimit(Math.min(limit + size, MOST_CARDS))),
    miss,
    clear() {
      for (const { slot } of decided) cards.current.delete(slot);
      forget(new Set(decided.map((card) => card.slot)));
      redraw({});
    },
  };
}

function merge(cards, reply, asked, missed) {
  const fresh = new Map(reply.cards.map((card) => [card.slot, card]));
  const unread = [...reply.unreadable, ...reply.reading];
  for (const card of asked) {
    const gone = cards.has(card.slot) && !fresh.has(card.slot) && !unread.includes(card.run);
    if (gone) cards.set(card.slot, { ...card, outcome: { verdict: "gone", ...card.outcome, final: true } });
  }
  for (const [slot, card] of fresh) {
    // A server that has just started does not know of an equal call that has been decided.
    card.twin = cards.get(slot)?.twin ?? card.twin;
    const wanted = cards.has(slot) || !card.outcome || slot in missed;
    if (wanted && JSON.stringify(card) !== JSON.stringify(cards.get(slot))) cards.set(slot, card);
  }
}

export function Cards({ list, inInbox }) {
  const element = useRef();
  useEffect(() => {
    const onKey = (event) => step(element.current, event);
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
  return html`
    <div ref=${element}>
      ${list.cards.map((card) => html`<${Kept} key=${card.slot} card=${card} list=${list} inInbox=${inInbox} />`)}
      ${list.early?.map((wait) => html`<${EarlyCard} wait=${wait} inInbox=${inInbox} />`)}
    </div>`;
}

// Draws a card again only when it has changed.
function Kept({ card, list, inInbox }) {
  const latest = useRef();
  latest.current = list;
  const missed = list.missed?.[card.slot]?.decision;
  const onMissed = (decision) => latest.current.miss(card, decision);
  const draw = () => html`<${Card} card=${card} missed=${missed} onMissed=${onMissed} inInbox=${inInbox} />`;
  return useMemo(draw, [card, missed]);
}

// J and K move the focus to the next and the previous card that is still open.
function step(parent, event) {
  const direction = { j: 1, k: -1 }[event.key];
  const typing = event.target.closest("input, textarea, select, dialog");
  if (!direction || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const cards = direction > 0 ? [...parent.children] : [...parent.children].reverse();
  cards.slice(cards.indexOf(event.target.closest("article")) + 1).find((card) => card.matches(".waiting"))?.focus();
}
