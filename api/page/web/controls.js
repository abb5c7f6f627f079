// The decisions about a run as a whole. Each but a pause first says what it will do.

import { Fields, isBlank, jsonOf } from "./fields.js";
import { html, useState } from "./html.js";
import { once } from "./once.js";
import { Badge, Dialog, RunLink, useRequest } from "./parts.js";
import { go, query } from "./place.js";
import { get, jsonObject, may, me, post, postJson, runPath, usePoll } from "./server.js";
import { SOURCES, SourceChoice } from "./start.js";
import { counted, number, spaced } from "./words.js";

const METERS = { cost: ["number", "US dollars"], time: ["number", "seconds"] };

// A dialog for a decision that makes a run go on. Its forks and retries may have done that work already, and a run
// knows nothing of their writes. If it has any, the person must say that they have looked.
function GoingOn({ view, children, ...dialog }) {
  const { data: copies, error } = usePoll(() => get(`page/${runPath(view.run, "copies")}`), []);
  const [checked, setChecked] = useState([]);
  const settled = copies?.every(({ run }) => checked.includes(run));
  const tick = (event) => setChecked(event.target.checked ? copies.map(({ run }) => run) : []);
  return html`
    <${Dialog} disabled=${!settled} ...${dialog}>
      ${children}
      ${error && html`<p class="refusal">${error.message}</p>`}
      ${copies?.length > 0 && html`
        <p class="caution">Other runs share this one's past. It cannot see their writes, and could repeat them.</p>
        <ul>
          ${copies.map(({ run, status }) => html`<li><${RunLink} run=${run} /> <${Badge} status=${status} /></li>`)}
        </ul>
        <p><label><input type="checkbox" checked=${settled} onInput=${tick} /> I have checked what they do</label></p>`}
    <//>`;
}

function Resume({ view, onClose }) {
  const [draft, setDraft] = useState({});
  const [toolsChanged, setToolsChanged] = useState(false);
  const [accepted, setAccepted] = useState(false);
  const meters = view.controls.budget.filter(({ limit }) => limit !== null);
  const fields = meters.map(({ meter, limit, spent }) => {
    const [kind, unit] = METERS[meter] ?? ["integer", spaced(meter)];
    const about = `${number(meter === "time" ? Math.round(spent) : spent)} of ${number(limit)} ${unit} used`;
    return { name: spaced(meter), kind, text: "", optional: true, example: String(limit), about };
  });
  const resume = () => {
    const budget = jsonObject(Object.fromEntries(meters.map(({ meter }, at) => [meter, jsonOf(fields[at], draft)])));
    const members = { budget: budget === "{}" ? undefined : budget, accept_changes: String(accepted) };
    return post(runPath(view.run, "resume"), members);
  };
  const onError = (error) => error.code === "tools_changed" && setToolsChanged(true);
  return html`
    <${GoingOn} view=${view} title="Resume the run ${view.run}" confirm="Resume the run" onConfirm=${resume}
      onError=${onError} onClose=${onClose}>
      <p>The run goes on from where it stands. Calls that have been approved are made.</p>
      ${fields.length > 0 && html`
        <h3>New limits, if any</h3>
        <${Fields} fields=${fields} draft=${draft} onChange=${setDraft} />`}
      ${toolsChanged && html`
        <p><label>
          <input type="checkbox" checked=${accepted} onInput=${(event) => setAccepted(event.target.checked)} />
          ${" Accept the changed tools. Their calls must be approved again."}
        </label></p>`}
    <//>`;
}

const Cancel = ({ view, onClose }) => html`
  <${Dialog} danger title="Cancel the run ${view.run}" confirm="Cancel the run" onClose=${onClose}
    onConfirm=${() => post(runPath(view.run, "cancel"))}>
    <ul>${view.controls.cancelling.map((line) => html`<li>${line}</li>`)}</ul>
  <//>`;

const Checkpoints = ({ label, names, none, value, onChange }) => html`
  <p><label>${label} <select value=${value} onInput=${(event) => onChange(event.target.value)}>
    ${none && html`<option value="">${none}</option>`}
    ${names.toReversed().map((name) => html`<option value=${name}>the checkpoint ${name}</option>`)}
  </select></label></p>`;

function RollBack({ view, onClose }) {
  const { checkpoints } = view.controls;
  const [to, setTo] = useState(checkpoints.at(-1) ?? "");
  const { data } = usePoll(async () => ({ ...(await get(`page/${runPath(view.run, "rollback")}`, { to })), to }), [to]);
  const writes = data?.to === to ? data.writes : null;
  const rollBack = () => post(runPath(view.run, "rollback"), { to: to ? JSON.stringify(to) : undefined });
  return html`
    <${Dialog} danger title="Roll back the run ${view.run}" confirm="Roll back" disabled=${!writes}
      onConfirm=${rollBack} onClose=${onClose}>
      <${Checkpoints} label="Go back to" names=${checkpoints} none=${!checkpoints.length && "the start"} value=${to}
        onChange=${setTo} />
      <ul>
        ${writes?.map(({ tool, count, obstacle }) => html`
          <li class=${obstacle && "caution"}>
            ${counted(count, "write")} by <code>${tool}</code>
            ${obstacle ? ` will stay: ${obstacle}.` : " will be undone."}
          </li>`)}
        ${writes?.length === 0 && html`<li>No write has been made since then.</li>`}
        <li>
          ${view.status === "cancelled"
            ? "The run stays cancelled."
            : "The run is then paused there. Resuming it runs the later steps again."}
        </li>
      </ul>
    <//>`;
}

