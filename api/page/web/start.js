// Starting a run: of a plan that the server has by name, of a goal, or of a plan that is pasted in.

import { Fields, jsonOf } from "./fields.js";
import { html, useState } from "./html.js";
import { once } from "./once.js";
import { Dialog } from "./parts.js";
import { go } from "./place.js";
import { get, jsonObject, post, usePoll } from "./server.js";

// By the member of the request that each fills.
export const SOURCES = {
  goal: { name: "Goal", kind: "text", text: "", prose: true, optional: false, example: "What should be done" },
  plan: { name: "Plan", kind: "text", text: "", prose: true, optional: false, example: "YAML or JSON" },
};
const INPUTS = { name: "Inputs", kind: "json", text: "", optional: true, example: '{"days": 7}' };

export const SourceChoice = ({ sources = Object.keys(SOURCES), source, onChange }) => html`
  <p class="toolbar" role="radiogroup" aria-label="What to run">
    ${sources.map((name) => html`
      <label key=${name}>
        <input type="radio" name="source" checked=${name === source} onInput=${() => onChange(name)} /> From a ${name}
      </label>`)}
  </p>`;

// The `form` that says what to run, and the `members` of a request for what it holds.
export function useWork() {
  const { data: plans = [] } = usePoll((known) => known ?? get("page/plans"), []);
  const sources = [...Object.keys(SOURCES), ...(plans.length ? ["named plan"] : [])];
  const [picked, setPicked] = useState(null);
  const [planAt, setPlanAt] = useState(0);
  const [draft, setDraft] = useState({});
  const source = picked ?? (plans.length ? "named plan" : "goal");
  const named = source in SOURCES ? null : plans[planAt];
  const inputs = named ? named.inputs : INPUTS;
  const members = () => ({
    ...(named ? { plan: JSON.stringify(named.name) } : { [source]: jsonOf(SOURCES[source], draft) }),
    inputs: inputs ? jsonOf(inputs, draft) : undefined,
  });
  const form = html`
    <${SourceChoice} sources=${sources} source=${source} onChange=${setPicked} />
    ${named && html`
      <p class="toolbar">
        <select aria-label="Named plan" value=${named.name} onInput=${(event) => setPlanAt(event.target.selectedIndex)}>
          ${plans.map(({ name }) => html`<option value=${name}>${name}</option>`)}
        </select>
        <span class="quiet">${named.about}</span>
      </p>`}
    <${Fields} fields=${[SOURCES[source], inputs].filter(Boolean)} draft=${draft} onChange=${setDraft} />`;
  return { source, members, form };
}

export function Start({ onClose }) {
  const work = useWork();
  const [review, setReview] = useState(null);
  const reviewed = review ?? work.source === "goal";
  const start = async () => {
    const members = { ...work.members(), review: String(reviewed) };
    go(await once("run", jsonObject(members), (id) => post("runs", { ...members, id: JSON.stringify(id) })));
  };
  return html`
    <${Dialog} title="New run" confirm="Start" onConfirm=${start} onClose=${onClose}>
      ${work.form}
      <p class="toolbar">
        <label>
          <input type="checkbox" checked=${reviewed} onInput=${(event) => setReview(event.target.checked)} />
          ${" Have the plan reviewed before it runs"}
        </label>
      </p>
    <//>`;
}
