// The tenant's schedules.

import { Fields, jsonOf } from "./fields.js";
import { html, useState } from "./html.js";
import { Badge, Dialog, useRequest } from "./parts.js";
import { address } from "./place.js";
import { get, jsonObject, may, post, request, usePoll } from "./server.js";
import { useWork } from "./start.js";
import { counted, facts, moment } from "./words.js";

const schedulePath = (name) => `schedules/${encodeURIComponent(name)}`;

function ScheduleRow({ schedule: { name, cron, timezone, paused, next, last, last_run, queued, error }, onDelete }) {
  const change = useRequest();
  const toggle = () => change.send(() => post(`${schedulePath(name)}/${paused ? "resume" : "pause"}`));
  return html`
    <tr>
      <td class="name"><b>${name}</b></td>
      <td><code>${cron}</code> <span class="quiet">${timezone}</span></td>
      <td class="about">
        ${paused
          ? html`<${Badge} status="paused" />`
          : facts(next && `next ${moment(next)}`, queued.length && `${counted(queued.length, "firing")} queued`)}
        ${last_run && html`<div class="quiet">last <a href=${address({ run: last_run })}>${moment(last)}</a></div>`}
        <div class="refusal" role="alert">${change.problem ?? error}</div>
      </td>
      <td>
        ${may("submit") && html`
          <button data-decides disabled=${change.busy} onClick=${toggle}>${paused ? "Resume" : "Pause"}</button>
          ${" "}<button onClick=${onDelete}>Delete…</button>`}
      </td>
    </tr>`;
}

export function Schedules() {
  const { data: schedules, error } = usePoll(() => get("schedules"), []);
  const [adding, setAdding] = useState(false);
  const [deleting, setDeleting] = useState(null);
  return html`
    <main>
      <header class="title">
        <h1>Schedules</h1>
        ${may("submit") && schedules && html`
          <button class="primary" onClick=${() => setAdding(true)}>New schedule…</button>`}
      </header>
      ${schedules?.length > 0 && html`
        <section>
          <table class="runs">
            <thead><tr><th>Schedule</th><th>When</th><th>Firings</th><td /></tr></thead>
            <tbody>
              ${schedules.map((each) => html`
                <${ScheduleRow} key=${each.name} schedule=${each} onDelete=${() => setDeleting(each.name)} />`)}
            </tbody>
          </table>
        </section>`}
      <p class="end quiet">
        ${error?.message ?? (!schedules ? "Loading…" : !schedules.length && "There are no schedules.")}
      </p>
      ${adding && html`<${NewSchedule} taken=${schedules.map(({ name }) => name)} onClose=${() => setAdding(false)} />`}
      ${deleting && html`
        <${Dialog} danger title="Delete ${deleting}" confirm="Delete the schedule" onClose=${() => setDeleting(null)}
          onConfirm=${() => request(schedulePath(deleting), { method: "DELETE" })}>
          <p>It fires no more. The runs that it started go on.</p>
        <//>`}
    </main>`;
}

const TIMING = {
  name: { name: "Name", kind: "text", text: "", optional: false, example: "nightly" },
  cron: { name: "Cron", kind: "text", text: "", optional: false, example: "0 2 * * *" },
  timezone: { name: "Time zone", kind: "text", text: Intl.DateTimeFormat().resolvedOptions().timeZone },
};

function NewSchedule({ taken, onClose }) {
  const work = useWork();
  const [draft, setDraft] = useState({});
  const add = () => {
    const name = JSON.parse(jsonOf(TIMING.name, draft)).trim();
    // The request would replace that schedule without a word.
    if (taken.includes(name)) throw Object.assign(new Error(`There is already a schedule ${name}.`), { invalid: true });
    const timing = { cron: jsonOf(TIMING.cron, draft), timezone: jsonOf(TIMING.timezone, draft) };
    const body = jsonObject({ ...work.members(), ...timing });
    return request(schedulePath(name), { method: "PUT", body });
  };
  return html`
    <${Dialog} title="New schedule" confirm="Add the schedule" onConfirm=${add} onClose=${onClose}>
      <${Fields} fields=${Object.values(TIMING)} draft=${draft} onChange=${setDraft} />
      ${work.form}
    <//>`;
}
