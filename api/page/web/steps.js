// The table in which every step of a run can be found, by its name or its status.

import { html, useState } from "./html.js";
import { Pager, StepLink, stepAddress } from "./parts.js";
import { get, runPath, usePoll } from "./server.js";
import { counted, duration, number, spaced } from "./words.js";

const STEP_ROWS = 15;

export const fetchSteps = (view, asked) => get(`page/${runPath(view.run, "steps")}`, asked);

// A saved file holds its rows, and answers as `RunView.table` would.
export async function filterSteps(view, { text, status, offset }) {
  const standing = (row) => (row.replaced ? "replaced" : row.status);
  const named = view.rows.filter((row) => row.label.toLowerCase().includes(text.toLowerCase()));
  const found = named.filter((row) => (status ? standing(row) === status : !row.replaced));
  const counts = Object.fromEntries([...Map.groupBy(named, standing)].map(([name, rows]) => [name, rows.length]));
  const instances = Object.values(view.steps).filter((step) => step.key && step.label === text);
  const current = instances.find((step) => !step.replaced) ?? instances.at(-1);
  const match = current?.key ?? (Object.hasOwn(view.steps, text) ? text : null);
  return { counts, total: found.length, rows: found.slice(offset, offset + STEP_ROWS), match };
}

// `asked` has the `text`, `status` and `offset` to show, and `find` is `fetchSteps` or `filterSteps`.
export function Steps({ view, find, asked, onAsk }) {
  const { events } = view;
  const look = async (last) => (last?.events === events ? last : { ...(await find(view, asked)), events });
  const { data } = usePoll(look, [asked]);
  const [missing, setMissing] = useState(null);
  const open = async (event) => {
    event.preventDefault();
    const { match } = await find(view, { ...asked, text: asked.text.trim() });
    if (match) location.hash = stepAddress(match);
    else setMissing(asked.text);
  };
  const chip = (status, label) => html`
    <button key=${status} aria-pressed=${status === asked.status}
      onClick=${() => onAsk({ ...asked, status, offset: 0 })}>${label}</button>`;
  return html`
    <header>
      <h2>Steps</h2>
      <form onSubmit=${open}>
        <input type="search" aria-label="Go to a step" placeholder="Go to a step, such as pay[12]" value=${asked.text}
          onInput=${(event) => onAsk({ text: event.target.value, offset: 0 })} />
      </form>
    </header>
    <p class="chips capital">
      ${chip(undefined, "all")}
      ${Object.entries(data?.counts ?? {}).map(([status, n]) =>
        chip(status, html`${spaced(status)} <b>${number(n)}</b>`))}
    </p>
    ${missing === asked.text && html`<p class="refusal" role="alert">There is no step called ${missing}.</p>`}
    ${!data && html`<p class="quiet">Loading…</p>`}
    <table class="steps">
      <tbody>
        ${data?.rows.map((row) => html`
          <tr key=${row.key}>
            <td><${StepLink} step=${row} /></td>
            <td class=${row.error ? "refusal" : "quiet"}>${row.error ?? row.does}</td>
            <td class="quiet numeric">
              ${row.status === "waiting" ? "waiting" : row.took != null && duration(row.took)}
            </td>
          </tr>`)}
      </tbody>
    </table>
    ${data && html`
      <${Pager} offset=${asked.offset} size=${STEP_ROWS} count=${data.total}
        onMove=${(offset) => onAsk({ ...asked, offset })} />`}
    ${view.more_steps > 0 && html`
      <p class="quiet">This file leaves out ${counted(view.more_steps, "step")}. The live page has them all.</p>`}`;
}
