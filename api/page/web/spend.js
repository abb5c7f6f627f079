// What has been spent on models, and how each budget stands. Only the home's own token gets several tenants.

import { html } from "./html.js";
import { address, place } from "./place.js";
import { get, usePoll } from "./server.js";
import { counted, dollars, facts, moment, number } from "./words.js";

const SPANS = { 1: "Today", 7: "7 days", 30: "30 days", 365: "365 days" };

const sumOf = (rows, name) => rows.reduce((sum, row) => sum + row[name], 0);

const Budget = ({ budget: { tenant, cost, spent, reserved, renews, waiting } }) => html`
  <section class="budget ${waiting || spent >= cost ? "waiting" : "running"}">
    <header><h2>The budget of ${tenant}</h2><b>${dollars(spent)} of ${dollars(cost)}</b></header>
    <progress aria-label="Spent by ${tenant}" max=${cost || 1} value=${cost ? spent : 1} />
    <p class="quiet">
      ${facts(reserved > 0 && `${dollars(reserved)} of it is reserved for calls under way`, `renews ${moment(renews)}`)}
    </p>
    ${waiting > 0 && html`<p class="caution">${counted(waiting, "run")} cannot go on until it renews or is raised.</p>`}
  </section>`;

// `by` is the member of `spend` that each row of the table sums over.
function Sums({ spend, by, heading }) {
  const groups = [...Map.groupBy(spend, (row) => row[by])];
  if (by !== "day") groups.sort(([, a], [, b]) => sumOf(b, "cost") - sumOf(a, "cost"));
  const most = Math.max(...groups.map(([, rows]) => sumOf(rows, "cost")));
  const cells = (rows) => html`
    <td class="numeric">${number(sumOf(rows, "calls"))}</td>
    <td class="numeric">${number(sumOf(rows, "tokens"))}</td>
    <td class="numeric">${dollars(sumOf(rows, "cost"))}</td>`;
  return html`
    <section>
      <table class="sums">
        <thead><tr>
          <th>${heading}</th>${["Calls", "Tokens", "Cost"].map((name) => html`<th class="numeric">${name}</th>`)}
        </tr></thead>
        <tbody>
          ${groups.map(([name, rows]) => html`
            <tr key=${name}>
              <td>${name}<i style=${{ width: `${(100 * sumOf(rows, "cost")) / (most || 1)}%` }} /></td>${cells(rows)}
            </tr>`)}
        </tbody>
        ${groups.length > 1 && html`<tfoot><tr><th>In all</th>${cells(spend)}</tr></tfoot>`}
      </table>
    </section>`;
}

export function Spend() {
  const { days = "30" } = place.use();
  const { data, error } = usePoll(() => get("usage", { days }), [days], 5000);
  const { spend = [], budgets = [] } = data ?? {};
  const tenants = new Set(spend.map((row) => row.tenant));
  return html`
    <main class="narrow">
      <header class="title"><h1>Spend</h1></header>
      ${budgets.map((budget) => html`<${Budget} key=${budget.tenant} budget=${budget} />`)}
      <nav class="chips" aria-label="Period">
        ${Object.entries(SPANS).map(([span, name]) => html`
          <a href=${address({ spend: "", days: span })} aria-current=${span === days}>${name}</a>`)}
      </nav>
      ${tenants.size > 1 && html`<${Sums} spend=${spend} by="tenant" heading="Tenant" />`}
      ${spend.length > 0 && html`
        <${Sums} spend=${spend} by="model" heading="Model" /><${Sums} spend=${spend} by="day" heading="Day, in UTC" />`}
      <p class="end quiet">
        ${error?.message ?? (!data ? "Loading…" : !spend.length && "No model has been called in this time.")}
        ${spend.length > 0 && " A call that is under way, or was lost, counts as the most that it could cost."}
      </p>
    </main>`;
}
