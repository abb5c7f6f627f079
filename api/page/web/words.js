// Numbers, times and statuses as people read them.

export const MARKS = {
  succeeded: "✓", failed: "✕", partial: "◐", running: "▶", planning: "◆", waiting: "?", paused: "‖", pausing: "‖",
  stopping: "■", interrupted: "!", pending: "○", skipped: "–", blocked: "⊘", cancelled: "⊘", in_doubt: "?",
  undone: "↶", not_undone: "!", quarantined: "⚠", serving: "✓", lost: "✕",
};

export const number = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const dollars = (amount) =>
  `$${amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: amount < 1 ? 4 : 2 })}`;
export const spaced = (name) => name.replaceAll("_", " ");
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString("sv");
export const total = (tally) => Object.values(tally).reduce((sum, n) => sum + n, 0);
export const tallied = (tally) => Object.entries(tally).map(([name, n]) => `${number(n)} ${spaced(name)}`).join(", ");
export const facts = (...parts) => parts.flat().filter(Boolean).join(" · ");

export function duration(seconds) {
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds && seconds < 0.01 ? 1 : 0)} ms`;
  const units = [["s", 1], ["min", 60], ["h", 3600], ["d", 86400]];
  const [unit, size] = units.findLast(([, size]) => seconds >= 2 * size) ?? units[0];
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

// The classes that colour a thing. Planning has a colour of its own, whether it went well or not.
export const tone = ({ status, phase }) => (phase === "planning" ? `${status} planner` : status);

// Why an attempt had not begun, by the name that the server gives each cause.
export const DELAYS = {
  queued: "waiting for a slot",
  concurrency: "held by the limit on calls at once",
  rate: "held by the rate limit",
  backoff: "backing off after a failure",
  throttled: "paused at the service's request",
};
