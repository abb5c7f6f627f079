// Keeps a slip of the hand from deciding anything. Each button that decides something is marked `data-decides`.

import { notice } from "./server.js";

const REACTION = 1000; // Milliseconds in which a person may still be aiming at what was there before.
const MOVED = "The page moved just as you clicked, so nothing was sent.";

const places = () =>
  [...document.querySelectorAll("main [data-decides]")].map((button) => {
    const { left, top, width, height } = button.getBoundingClientRect();
    return { button, left: left + scrollX, top: top + scrollY, width, height };
  });

const holds = ({ left, top, width, height }, { pageX, pageY }) =>
  pageX >= left && pageX <= left + width && pageY >= top && pageY <= top + height;

let [placesNow, layouts] = [[], []];
const recent = () => layouts.filter(({ until }) => performance.now() - until < REACTION);

function noteMove() {
  layouts = [...recent(), { until: performance.now(), places: placesNow }];
  placesNow = places();
}

// The pointer stays where it is on the screen, so what it was aimed at is now that much further down the page.
export function scrollToEnd() {
  const before = scrollY;
  scrollTo(0, document.documentElement.scrollHeight);
  noteMove();
  for (const layout of layouts) layout.places = layout.places.map((at) => ({ ...at, top: at.top + scrollY - before }));
}

// Makes a change that uncovers other buttons though the page keeps its size, as when a dialog closes by itself.
export function uncover(change) {
  noteMove();
  change();
  noteMove();
}

export function preventAccidents(root) {
  // Cards keep their places, but a line of text above them can still come or go.
  new ResizeObserver(noteMove).observe(root);

  const wasMeantForAnother = (event, button) =>
    !button.closest("dialog") &&
    recent().some((layout) => layout.places.some((at) => at.button !== button && holds(at, event)));

  const onClick = (event) => {
    const button = event.target.closest("[data-decides]");
    // `detail` counts the clicks of a double click, and is 0 for a key.
    if (!button || !event.detail || (event.detail === 1 && !wasMeantForAnother(event, button))) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.detail > 1) return;
    notice.set(MOVED);
    setTimeout(() => notice.get() === MOVED && notice.set(""), 5000);
  };
  // A key that is held down would go on to press whatever has the focus next.
  // And Enter on a tick box, which is meant to change it, would send its form.
  const onKey = (event) => {
    if (event.key !== "Enter" || !(event.repeat || event.target.matches("[type=checkbox], [type=radio]"))) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKey, { capture: true });
}
