// The small pieces that several screens use.

import { uncover } from "./accidents.js";
import { html, useId, useLayoutEffect, useRef, useState } from "./html.js";
import { address, adjust, place } from "./place.js";
import { isUncertain, lookNow } from "./server.js";
import { MARKS, number, spaced, tone } from "./words.js";

export const Badge = ({ status, phase }) =>
  html`<span class="badge ${tone({ status, phase })}">
    <span aria-hidden="true">${MARKS[status]} </span>${spaced(status)}
  </span>`;

export const stepAddress = (step) => address({ run: place.get().run, step });

export const RunLink = ({ run }) => html`<a href=${address({ run })}>${run}</a>`;

export const StepLink = ({ step }) => html`
  <a class="step-link ${tone(step)}" href=${stepAddress(step.key)} data-key=${step.key}>
    <b role="img" aria-label=${spaced(step.status)}>${MARKS[step.status]}</b>${step.label}
  </a>`;

export const Values = ({ values }) => values.length > 0 && html`
  <dl class="values">
    ${values.map(({ name, text, quoted }) => html`<dt>${name}</dt><dd>${quoted ? html`<q>${text}</q>` : text}</dd>`)}
  </dl>`;

export const Search = ({ label }) => html`
  <input type="search" aria-label=${label} placeholder=${label} value=${place.use().text ?? ""}
    onInput=${(event) => adjust({ text: event.target.value || null, after: null })} />`;

export const Pager = ({ offset, size, count, onMove }) => count > size && html`
  <p class="pager">
    <button type="button" disabled=${!offset} onClick=${() => onMove(Math.max(offset - size, 0))}>Previous</button>
    <button type="button" disabled=${offset + size >= count} onClick=${() => onMove(offset + size)}>Next</button>
    <span class="quiet">${number(offset + 1)}–${number(Math.min(offset + size, count))} of ${number(count)}</span>
  </p>`;

// Runs one request at a time, and keeps what went wrong with the last.
export function useRequest() {
  const [state, setState] = useState({});
  const busy = useRef(false);
  const send = async (work) => {
    if (busy.current) return;
    busy.current = true;
    setState({ busy: true });
    try {
      await work();
      setState({});
    } catch (error) {
      const doubt = !error.invalid && isUncertain(error) ? " This may or may not have been recorded." : "";
      setState({ error, problem: error.message + doubt });
    }
    busy.current = false;
    lookNow();
  };
  return { ...state, send };
}

// Says what a decision will do, and takes its details. `onConfirm` sends it, and may return false to stay open.
export function Dialog({ title, confirm, danger, disabled, wide, onConfirm, onClose, onError, children }) {
  const [dialog, heading, request] = [useRef(), useId(), useRequest()];
  useLayoutEffect(() => dialog.current.showModal(), []);
  const close = () => dialog.current?.close();
  const submit = (event) => {
    event.preventDefault();
    if (disabled) return; // Enter in a field gets here even so.
    request.send(async () => {
      try {
        if ((await onConfirm()) !== false) uncover(close);
      } catch (error) {
        onError?.(error);
        throw error;
      }
    });
  };
  return html`
    <dialog ref=${dialog} class=${wide && "wide"} aria-labelledby=${heading} onClose=${onClose}>
      <form onSubmit=${submit}>
        <h2 id=${heading} tabindex="-1" autofocus>${title}</h2>
        <div class="body">${children}</div>
        <p class="refusal said" role="alert">${request.problem}</p>
        <footer>
          <button type="button" onClick=${close}>Close</button>
          <button class=${danger ? "danger" : "primary"} data-decides disabled=${disabled || request.busy}>
            ${confirm}
          </button>
        </footer>
      </form>
    </dialog>`;
}
