// The card of one wait. Once decided it keeps its place and its height, and says what came of it.

import { Fields, draftOf, isBlank, isChanged, jsonOf } from "./fields.js";
import { html, useId, useLayoutEffect, useRef, useState, useStored } from "./html.js";
import { RunLink, Values, useRequest } from "./parts.js";
import { address } from "./place.js";
import { Changes, PlanSteps } from "./plan.js";
import { decisionPath, jsonObject, may, me, post } from "./server.js";
import { facts, moment } from "./words.js";

// For each kind of wait: its heading while open and once decided, and the permission that deciding it needs.
const ASKS = {
  approval: { open: "needs approval", decided: "needed approval", permission: "approve" },
  plan_review: { open: "needs review", decided: "needed review", permission: "approve" },
  question: { open: "asks", decided: "asked", permission: "answer" },
  outcome_unknown: { open: "may or may not have taken effect", decided: "was in doubt", permission: "resolve" },
};
const VERDICTS = {
  approved: ["✓ Approved", "succeeded"],
  denied: ["✕ Denied", "failed"],
  answered: ["✓ Answered", "succeeded"],
  applied: ["✓ Said to have taken effect", "succeeded"],
  not_applied: ["– Said not to have taken effect", "skipped"],
  expired: ["⊘ Expired", "cancelled"],
  superseded: ["⊘ Closed undecided", "cancelled"],
  gone: ["⊘ Its run has been deleted", "cancelled"],
};
const SKIPPING = "Skipping denies only this, and the rest goes on.";
const DECISIONS = { approve: "approval", deny: "denial", answer: "answer", resolve: "answer" };

// Where this tab keeps what has been typed on the card of a wait.
export const draftKey = ({ run, created, id }) => `draft ${run}/${created}/${id}`;

// In place of a card, while the wait's run is being read. What a decision would lead to is not known yet.
export const EarlyCard = ({ wait: { run, step, kind, tool, args }, inInbox }) => html`
  <article class="card wait">
    <header>
      <h2>${step || "The plan"} ${ASKS[kind].open}</h2>${inInbox && html`<p><${RunLink} run=${run} /></p>`}
    </header>
    ${tool && html`<p><code class="tool">${tool}</code></p>`}
    <${Values} values=${Object.entries(args ?? {}).map(([name, text]) => ({ name, text }))} />
    <p class="quiet">This long run is being read. You can decide in a few seconds.</p>
  </article>`;

