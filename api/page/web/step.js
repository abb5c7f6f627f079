// The chosen step: what went in, what came out, each attempt, and what it did to the world.

import { html } from "./html.js";
import { Markdown } from "./markdown.js";
import { Badge, StepLink, Values, stepAddress } from "./parts.js";
import { DELAYS, counted, duration, facts, moment, spaced, tallied, tone, total } from "./words.js";

const EFFECTS = { applied: "succeeded", unknown: "in_doubt", compensated: "undone" };

export const Block = ({ heading, text }) => text != null && html`<h3>${heading}</h3><pre tabindex="0">${text}</pre>`;

const Part = ({ heading, of, children }) => of?.length > 0 && html`<h3>${heading}</h3>${children}`;

const Links = ({ heading, steps }) => html`
  <${Part} heading=${heading} of=${steps}>
    <div class="links">${steps?.map((step) => html`<${StepLink} key=${step.key} step=${step} />`)}</div>
  <//>`;

const Named = ({ heading, values }) =>
  html`<${Part} heading=${heading} of=${values}><${Values} values=${values ?? []} /><//>`;

function Attempt({ attempt }) {
  const { number: n, kind, status, outcome, late, took, delays, executor, rule, tokens, error, traceback } = attempt;
  const lasted = attempt.cached ? "from the cache" : took != null && duration(took);
  const waited = delays.map(({ cause, took }) => `${duration(took)} ${DELAYS[cause]}`);
  return html`
    <div class="attempt ${status}" title="on ${executor}">
      <b>${kind === "reconcile" && "reconcile "}${n}. ${spaced(outcome)}${late && " late"} </b>
      <span class="quiet">${facts(lasted, waited, tokens && counted(tokens, "token"), rule && `rule ${rule}`)}</span>
      ${error && html`<div>${error}</div>`}
      ${traceback && html`<details><summary>Traceback</summary><pre tabindex="0">${traceback}</pre></details>`}
    </div>`;
}

const Said = ({ line }) => html`
  <div class="attempt ${line.status}">
    <a href=${stepAddress(line.key)}>${line.tool ? `Call of ${line.tool}` : "The model"}</a>
    ${line.status !== "succeeded" && ` (${spaced(line.status)})`}
    <${Values} values=${line.args} />
    ${line.text && (line.markdown ? html`<${Markdown} text=${line.text} />` : html`<p class="said">${line.text}</p>`)}
  </div>`;

// `onList` shows all that is inside the step in the table of steps.
export function Step({ step, onList }) {
  const unlisted = total(step.inside) - step.members.length;
  return html`
    <h2>${step.label}</h2>
    <p class="facts">
      <${Badge} status=${step.status} phase=${step.phase} />
      ${step.effect in EFFECTS && html`<span class="badge ${EFFECTS[step.effect]}">effect: ${step.effect}</span>`}
      ${step.does && html`<code>${step.does}</code>`}
      ${step.span && html`<span>${duration(step.span[1] - step.span[0])}</span>`}
    </p>
    ${step.error && html`<pre tabindex="0" class="fault ${tone({ ...step, status: "failed" })}">${step.error}</pre>`}
    ${step.note && html`<p>${step.note}</p>`}
    <${Links} heading="Inside: ${tallied(step.inside)}" steps=${step.members} />
    ${unlisted > 0 && html`
      <p><button onClick=${() => onList(step.key ? step.label : "")}>List them all</button></p>`}
    <${Block} heading="Asked" text=${step.asked} />
    <${Named} heading="Arguments" values=${step.args} />
    <${Part} heading="Transcript" of=${step.transcript}>
      ${step.transcript?.map((line) => html`<${Said} key=${line.key} line=${line} />`)}
    <//>
    <${Block} heading=${step.phase === "planning" ? "Proposal" : "Output"} text=${step.output} />
    <${Part} heading="Attempts" of=${step.attempts}>
      ${step.attempts?.map((attempt) => html`<${Attempt} attempt=${attempt} />`)}
    <//>
    <${Part} heading="Decisions" of=${step.decisions}>
      ${step.decisions?.map(({ verdict, by, at, said }) => html`
        <p><b>${spaced(verdict)}</b>${by && ` by ${by}`}, ${moment(at)}${said && `: ${said}`}</p>`)}
    <//>
    <${Links} heading="Undoing, planning and replaced steps" steps=${step.related} />
    <${Links} heading="Waits for" steps=${step.needs} />
    <${Links} heading="Part of" steps=${step.above} />
    <${Named} heading="In the plan" values=${step.written} />`;
}
