// One message of a thread, and all that answers it: the agent's words, its calls, and the cards of those that wait.

import { Card } from "./card.js";
import { html, useEffect, useState } from "./html.js";
import { Markdown } from "./markdown.js";
import { Badge, Values, useRequest } from "./parts.js";
import { address } from "./place.js";
import { keepStreaming, lookNow, may, post, runPath, stream } from "./server.js";
import { useMissed } from "./waits.js";
import { MARKS, counted, moment, spaced } from "./words.js";

const NEWS = ["step_finished", "wait_opened", "status_changed"];

// Only one exchange of a thread is `live`, since a browser allows few connections to one server.
export function Exchange({ exchange, live }) {
  const { run, text, files, at, status, ended, held, lines, more_waits, error } = exchange;
  const working = live && status === "running";
  const streamed = useStreamedText(run, working);
  const [missed, miss] = useMissed();
  const stopping = useRequest();
  const stored = new Set(lines.map(({ key }) => key));
  const unstored = [...streamed].filter(([key]) => working && !stored.has(key)).map(([key, text]) => ({ key, text }));
  const card = (each) => html`
    <${Card} key=${each.slot} card=${each} missed=${missed[each.slot]?.decision}
      onMissed=${(decision) => miss(each, decision)} />`;
  return html`
    <div class="exchange">
      <div class="mine said">${text}${files.map((name) => html`<div class="quiet">Attached: ${name}</div>`)}</div>
      <div aria-live="polite" aria-busy=${working}>
        ${[...lines, ...unstored].map((line) => html`
          <div key=${line.key}>
            ${line.text && html`<${Markdown} text=${line.text} />`}
            ${line.data && html`<pre tabindex="0">${line.data}</pre>`}
            ${line.tool && !line.cards.some(({ key }) => key === line.key) && html`<${Call} line=${line} />`}
            ${line.cards?.map(card)}
          </div>`)}
        ${more_waits > 0 && html`
          <p><a href=${address({ inbox: "", of: run })}>${counted(more_waits, "more wait")} in the inbox</a></p>`}
        ${held && html`<p class="quiet">Waiting: ${held}</p>`}
        ${error && html`<p class="refusal said">${error}</p>`}
      </div>
      <p class="toolbar standing quiet">
        ${status !== "succeeded" && html`<${Badge} status=${status} />`}
        <a href=${address({ run })} title="Open its run">${moment(at)}</a>
        ${!ended && may("submit") && html`
          <button data-decides disabled=${stopping.busy}
            onClick=${() => stopping.send(() => post(runPath(run, "cancel")))}>Stop</button>`}
        <span class="refusal" role="alert">${stopping.problem}</span>
      </p>
    </div>`;
}

const Call = ({ line: { tool, status, args, result } }) => html`
  <details class="call ${status}">
    <summary><b aria-hidden="true">${MARKS[status]} </b><code>${tool}</code> ${spaced(status)}</summary>
    <${Values} values=${args} />
    ${result && html`<pre tabindex="0">${result}</pre>`}
  </details>`;

// By step, the text that has come so far. It is provisional, so a step's stored line takes its place.
function useStreamedText(run, working) {
  const [texts, setTexts] = useState(new Map());
  const follow = async (signal) => {
    const known = new Map();
    for await (const items of stream(runPath(run, "stream"), {}, signal)) {
      for (const { type, step, text } of items) {
        if (type === "text") known.set(step, (known.get(step) ?? "") + text);
        else if (type === "reset") known.delete(step);
      }
      setTexts(new Map(known));
      if (items.some(({ type }) => NEWS.includes(type))) lookNow();
      if (document.hidden) return;
    }
  };
  useEffect(() => (working ? keepStreaming(follow) : setTexts(new Map())), [working]);
  return texts;
}