// `missed` is this person's decision that came too late, if one did, and `onMissed` records that.
export function Card({ card, missed, onMissed, inInbox }) {
  const { outcome, refused } = card;
  const [article, heading, form, request] = [useRef(), useId(), useId(), useRequest()];
  const [typed, setTyped] = useStored(draftKey({ ...card, id: card.first }), {});
  const [sent, setSent] = useState(null);
  const asks = ASKS[card.kind];
  const draft = outcome ? {} : { ...draftOf(refused?.fields ?? []), ...typed };
  const waiting = request.busy || sent === card.id;
  const height = useHeightWhileOpen(article, !outcome && !waiting);
  const editable = !outcome && !waiting && may(asks.permission);

  const decide = (action, members) =>
    request.send(async () => {
      const body = members();
      // The buttons are about to go. The focus stays on this card, where no key decides anything.
      article.current.focus({ preventScroll: true });
      try {
        await post(decisionPath(card, action), body);
      } catch (error) {
        if (error.code !== "wait_closed") throw error;
        onMissed(DECISIONS[action]);
      }
      setSent(card.id);
    });

  const entry = { draft, onChange: editable && setTyped, invalid: request.error?.invalid };
  const onEdit = card.kind === "approval" && card.whole && entry.onChange;
  const refusal = refused && `The edit by ${refused.by} was refused, and the call was not made: ${refused.message}`;
  return html`
    <article ref=${article} class="card wait ${outcome ? `decided ${toneOf(outcome, missed)}` : "waiting"}"
      style=${{ height }} tabindex="-1" aria-labelledby=${heading} data-wait="${card.run}/${card.id}">
      <div class="asked" tabindex=${outcome && height ? 0 : null}>
        <header>
          <h2 id=${heading}>${card.subject} ${outcome ? asks.decided : asks.open}</h2>
          <p class="quiet">
            ${inInbox && html`<a href=${address({ run: card.run, step: card.key || null })}>${card.run}</a> · `}
            ${facts(`for ${card.principal}`, moment(card.opened), card.expires && `expires ${moment(card.expires)}`)}
          </p>
        </header>
        <${Asked} card=${card} inInbox=${inInbox} />
        <${Fields} fields=${card.fields} form=${form} ...${entry} onChange=${onEdit} />
        ${card.plan && html`<${Changes} changes=${card.changes} /><${PlanSteps} plan=${card.plan} />`}
        ${card.answer && !outcome && me.get() && html`<${Fields} fields=${[card.answer]} form=${form} ...${entry} />`}
      </div>
      <footer>
        ${!outcome && html`
          <${Controls} card=${card} form=${form} draft=${draft} onDraft=${setTyped} disabled=${waiting}
            decide=${decide} problem=${request.problem ?? refusal} />`}
        <div role="status">
          ${missed && html`<p class="missed">${tooLate(missed, outcome)}</p>`}
          ${outcome && html`<${Outcome} outcome=${outcome} />`}
        </div>
      </footer>
    </article>`;
}

// Someone who tries again after a lost reply must not think that the first try failed, and start the job anew.
function tooLate(decision, outcome) {
  if (outcome?.by && outcome.by === me.get().name) return `This ${decision} changed nothing. You had already decided:`;
  return `Your ${decision} was not recorded.${outcome ? " This came first:" : ""}`;
}

const toneOf = (outcome, missed) => (missed || outcome.status === "failed" ? "failed" : VERDICTS[outcome.verdict][1]);

// The height that the element last had while `open`, once it no longer is.
function useHeightWhileOpen(element, open) {
  const height = useRef();
  useLayoutEffect(() => {
    if (!open) return;
    const measure = () => (height.current = `${element.current.getBoundingClientRect().height}px`);
    const observer = new ResizeObserver(measure);
    observer.observe(element.current);
    return () => observer.disconnect();
  }, [open]);
  return open ? undefined : height.current;
}

const Asked = ({ card, inInbox }) => html`
  <div>
    ${inInbox && card.objective && html`<p class="quiet">${card.objective}</p>`}
    ${card.tool && html`
      <p>
        <code class="tool">${card.tool}</code> ${card.about}
        ${card.kind === "approval" && html` <span class="quiet">(${card.message})</span>`}
      </p>`}
    ${card.kind !== "approval" && html`<p class="said ${card.kind}">${card.message}</p>`}
    ${card.untrusted.length > 0 && html`
      <p class="refusal">Shaped by what strangers wrote, read in: ${card.untrusted.join(", ")}</p>`}
    ${card.twin && html`
      <p class="caution">
        The step ${card.twin.step} of <${RunLink} run=${card.twin.run} /> asked for the same call.
        ${" If both are approved, it is made twice."}
      </p>`}
    ${card.forked_from && card.forked_from !== card.twin?.run && html`
      <p class="caution">
        This run is a fork of <${RunLink} run=${card.forked_from} />, which may make this call too.
      </p>`}
    ${card.operation && html`<p>Operation key <code>${card.operation}</code></p>`}
    ${!card.whole && html`
      <p class="refusal">Too long to show whole. Read it with planray status, and decide it there.</p>`}
  </div>`;

