// The tenant's runs, newest first.

import { html, useState } from "./html.js";
import { Badge, Search } from "./parts.js";
import { address, place } from "./place.js";
import { get, may, usePoll } from "./server.js";
import { Start } from "./start.js";
import { duration, moment } from "./words.js";

const FILTERS = {
  running: ["planning", "running"],
  waiting: ["waiting"],
  stopped: ["paused", "interrupted", "quarantined"],
  failed: ["failed", "partial"],
  succeeded: ["succeeded"],
  cancelled: ["cancelled"],
};

const RunRow = ({ run }) => html`
  <tr>
    <td class="name"><a href=${address({ run: run.run })}>${run.run}</a></td>
    <td class="standing">
      <${Badge} status=${run.status} />
      ${run.in_doubt && !["running", "pausing", "stopping"].includes(run.status) &&
        html` <span class="badge in_doubt">write in doubt</span>`}
    </td>
    <td class="about">${run.objective}${run.error && html`<div class="refusal">${run.error}</div>`}</td>
    <td class="quiet">${run.principal}</td>
    <td class="quiet">${moment(run.created)}</td>
    <td class="quiet numeric">${duration(run.took)}</td>
  </tr>`;

export function RunList() {
  const { status, text, after } = place.use();
  const [starting, setStarting] = useState(false);
  const statuses = Object.hasOwn(FILTERS, status) ? FILTERS[status] : status;
  const { data, error } = usePoll(() => get("page/runs", { status: statuses, text, after }), [status, text, after]);
  const chip = (name) =>
    html`<a href=${address({ status: name, text })} aria-current=${name === status}>${name ?? "all"}</a>`;
  return html`
    <main>
      <header class="title">
        <h1>Runs</h1>
        <${Search} label="Search by id, objective or person" />
        ${may("submit") && html`<button class="primary" onClick=${() => setStarting(true)}>New run…</button>`}
      </header>
      <nav class="chips capital" aria-label="Statuses">${[undefined, ...Object.keys(FILTERS)].map(chip)}</nav>
      ${data?.runs.length > 0 && html`
        <section>
          <table class="runs">
            <thead><tr>
              <th>Run</th><th>Status</th><th>Objective and error</th><th>By</th><th>Started</th>
              <th class="numeric">Took</th>
            </tr></thead>
            <tbody>${data.runs.map((run) => html`<${RunRow} key=${run.run} run=${run} />`)}</tbody>
          </table>
        </section>`}
      <p class="end quiet">
        ${error ? error.message : !data && "Loading…"}
        ${data?.runs.length === 0 && (status || text ? "No run matches." : "There are no runs yet.")}
        ${data?.next && html`<a href=${address({ status, text, after: data.next })}>Older runs</a>`}
      </p>
      ${starting && html`<${Start} onClose=${() => setStarting(false)} />`}
    </main>`;
}
