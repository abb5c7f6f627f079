// The servers that share the journal, and the runs that none of them can take.

import { html } from "./html.js";
import { Badge, RunLink } from "./parts.js";
import { get, usePoll } from "./server.js";
import { MARKS, counted, duration, moment, number, tallied } from "./words.js";

const STRANDED_ROWS = 50;

function leaseOf({ lease }) {
  if (lease === null) return "needs no lease";
  return lease > 0 ? `lease ends in ${duration(lease)}` : `lease ran out ${duration(-lease)} ago`;
}

const ServerRow = ({ server }) => html`
  <tr>
    <td class="name"><b>${server.url}</b><div class="quiet"><code>${server.name}</code></div></td>
    <td><${Badge} status=${server.status} /></td>
    <td class="about">${tallied(server.runs) || html`<span class="quiet">has no unfinished run</span>`}</td>
    <td class="quiet">${leaseOf(server)}</td>
    <td class="quiet">${server.version}</td>
    <td class="quiet">since ${moment(server.started)}</td>
  </tr>`;

const Stranded = ({ runs }) => runs.length > 0 && html`
  <article class="card quarantined">
    <h2>${MARKS.quarantined} No server can take ${counted(runs.length, "run")}</h2>
    ${runs.slice(0, STRANDED_ROWS).map(({ run, reason }) => html`
      <div key=${run} class="stranded">
        <b>${run.includes("/") ? run : html`<${RunLink} run=${run} />`}</b><p class="said reason">${reason}</p>
      </div>`)}
    ${runs.length > STRANDED_ROWS && html`
      <p class="quiet">planray servers prints ${number(runs.length - STRANDED_ROWS)} more.</p>`}
  </article>`;

export function Servers() {
  const { data, error } = usePoll(() => get("servers"), [], 2000);
  return html`
    <main>
      <header class="title"><h1>Servers</h1></header>
      ${data && html`
        <${Stranded} runs=${data.stranded} />
        <section>
          <table class="runs">
            <thead><tr>
              <th>Server</th><th>Status</th><th>Runs</th><th>Lease</th><th>Version</th><th>Up</th>
            </tr></thead>
            <tbody>${data.servers.map((server) => html`<${ServerRow} key=${server.name} server=${server} />`)}</tbody>
          </table>
        </section>`}
      <p class="end quiet">${error?.message ?? (!data && "Loading…")}</p>
    </main>`;
}
