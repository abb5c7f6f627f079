// What the tools of a run say of their progress. It comes from the run's stream, and is never stored.

import { html, useEffect, useRef, useState } from "./html.js";
import { stepAddress } from "./parts.js";
import { keepStreaming, runPath, stream } from "./server.js";
import { counted, number } from "./words.js";

const PROGRESS_BARS = 8;
const STREAM_EVENTS = 2000; // The stream has every stored event too. After this many, it skips to the present.
const ENDINGS = ["reset", "attempt_ended", "step_finished"];

export function Progress({ view }) {
  const [steps, setSteps] = useState([]);
  const latest = useRef();
  latest.current = view;
  const active = ["planning", "running"].includes(view.status);
  const watch = (signal) => follow(latest.current, signal, setSteps).finally(() => setSteps([]));
  useEffect(() => (active ? keepStreaming(watch) : undefined), [active]);

  return steps.length > 0 && html`
    <section id="progress">
      <h2>Progress</h2>
      ${steps.slice(0, PROGRESS_BARS).map(({ step, done, total, message }) => html`
        <p key=${step}>
          <a href=${stepAddress(step)}>${step}</a>
          ${total
            ? html`<progress aria-label=${step} max=${total} value=${done} />`
            : html`<progress key="endless" aria-label=${step} />`}
          <span>${number(done)}${total ? ` of ${number(total)}` : ""} <span class="quiet">${message}</span></span>
        </p>`)}
      ${steps.length > PROGRESS_BARS && html`
        <p class="quiet">and ${counted(steps.length - PROGRESS_BARS, "more step")}</p>`}
    </section>`;
}

// A browser allows few connections to one server, so a tab that is hidden gives its stream up.
async function follow(view, signal, show) {
  const steps = new Map();
  for await (const items of stream(runPath(view.run, "stream"), { after: view.events }, signal)) {
    for (const item of items) {
      if (item.type === "progress") steps.set(item.step, item);
      else if (ENDINGS.includes(item.type)) steps.delete(item.step);
    }
    show([...steps.values()]);
    if (document.hidden || items.some((item) => item.number > view.events + STREAM_EVENTS)) return;
  }
}