function Fork({ view, onClose }) {
  const [at, setAt] = useState("");
  const send = (id) =>
    postJson(runPath(view.run, "fork"), JSON.stringify({ id, at: at || null })).catch((error) => {
      if (error.code !== "id_taken") throw error;
      return { run: id }; // An earlier try made it.
    });
  const fork = async () => go(await once(`fork ${view.run}`, at, send));
  return html`
    <${Dialog} title="Fork the run ${view.run}" confirm="Make the fork" onConfirm=${fork} onClose=${onClose}>
      <${Checkpoints} label="Keep" names=${view.controls.checkpoints} none="every step that succeeded" value=${at}
        onChange=${setAt} />
      <p>The fork is a new, paused run. Amend it, then resume it.</p>
      <p>It undoes nothing, and does not repeat the writes that this run has made.</p>
      <p class="caution">A write that this run has yet to make is made by each of the two that reaches it.</p>
    <//>`;
}

function Signal({ view, onClose }) {
  // If someone else sends it while this is open, ours would release the next step that waits. `after` prevents that.
  const [{ signals, after }] = useState({ signals: view.controls.signals, after: view.events });
  const [{ name, value }, setSignal] = useState(signals[0]);
  const [draft, setDraft] = useState({});
  const send = () => {
    const path = runPath(view.run, `signals/${encodeURIComponent(name)}`);
    const body = isBlank(value, draft) ? "null" : jsonOf(value, draft);
    return once(path, body, (id) => postJson(`${path}?${query({ id, after })}`, body));
  };
  return html`
    <${Dialog} title="Signal the run ${view.run}" confirm="Send the signal" onConfirm=${send} onClose=${onClose}>
      <p><label>Signal <select value=${name} onInput=${(event) => setSignal(signals[event.target.selectedIndex])}>
        ${signals.map((signal) => html`<option value=${signal.name}>${signal.name}</option>`)}
      </select></label></p>
      <${Fields} fields=${[value]} draft=${draft} onChange=${setDraft} />
      <p>One step takes it and goes on, now or when that step begins. It cannot be taken back.</p>
    <//>`;
}

const Retry = ({ view, onClose }) => html`
  <${GoingOn} view=${view} title="Retry the run ${view.run}" confirm="Start the retry" onClose=${onClose}
    onConfirm=${async () => go(await post(runPath(view.run, "retry")))}>
    <p>A new run starts at once. It keeps what succeeded and does the rest, with the tools as they are now.</p>
    <p>It does not repeat a write that this run made, or may have made.</p>
  <//>`;

function Amend({ view, onClose }) {
  const [source, setSource] = useState("goal");
  const [draft, setDraft] = useState({});
  const amend = () => post(runPath(view.run, "amend"), { [source]: jsonOf(SOURCES[source], draft) });
  return html`
    <${Dialog} title="Amend the run ${view.run}" confirm="Amend the run" onConfirm=${amend} onClose=${onClose}>
      <${SourceChoice} source=${source} onChange=${setSource} />
      <${Fields} fields=${[SOURCES[source]]} draft=${draft} onChange=${setDraft} />
      <p>This replaces the run's ${source}. Steps that are unchanged keep their results, and no write is undone.</p>
    <//>`;
}

// New steps act with the rights of the run's principal, so only it or an impersonator may add them.
const mayAuthor = (view) => may("submit") && (view.principal === me.get()?.name || may("impersonate"));

// In the order in which they stand. A pause can be taken back, so it has no dialog.
// A `rare` one is shown only when it applies.
const ACTIONS = {
  retry: { label: "Retry…", dialog: Retry, allowed: mayAuthor, rare: true },
  signal: { label: "Signal…", dialog: Signal, allowed: () => may("signal"), rare: true },
  amend: { label: "Amend…", dialog: Amend, allowed: mayAuthor },
  fork: { label: "Fork…", dialog: Fork, allowed: mayAuthor },
  rollback: { label: "Roll back…", dialog: RollBack, allowed: () => may("rollback") },
  pause: { label: "Pause", allowed: () => may("submit") },
  resume: { label: "Resume…", dialog: Resume, allowed: () => may("submit") },
  cancel: { label: "Cancel…", dialog: Cancel, allowed: () => may("submit") },
};

export function RunControls({ view }) {
  const [open, setOpen] = useState(null);
  const request = useRequest();
  const choose = (action) =>
    ACTIONS[action].dialog ? setOpen(action) : request.send(() => post(runPath(view.run, action)));
  const possible = (action) => view.controls.actions.includes(action);
  // While the run goes on, a button that does not apply is disabled, not removed, so that its neighbours stay put.
  const shown = Object.entries(ACTIONS).filter(
    ([action, { allowed, rare }]) => allowed(view) && (possible(action) || !(view.controls.ended || rare)),
  );
  return html`
    <div class="toolbar" role="group" aria-label="Decisions about the run">
      <span class="refusal" role="alert">${request.problem}</span>
      ${shown.map(([action, { label, dialog }]) => html`
        <button key=${action} data-decides=${dialog ? null : ""} disabled=${!possible(action)}
          onClick=${() => choose(action)}>${label}</button>`)}
      ${open && html`<${ACTIONS[open].dialog} view=${view} onClose=${() => setOpen(null)} />`}
    </div>`;
}
