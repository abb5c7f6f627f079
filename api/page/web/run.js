// The page of one run, most urgent first: what it waits for, what went wrong, then the plan, its times and its past.

import { RunControls } from "./controls.js";
import { Dag } from "./dag.js";
import { html, inert, useEffect, useRef, useState } from "./html.js";
import { Badge, StepLink, stepAddress } from "./parts.js";
import { address, place } from "./place.js";
import { Changes, PlanSteps } from "./plan.js";
import { Progress } from "./progress.js";
import { get, runPath, usePoll } from "./server.js";
import { Block, Step } from "./step.js";
import { Steps, fetchSteps, filterSteps } from "./steps.js";
import { Timeline } from "./timeline.js";
import { Cards, useCards } from "./waits.js";
import { MARKS, counted, dollars, duration, facts, moment, number, spaced, tallied, tone, total } from "./words.js";

const PHASES = { planning: ["Planning", "planner call"], execution: ["Execution", "step"] };
const SHORT_RUN = 1000; // Events.
const RUN_CARDS = 5;

// Whatever refuses the outline refuses the view too, and is reported there.
const outlineOf = async (run) => ({ outline: await get(`page/${runPath(run, "outline")}`).catch(() => null) });

export function LiveRun({ run }) {
  const { step } = place.use();
  // The server is slow to answer anything while it reads a long run, so the outline is asked for first.
  const outlined = usePoll((last) => last ?? outlineOf(run), []);
  const [outline, ready] = [outlined.data?.outline, Boolean(outlined.data)];
  const look = async (last) => {
    if (!ready) return undefined;
    // A short run under way is fetched even when nothing has happened, so that its bars grow.
    const growing = ["planning", "running"].includes(last?.status) && last.events < SHORT_RUN;
    const seen = last && !growing && !last.provisional ? `${last.events}-${last.status}` : null;
    return (await get(runPath(run, "view"), { step, seen })) ?? last;
  };
  const { data: view, error } = usePoll(look, [step, ready]);
  // A run whose events are still being read, or cannot be, can be stopped all the same.
  // This also says when every server has refused the run, which no event does.
  const atRest = view && !["interrupted", "waiting"].includes(view.status);
  const { data: head } = usePoll(async () => (atRest ? null : get(`page/runs/${encodeURIComponent(run)}`)), [atRest]);
  const known = view ?? head;
  const problem = error?.code === "unknown_run" ? "There is no such run." : error?.message;
  return html`
    <main>
      <${Title} run=${run} view=${known}>${known && html`<${RunControls} view=${known} />`}<//>
      ${view ? html`<${Summary} view=${view} />` : outline && html`<${OutlineSummary} ...${outline} />`}
      ${head?.stranded && html`
        <article class="card quarantined">
          <h2>${MARKS.quarantined} No server can take this run</h2><p class="said reason">${head.stranded}</p>
        </article>`}
      <div key="waits" class="waits">
        ${(view || outline || error?.code === "forbidden") && html`<${RunWaits} run=${run} />`}
      </div>
      ${view ? html`<${RunPage} view=${view} opened=${view.opened} live />` : html`
        <${Quarantine} reason=${head?.quarantine} />
        ${outline && html`<${OutlineFaults} ...${outline} />`}
        <p class="end ${error ? "refusal" : "quiet"}" role="status">
          ${problem ?? (head ? `Reading ${counted(head.events, "event")}, to show each step…` : "Loading…")}
        </p>
        ${outline?.plan && html`
          <section>
            <h2>Plan</h2><${PlanSteps} plan=${outline.plan} />
            <${Block} heading="The run's output" text=${outline.output} />
          </section>`}`}
    </main>`;
}

const OutlineSummary = ({ objective, principal, start, calls }) => html`
  ${objective && html`<p class="objective">${objective}</p>`}
  <p class="quiet">
    ${facts(`${moment(start)} by ${principal}`, total(calls) && `${counted(total(calls), "call")}: ${tallied(calls)}`)}
  </p>`;

const OutlineFaults = ({ error, failures }) => html`
  ${error && html`
    <article class="card failed">
      <h2>Error <code>${error.code}</code></h2><p class="said">${error.message}</p>
    </article>`}
  ${failures.count > 0 && html`
    <article class="card">
      <h2>${counted(failures.count, "call")} failed along the way</h2><${Causes} ...${failures} />
    </article>`}`;

