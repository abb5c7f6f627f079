// A plan as steps that can be read, and what a version changed.

import { html } from "./html.js";
import { Values } from "./parts.js";
import { counted } from "./words.js";

const PlanStep = ({ step }) => html`
  <li value=${step.number}>
    <p>
      <b>${step.name}</b> <code>${step.does}</code>
      ${step.effect && html` <span class="badge waiting">${step.effect}</span>`}
      ${step.about && html` <span class="quiet">${step.about}</span>`}
    </p>
    <${Values} values=${step.args} />
    <div class="quiet"><${Values} values=${step.settings} /></div>
  </li>`;

export function PlanSteps({ plan: { steps, more, settings } }) {
  const part = (heading, some) =>
    some.length > 0 && html`
      <h3>${heading}</h3>
      <ol class="plan">${some.map((step) => html`<${PlanStep} step=${step} />`)}</ol>`;
  const [writing, reading] = [steps.filter((step) => step.effect), steps.filter((step) => !step.effect)];
  return html`
    <div>
      ${part("Steps that can change things", writing)}
      ${part("Steps that change nothing", reading)}
      ${more > 0 && html`<p class="quiet">planray show prints ${counted(more, "more step")}.</p>`}
      ${settings.length > 0 && html`<h3>The plan as a whole</h3><${Values} values=${settings} />`}
    </div>`;
}

const CHANGED_TAGS = { same: "span", removed: "del", added: "ins" };

export const Changes = ({ changes: { listed, more } }) => html`
  <div>
    ${listed.map(({ action, step, field, parts }) => html`
      <p>${action} <code>${step ?? "the plan"}</code>${field && `: ${field}`}</p>
      <p class="change">${parts.map(([kind, text]) => html`<${CHANGED_TAGS[kind]}>${text}<//>`)}</p>`)}
    ${more > 0 && html`<p class="quiet">planray diff prints ${counted(more, "more change")}.</p>`}
  </div>`;
