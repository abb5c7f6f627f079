// Every open wait of the tenant, oldest first. All that is above the cards has a fixed height.

import { Batch } from "./batch.js";
import { html, useState } from "./html.js";
import { Search } from "./parts.js";
import { address, place } from "./place.js";
import { may } from "./server.js";
import { Cards, useCards } from "./waits.js";
import { number } from "./words.js";

const GROUPS = { plan_review: "Plans to review", question: "Questions", outcome_unknown: "Unknown outcomes" };
const CARDS = 25;

export function Inbox() {
  const { of: run, group, text } = place.use();
  const which = { run, group, text };
  return html`
    <main class="narrow">
      <header class="title">
        <h1>Inbox${run && html` of <a href=${address({ run })}>${run}</a>`}</h1>
        <${Search} label="Search the waits" />
      </header>
      <${Waits} key=${JSON.stringify(which)} which=${which} />
    </main>`;
}

function Waits({ which }) {
  const list = useCards(which, CARDS);
  const [batch, setBatch] = useState(null);
  const { total, matching, unshown, groups = [], unreadable = [] } = list;
  const chip = (group, name, count) => html`
    <a key=${group} href=${address({ inbox: "", of: which.run, group, text: which.text })}
      aria-current=${group === which.group}>
      ${name} <b>${count === undefined ? "" : number(count)}</b>
    </a>`;
  const calls = groups.filter(({ name, tool }) => tool && [undefined, name].includes(which.group));
  return html`
    <nav class="chips" aria-label="Groups of waits">
      ${chip(undefined, "All", total)}
      ${groups
        .toSorted((a, b) => a.name.localeCompare(b.name))
        .map(({ name, kind, tool, count }) => chip(name, tool || GROUPS[kind], count))}
    </nav>
    <p class="toolbar">
      ${may("approve") && html`
        <button disabled=${!calls.length} onClick=${() => setBatch(calls)}>Approve many…</button>`}
      <button disabled=${!list.decided} onClick=${list.clear}>Clear decided</button>
      <span class="quiet keys"><kbd>J</kbd> <kbd>K</kbd> move between cards</span>
    </p>
    <${Cards} list=${list} inInbox />
    ${list.error && html`<p class="refusal" role="alert">${list.error.message}</p>`}
    ${unreadable.length > 0 && html`
      <p class="refusal">The waits of ${unreadable.join(", ")} cannot be read. Check with planray verify.</p>`}
    <p class="end quiet">
      ${total === undefined && "Loading…"}
      ${total === 0 && !unreadable.length && "Nothing waits for a person."}
      ${total > 0 && !matching && "No open wait matches."}
      ${unshown > 0 && `${number(unshown)} more are waiting. `}
      ${list.more
        ? html`<button onClick=${list.more}>Show more</button>`
        : unshown > 0 && "Search, or decide these, to reach them."}
    </p>
    ${batch && html`<${Batch} groups=${batch} which=${which} onClose=${() => setBatch(null)} />`}`;
}