function RunWaits({ run }) {
  const list = useCards({ run }, RUN_CARDS);
  const { unshown } = list;
  return html`
    <${Cards} list=${list} />
    ${(unshown > 0 || list.decided > 0) && html`
      <p class="toolbar">
        <button disabled=${!list.decided} onClick=${list.clear}>Clear decided</button>
        ${unshown > 0 && html`
          <a href=${address({ inbox: "", of: run })}>All ${counted(list.total, "wait")} of this run</a>`}
      </p>`}`;
}

const Title = ({ run, view, children }) => html`
  <header class="title">
    <h1>${run} ${view && html`<${Badge} status=${view.shown_status ?? view.status} phase=${view.error?.phase} />`}</h1>
    ${children}
  </header>`;

const Quarantine = ({ reason }) => reason && html`
  <article class="card quarantined">
    <h2>${MARKS.quarantined} Quarantined</h2>
    <p class="said">${reason}</p>
    <p>Nothing takes this run up by itself. Resume it when the cause is mended, or cancel it.</p>
  </article>`;

export const SavedRun = ({ view }) => html`
  <main>
    <${Title} run=${view.run} view=${view} />
    <${Summary} view=${view} />
    <div class="waits">
      <${Cards} list=${{ cards: view.waits }} />
      ${view.more_waits > 0 && html`
        <p class="quiet">This file leaves out ${counted(view.more_waits, "more wait")}.</p>`}
    </div>
    <${RunPage} view=${view} opened=${place.use().step ?? view.opened} />
  </main>`;

function RunPage({ view, opened, live }) {
  const [asked, setAsked] = useState({ text: "", offset: 0 });
  const table = useRef();
  const chosen = opened && Object.hasOwn(view.steps, opened) ? view.steps[opened] : null;
  const scope = chosen?.drawing ?? "";
  const drawing = view.drawings[scope];
  useEffect(() => void (document.title = inert(`${view.run}: ${view.shown_status} · Planray`)), [view.shown_status]);
  const list = (text) => {
    setAsked({ text, offset: 0 });
    table.current.scrollIntoView();
  };
  return html`
    <${Faults} view=${view} />
    <${Awaited} ...${view.awaited} />
    <div class="split">
      <section id="dag">
        <h2>${scope ? html`<a href=${stepAddress("")}>Plan</a> › ${scope}` : "Plan"}</h2>
        ${drawing.boxes.length
          ? html`<${Dag} key=${scope} drawing=${drawing} chosen=${chosen?.box} />`
          : html`<p class="quiet">There is no plan.</p>`}
      </section>
      <aside id="step" class=${place.get().step && "sheet"} aria-label="Step" tabindex="0">
        ${opened && html`<a class="close" href=${stepAddress("")} aria-label="Close the step">✕</a>`}
        ${chosen ? html`<${Step} key=${opened} step=${chosen} onList=${list} />` : html`
          <p class="quiet">
            ${!opened && "Choose a step to see its arguments, output and attempts."}
            ${opened && (view.provisional ? "Reading the run's events…" : `There is no step ${opened} here.`)}
          </p>
          <${Block} heading="The run's output" text=${view.output} />`}
      </aside>
      ${live && html`<${Progress} view=${view} />`}
      <section id="timeline"><h2>Timeline</h2><${Timeline} timeline=${view.timeline} chosen=${opened} /></section>
      <section id="steps" ref=${table}>
        <${Steps} view=${view} find=${live ? fetchSteps : filterSteps} asked=${asked} onAsk=${setAsked} />
      </section>
      <section id="versions"><h2>Versions</h2><${Versions} view=${view} /></section>
    </div>`;
}

