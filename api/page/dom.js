// Elements and wording. All that plans, tools and models wrote reaches the page through `make`, as a text node.

const MARKS = {
  succeeded: "✓", failed: "✕", partial: "◐", running: "▶", planning: "◆", waiting: "?", paused: "‖",
  interrupted: "!", pending: "○", skipped: "–", blocked: "⊘", cancelled: "⊘",
};

// Characters that are invisible or that reorder a line are spelt out, so that a call cannot pass for another.
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;
const inert = (text) => String(text).replace(HIDDEN, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

function make(element, { style, ...attributes }, children) {
  Object.assign(element.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(9).filter(Boolean).map((child) => (child instanceof Node ? child : inert(child))));
  return element;
}

const h = (tag, attributes = {}, ...children) => make(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawn = new WeakMap();

// Draws again only if `data` has changed, and keeps the reader's focus and scroll position.
function refresh(parent, data, draw) {
  const signature = JSON.stringify([data]);
  if (drawn.get(parent) === signature) return;
  drawn.set(parent, signature);
  const focused = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  const { scrollLeft = 0, scrollTop = 0 } = parent.querySelector(".scroll") ?? {};
  parent.replaceChildren();
  make(parent, {}, [draw()]);
  parent.querySelector(".scroll")?.scrollTo(scrollLeft, scrollTop);
  if (focused === undefined) return;
  [...parent.querySelectorAll("[data-key]")].find((each) => each.dataset.key === focused)?.focus({ preventScroll: true });
}

const number = (n) => n.toLocaleString("en");
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const spaced = (name) => name.replaceAll("_", " ");
const moment = (seconds) => new Date(seconds * 1000).toLocaleString("sv");
const total = (tally) => Object.values(tally).reduce((sum, n) => sum + n, 0);
const tallied = (tally) => Object.entries(tally).map(([status, n]) => `${number(n)} ${status}`).join(", ");

function duration(seconds) {
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds && seconds < 0.01 ? 1 : 0)} ms`;
  const [unit, size] = seconds < 120 ? ["s", 1] : seconds < 7200 ? ["min", 60] : ["h", 3600];
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

// The classes that colour a thing. Planning has a colour of its own, whether it went well or not.
const tone = ({ status, phase }) => (phase === "planning" ? `${status} planner` : status);
const badge = (thing) => h("span", { class: `badge ${tone(thing)}` }, `${MARKS[thing.status]} ${thing.status}`);
const meter = (tally) =>
  h("span", { class: "meter" }, Object.entries(tally).map(([status, n]) => h("i", { class: status, style: { flexGrow: n } })));
const block = (heading, text) => text != null && [h("h3", {}, heading), h("pre", {}, text)];

const stepLink = (step, choose) =>
  h("button", { class: `link ${tone(step)}`, "data-key": step.key, onclick: () => choose(step.key) },
    h("b", { role: "img", "aria-label": step.status }, MARKS[step.status]), step.label);

const changeList = (changes) =>
  changes.map(({ action, step, field, before, after }) =>
    h("div", { class: "change" },
      h("p", {}, `${action} `, h("code", {}, step ?? "the plan"), field && `: ${field}`),
      before != null && h("pre", { class: "before" }, `− ${before}`),
      after != null && h("pre", { class: "after" }, `+ ${after}`)));
