// Starting a run.

import { Fields, jsonOf } from "./fields.js";
import { html, useState } from "./html.js";
import { Dialog } from "./parts.js";
import { go } from "./place.js";
import { newRunId, post } from "./server.js";

// By the member of the request that each fills.
export const SOURCES = {
  goal: { name: "Goal", kind: "text", text: "", prose: true, example: "What should be done, in words" },
  plan: { name: "Plan", kind: "text", text: "", prose: true, example: "YAML or JSON" },
};
const INPUTS = { name: "Inputs", kind: "json", text: "", optional: true, example: '{"days": 7}' };

export const SourceChoice = ({ source, onChange }) => html`
  <p class="toolbar" role="radiogroup" aria-label="What to run">
    ${Object.keys(SOURCES).map((name) => html`
      <label><input type="radio" name="source" checked=${name === source} onInput=${() => onChange(name)} /> From a ${name}</label>`)}
  </p>`;

export function Start({ onClose }) {
  // The id is chosen here, so that sending again after a lost reply cannot start a second run.
  const [id] = useState(newRunId);
  const [source, setSource] = useState("goal");
  const [draft, setDraft] = useState({});
  const [review, setReview] = useState(true);
  const start = async () => {
    const given = { [source]: jsonOf(SOURCES[source], draft), inputs: jsonOf(INPUTS, draft) };
    go(await post("runs", { ...given, id: JSON.stringify(id), review: String(review) }));
  };
  return html`
    <${Dialog} title="New run" confirm="Start" onConfirm=${start} onClose=${onClose}>
      <${SourceChoice} source=${source} onChange=${setSource} />
      <${Fields} fields=${[SOURCES[source], INPUTS]} draft=${draft} onChange=${setDraft} />
      <p><label><input type="checkbox" checked=${review} onInput=${(event) => setReview(event.target.checked)} /> Have the plan reviewed before it runs</label></p>
    <//>`;
}
