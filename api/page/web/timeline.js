// One row for each call, or for a crowd of like calls, along the time that the run spent working.

import { html } from "./html.js";
import { StepLink } from "./parts.js";
import { DELAYS, counted, duration, number, spaced, tallied, tone, total } from "./words.js";

const BARS = {
  ...DELAYS, succeeded: "returned", waiting: "waiting for a person", timer: "sleeping", signal: "waiting for a signal",
  interrupted: "cut off by a crash", cancelled: "aborted", pending: "not begun",
  budget: "waiting for the tenant's budget", earlier_message: "waiting for an earlier message",
};
const LEFT_OUT = {
  waiting: "in which the run could only wait",
  paused: "in which it was paused",
  restart: "between the last stored event and a restart, in which calls may have run until the crash",
};
const barName = (kind) => BARS[kind] ?? spaced(kind);
const isDelay = (kind) => kind in DELAYS || kind === "pending";
const barTone = (kind, phase) => (isDelay(kind) ? `delay ${kind}` : tone({ status: kind, phase }));
const legendOf = (kind, phase) => (phase === "planning" && !isDelay(kind) ? "planner " : "") + barName(kind);

const Bar = ({ bar: { kind, from, to, took }, phase }) => html`
  <i class=${barTone(kind, phase)} title=${barName(kind) + (kind === "interrupted" ? "" : `: ${duration(took)}`)}
    style=${{ left: `${100 * from}%`, width: `${100 * (to - from)}%` }} />`;

function Load({ load }) {
  const most = Math.max(...load, 1);
  return html`
    <span class="load" title="At most ${counted(most, "attempt")} at once">
      ${load.map((n) => html`<b style=${{ height: n ? `${15 + (85 * n) / most}%` : 0 }} />`)}
    </span>`;
}

const Row = ({ row, chosen }) => html`
  <div class="row ${row.critical ? "critical" : ""} ${row.key !== null && row.key === chosen ? "chosen" : ""}">
    ${row.load
      ? html`<span class="crowd" title=${tallied(row.inside)}>${number(total(row.inside))} × ${row.label}</span>`
      : html`<${StepLink} step=${row} />`}
    <span class="track">
      ${row.load && html`<${Load} load=${row.load} />`}
      ${row.bars.map((bar) => html`<${Bar} bar=${bar} phase=${row.phase} />`)}
    </span>
    <span class="took">${row.status === "waiting" ? "waiting" : duration(row.span[1] - row.span[0])}</span>
  </div>`;

export function Timeline({ timeline: { length, left_out, rows }, chosen }) {
  if (!rows.length) return html`<p class="quiet">Nothing has been called.</p>`;
  const entries = ({ bars, phase }) => bars.map(({ kind }) => [barTone(kind, phase), legendOf(kind, phase)]);
  const drawn = new Map(rows.flatMap(entries));
  const gaps = Object.entries(left_out).map(([cause, seconds]) => `${duration(seconds)} ${LEFT_OUT[cause]}`);
  return html`
    <div class="row axis">
      <span class="track quiet"><span>0</span><span>${duration(length / 2)}</span><span>${duration(length)}</span></span>
    </div>
    ${rows.map((row) => html`<${Row} key=${row.key ?? `crowd ${row.label}`} row=${row} chosen=${chosen} />`)}
    <p class="legend quiet">
      <span class="critical">critical path</span>
      ${[...drawn].map(([classes, name]) => html`<span key=${classes}><i class=${classes} />${name}</span>`)}
      ${rows.some((row) => row.load) && html`<span><i />attempts at once</span>`}
    </p>
    ${gaps.length > 0 && html`<p class="legend quiet">The axis leaves out ${gaps.join(", and ")}.</p>`}`;
}
