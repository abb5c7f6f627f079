// Forms made from the fields that `fields.py` describes, and the JSON for what is typed into them.
// A draft maps a field's path to what was typed. An untyped field also has the kind that was picked for it.

import { html, inert, useId } from "./html.js";
import { jsonObject } from "./server.js";

const NUMERAL = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
const PICKABLE = { text: "text", number: "a number", json: "JSON" };
const EXPECTED = {
  integer: "a whole number, such as 12",
  number: "a number, such as 1250.50, with a point and no commas",
  decimal: "a number, such as 1250.50, with a point and no commas",
  json: "JSON, in which text has double quotes",
  choice: "chosen",
};
const EXAMPLES = { date: "2030-01-31", "date-time": "2030-01-31T09:30:00Z", time: "09:30:00" };

const pathOf = (field, above = "") => `${above}${JSON.stringify(field.name)}`;
const typedIn = (field, path, draft) => draft[path] ?? field.text;

// A blank field with no schema takes 12 for a number, unless the person says otherwise.
function kindOf(field, path, draft) {
  const looksNumeric = field.untyped && field.json === null && NUMERAL.test(typedIn(field, path, draft).trim());
  return draft[`${path} as`] ?? (looksNumeric ? "number" : field.kind);
}

export function isChanged(field, draft, path = pathOf(field)) {
  if (field.fields) return field.fields.some((part) => isChanged(part, draft, pathOf(part, path)));
  return typedIn(field, path, draft) !== field.text || kindOf(field, path, draft) !== field.kind;
}

export function isBlank(field, draft, path = pathOf(field)) {
  if (field.fields) return field.fields.every((part) => isBlank(part, draft, pathOf(part, path)));
  return !typedIn(field, path, draft).trim();
}

// The draft in which these fields' texts have been typed.
export const draftOf = (fields, above) =>
  Object.assign({}, ...fields.map((field) => {
    const path = pathOf(field, above);
    return field.fields ? draftOf(field.fields, path) : { [path]: field.text };
  }));

function parses(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

const misfit = (field, path, expected) =>
  Object.assign(new Error(`${field.name} must be ${expected}. Nothing was sent.`), { invalid: path });

// Throws an error that names the field, if what was typed does not fit it.
export function jsonOf(field, draft, path = pathOf(field)) {
  if (field.json != null && !isChanged(field, draft, path)) return field.json;
  const unfilled = field.json == null && isBlank(field, draft, path);
  if (unfilled && field.optional) return undefined;
  if (unfilled && field.optional === false && !field.nullable) throw misfit(field, path, "given");
  const member = (part) => [part.name, jsonOf(part, draft, pathOf(part, path))];
  if (field.fields) return jsonObject(Object.fromEntries(field.fields.map(member)));
  const [kind, typed] = [kindOf(field, path, draft), typedIn(field, path, draft)];
  const text = typed.trim();
  if (!text && field.nullable) return "null";
  if (kind === "text") return JSON.stringify(typed);
  // As text, a decimal keeps every digit, and its last zeros too.
  if (kind === "decimal" && NUMERAL.test(text)) return JSON.stringify(text);
  if (kind === "number" && NUMERAL.test(text)) return text;
  if (kind === "integer" && /^-?(0|[1-9]\d*)$/.test(text)) return text;
  if ((kind === "json" || kind === "choice") && parses(text)) return text;
  throw misfit(field, path, EXPECTED[kind]);
}

// `onChange` is missing where nothing can be edited. `invalid` is the path of the field that was refused.
// `form` is the id of the form that Enter sends, if the fields are not inside it.
export const Fields = ({ fields, above, ...entry }) =>
  html`<div class="fields">
    ${fields.map((field) => html`
      <${Field} key=${field.name} field=${field} path=${pathOf(field, above)} ...${entry} />`)}
  </div>`;

function Field({ field, path, ...entry }) {
  const id = useId();
  if (field.fields) {
    return html`
      <fieldset><legend>${field.name}</legend><${Fields} fields=${field.fields} above=${path} ...${entry} /></fieldset>`;
  }
  const { draft, onChange, invalid, form } = entry;
  const [typed, fixed] = [typedIn(field, path, draft), !onChange || field.kind === "fixed"];
  const set = (key) => (event) => onChange({ ...draft, [key]: event.target.value });
  const control = { id, form, value: typed, onInput: set(path), "aria-invalid": invalid === path };
  const hidden = inert(typed) !== typed && `With its hidden characters: ${typed}`;
  const before = field.choices ? choiceText(field.text) : field.text;
  const was = field.json != null && isChanged(field, draft, path) && `was ${before}`;
  return html`
    <div class="field ${was ? "changed" : ""}">
      <label for=${id}>${field.name}</label>
      <div class="entry">
        ${field.choices
          ? html`<${Choice} field=${field} disabled=${fixed} ...${control} />`
          : html`<${Text} field=${field} readOnly=${fixed} ...${control} />`}
        ${field.untyped && field.kind in PICKABLE && html`
          <select aria-label="Send as" disabled=${fixed} value=${kindOf(field, path, draft)}
            onInput=${set(`${path} as`)}>
            ${Object.entries(PICKABLE).map(([kind, words]) => html`<option value=${kind}>as ${words}</option>`)}
          </select>`}
        ${was && html`<small class="was">${was}</small>`}
      </div>
      ${field.about && html`<small class="quiet">${field.about}</small>`}
      ${hidden && html`<small class="refusal said">${hidden}</small>`}
    </div>`;
}

const choiceText = (json) => (json.startsWith('"') ? JSON.parse(json) : json || "Choose…");

const Choice = ({ field, ...control }) => html`
  <select ...${control}>
    ${[...new Set([field.text, ...(field.nullable ? ["null"] : []), ...field.choices])].map((json) => html`
      <option value=${json}>${choiceText(json)}</option>`)}
  </select>`;

// It grows to show all of its text, by taking the size of an invisible copy.
function Text({ field, ...control }) {
  const prose = field.kind === "json" || field.prose || field.text.length > 80 || field.text.includes("\n");
  const onKeyDown = (event) => {
    const sends = prose ? event.ctrlKey || event.metaKey : !event.shiftKey;
    if (event.key !== "Enter" || event.isComposing || !sends || control.readOnly) return;
    event.preventDefault();
    event.target.form?.requestSubmit();
  };
  return html`
    <div class="growing ${field.kind} ${field.prose ? "prose" : ""}">
      <span aria-hidden="true">${`${control.value} `}</span>
      <textarea rows="1" spellcheck=${false} placeholder=${field.example ?? EXAMPLES[field.format]}
        onKeyDown=${onKeyDown} ...${control} />
    </div>`;
}
