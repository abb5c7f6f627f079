// Starting a run: of a plan that the server has by name, of a goal, or of a plan that is pasted in.

import { Fields, jsonOf } from "./fields.js";
import { html, useState } from "./html.js";
import { Dialog } from "./parts.js";
import { go } from "./place.js";
import { get, newRunId, post, usePoll } from "./server.js";

// By the member of the request that each fills.
export const SOURCES = {
  goal: { name: "Goal", kind: "text", text: "", prose: true, optional: false, example: "What should be done, in words" },
  plan: { name: "Plan", kind: "text", text: "", prose: true, optional: false, example: "YAML or JSON" },
};
const INPUTS = { name: "Inputs", kind: "json", text: "", optional: true, example: '{"days": 7}' };

export const SourceChoice = ({ sources = Object.keys(SOURCES), source, onChange }) => html`
  <p class="toolbar" role="radiogroup" aria-label="What to run">
    ${sources.map((name) => html`
      <label key=${name}><input type="radio" name="source" checked=${name === source} onInput=${() => onChange(name)} /> From a ${name}</label>`)}
  </p>`;

export function Start({ onClose }) {
  const { data: plans, error } = usePoll((known) => known ?? get("page/plans"), []);
  return (plans || error) && html`<${NewRun} plans=${plans ?? []} onClose=${onClose} />`;
}

function NewRun({ plans, onClose }) {
  // The id is chosen here, so that sending again after a lost reply cannot start a second run.
  const [id] = useState(newRunId);
  const sources = [...(plans.length ? ["named plan"] : []), ...Object.keys(SOURCES)];
  const [source, setSource] = useState(sources[0]);
  const [plan, setPlan] = useState(plans[0]);
  const [draft, setDraft] = useState({});
  const [review, setReview] = useState(null);
  const named = !(source in SOURCES);
  const reviewed = review ?? source === "goal";
  const start = async () => {
    const given = named
      ? { plan: JSON.stringify(plan.name), inputs: plan.inputs ? jsonOf(plan.inputs, draft) : undefined }
      : { [source]: jsonOf(SOURCES[source], draft), inputs: jsonOf(INPUTS, draft) };
    go(await post("runs", { ...given, id: JSON.stringify(id), review: String(reviewed) }));
  };
  return html`
    <${Dialog} title="New run" confirm="Start" onConfirm=${start} onClose=${onClose}>
      <${SourceChoice} sources=${sources} source=${source} onChange=${setSource} />
      ${named && html`
        <p class="toolbar">
          <select aria-label="Named plan" value=${plan.name} onInput=${(event) => setPlan(plans[event.target.selectedIndex])}>
            ${plans.map(({ name }) => html`<option>${name}</option>`)}
          </select>
          <span class="quiet">${plan.about}</span>
        </p>`}
      <${Fields} fields=${named ? [plan.inputs ?? []].flat() : [SOURCES[source], INPUTS]} draft=${draft} onChange=${setDraft} />
      <p class="toolbar">
        <label><input type="checkbox" checked=${reviewed} onInput=${(event) => setReview(event.target.checked)} /> Have the plan reviewed before it runs</label>
      </p>
    <//>`;
}