function Summary({ view }) {
  const { shown_status, stopped_by, objective, principal, tally, usage, timeline } = view;
  const spent = [
    counted(usage.tool_calls, "tool call"),
    usage.model_calls && counted(usage.model_calls, "model call"),
    usage.tokens && counted(usage.tokens, "token"),
    usage.cost && dollars(usage.cost),
  ];
  const began = `${moment(timeline.start)} by ${principal}`;
  const how = ["paused", "pausing"].includes(shown_status) ? "paused" : "cancelled";
  const stopped = stopped_by && `${how} by ${stopped_by}`;
  const [status, ...others] = Object.keys(tally);
  const standing = status && (others.length ? `: ${tallied(tally)}` : ` ${spaced(status)}`);
  const steps = standing && counted(total(tally), "step") + standing;
  return html`
    ${objective && html`<p class="objective">${objective}</p>`}
    <p class="quiet">${facts(began, duration(timeline.took), stopped, steps, spent)}</p>
    ${shown_status === "interrupted" && html`
      <p class="caution">No process has this run now. Its steps are shown as they last stood.</p>`}`;
}

const Causes = ({ count, first }) => html`
  ${first.map((step) => html`
    <p class="failure" key=${step.key}>
      <${StepLink} step=${step} />
      <span class="said">${step.message}${step.replaced && html`<span class="quiet"> (since replaced)</span>`}</span>
    </p>`)}
  ${count > first.length && html`<p class="quiet">and ${number(count - first.length)} more</p>`}`;

function Fault({ view: { status, error, failures }, phase }) {
  const [[name, noun], { count, standing, first }] = [PHASES[phase], failures[phase]];
  const decisive = error?.phase === phase;
  if (!decisive && !count) return null;
  if (!decisive && !standing) {
    return html`
      <details class="card past">
        <summary>Earlier, ${counted(count, noun)} failed, and the run went on</summary>
        <${Causes} ...${failures[phase]} />
      </details>`;
  }
  const paused = decisive && status === "paused";
  const heading = paused ? "Paused" : decisive ? `${name} failed` : `${name}: ${counted(count, noun)} failed`;
  const look = paused ? "paused" : tone({ status: "failed", phase });
  const repeats = decisive && first.some(({ message }) => error.message.includes(message));
  return html`
    <article class="card ${look}" data-phase=${phase}>
      <h2>
        ${MARKS[paused ? "paused" : phase === "planning" ? "planning" : "failed"]} ${heading}
        ${decisive && html` <code>${error.code}</code>`}
      </h2>
      ${decisive && !repeats && html`<p class="said">${error.message}</p>`}
      <${Causes} ...${failures[phase]} />
    </article>`;
}

const Faults = ({ view }) => html`
  <${Quarantine} reason=${view.status === "quarantined" && view.quarantine} />
  ${(view.error?.phase === "planning" ? ["planning", "execution"] : ["execution", "planning"]).map((phase) => html`
    <${Fault} key=${phase} view=${view} phase=${phase} />`)}
  ${view.not_undone.count > 0 && html`
    <article class="card not_undone">
      <h2>! ${counted(view.not_undone.count, "write")} not undone</h2>
      <${Causes} ...${view.not_undone} />
    </article>`}`;

function Awaited({ count, first }) {
  const said = ({ kind, signal, message, until }) => {
    const does = { timer: "sleeps", signal: `waits for the signal ${signal}` }[kind];
    if (does) return until ? `${does} until ${moment(until)}` : does;
    return facts(message, until && `the next period begins ${moment(until)}`);
  };
  return count > 0 && html`
    <section>
      <h2>Waiting</h2>
      <${Causes} count=${count} first=${first.map((step) => ({ ...step, message: said(step) }))} />
    </section>`;
}

function Versions({ view: { versions, more_versions } }) {
  if (!versions.length) return html`<p class="quiet">None was committed.</p>`;
  return html`
    ${versions.toReversed().map(({ version, scope, trigger, reason, author, at, changes, plan }) => html`
      <div class="version" key="${scope} ${version}">
        <p>
          <b>Version ${version}${scope && ` of ${scope}`} </b>
          <span class="quiet">
            ${facts(trigger === "initial" ? "the first plan" : spaced(trigger), author, moment(at))}
          </span>
        </p>
        ${reason && html`<p class="said">${reason}</p>`}
        <${Changes} changes=${changes} />
        <details><summary>Plan</summary><${PlanSteps} plan=${plan} /></details>
      </div>`)}
    ${more_versions > 0 && html`<p class="quiet">planray diff prints ${counted(more_versions, "more version")}.</p>`}`;
}