function Outcome({ outcome: { verdict, by, at, said, skip, edited, then } }) {
  const changed = edited?.length && `with ${edited.join(", ")} changed`;
  const what = [VERDICTS[verdict][0], skip && "and skipped", by && `by ${by}`, changed].filter(Boolean).join(" ");
  return html`
    <p class="verdict"><b>${what}</b>${at && html` <span class="quiet">${moment(at)}</span>`}</p>
    ${(said || then) && html`<p>${facts(said, then)}</p>`}`;
}

function Controls({ card, form, draft, onDraft, disabled, decide, problem }) {
  const [confirming, setConfirming] = useState(false);
  const { permission } = ASKS[card.kind];
  const wait = JSON.stringify(card.id);
  const edited = card.fields.filter((field) => isChanged(field, draft));
  const blank = card.answer && isBlank(card.answer, draft);
  const press = (label, onClick, kind) =>
    html`<button type="button" class=${kind} data-decides onClick=${onClick}>${label}</button>`;
  const answer = (value) => decide("answer", () => ({ wait, value: value() }));
  const resolve = (applied, output) => decide("resolve", () => ({ wait, applied, output: output?.() }));
  const edits = () => Object.fromEntries(edited.map((field) => [field.name, jsonOf(field, draft)]));
  const approval = () => ({ waits: `[${wait}]`, args: jsonObject(edits()) });

  const send = () => {
    if (permission === "approve") decide("approve", approval);
    else if (card.doubt) resolve("true", () => (blank ? "null" : jsonOf(card.answer, draft)));
    else answer(() => jsonOf(card.answer, draft));
  };
  const submit = (event) => {
    event.preventDefault();
    const doubtful = blank && (card.doubt ? card.doubt.needs_output : card.answer.kind === "text");
    if (doubtful) setConfirming(true);
    else send();
  };
  const reason = JSON.stringify(draft.reason ?? "");
  const deny = (skip) => decide("deny", () => ({ wait, reason, skip: String(skip) }));
  // Enter in the reason takes the milder denial.
  const denyMildly = (event) => {
    event.preventDefault();
    deny(Boolean(card.denial.skippable));
  };
  const denial = card.denial?.stops ? "Deny and stop the run" : "Deny";

  const approvable = permission === "approve" && card.whole;
  const main = card.doubt ? "It took effect" : card.answer ? "Answer" : approvable && "Approve";
  const barred = me.get() ? `This token may not ${permission}.` : `Decide with planray ${permission}, or live.`;
  const notes = [!may(permission) && barred, card.doubt?.says, card.denial?.says, card.denial?.skippable && SKIPPING];
  return html`
    <p class="quiet">${notes.filter(Boolean).join(" ")}</p>
    ${card.delay && html`<p class="caution">${card.delay}</p>`}
    <fieldset class="controls" disabled=${disabled}>
      ${may(permission) && html`
        <form id=${form} onSubmit=${submit}>
          ${card.choices.map(({ json, text }) => press(text, () => answer(() => json), "primary"))}
          ${main && html`<button class="primary" data-decides>${main}${edited.length > 0 && " as edited"}</button>`}
          ${card.doubt && press("It did not", () => resolve("false"))}
        </form>`}
      ${card.denial && may("approve") && html`
        <form class="denial" onSubmit=${denyMildly}>
          <input aria-label="Reason to deny" placeholder="Reason to deny" value=${draft.reason ?? ""}
            onInput=${(event) => onDraft({ ...draft, reason: event.target.value })} />
          ${card.denial.skippable
            ? html`
              <button data-decides>Skip only this</button>
              ${press(denial, () => deny(false), card.denial.stops && "danger")}`
            : html`<button class=${card.denial.stops && "danger"} data-decides>${denial}</button>`}
        </form>`}
    </fieldset>
    <p class="refusal said problem" role="alert">
      ${confirming && blank && !disabled
        ? html`
          ${card.doubt ? "With no output, a step that reads it may fail. " : "The answer is blank. "}
          ${press("Send it blank", send)}`
        : problem}
    </p>`;
}
