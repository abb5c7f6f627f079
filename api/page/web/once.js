// Sends a request that must not be carried out twice, such as one that starts a run.
// Its id is stored before it leaves, and is kept until the server has said what became of it. So sending it again is
// the same request, even after a lost reply, a closed dialog or a reload.

import { store, stored } from "./html.js";
import { isUncertain } from "./server.js";

const DIFFERS =
  "What you sent before got no answer, and may have been recorded. This differs from it, so both could take effect. " +
  "Nothing was sent now. Check first, or send it again if you mean both.";

const newId = () =>
  `r${[...crypto.getRandomValues(new Uint8Array(6))].map((n) => n.toString(16).padStart(2, "0")).join("")}`;

// `form` names what is being sent, `content` is text that holds all of it, and `send` is given the id.
export async function once(form, content, send) {
  const key = `unanswered ${form}`;
  const unanswered = new Map(stored(key, []));
  const again = unanswered.has(content);
  if (!again) store(key, [...unanswered.set(content, newId())]);
  if (!again && unanswered.size > 1) throw Object.assign(new Error(DIFFERS), { invalid: true });
  try {
    const reply = await send(unanswered.get(content));
    store(key, []);
    return reply;
  } catch (error) {
    // The refusal of a second try says nothing of the first.
    if (!again && !isUncertain(error)) store(key, []);
    throw error;
  }
}
