// Talking to the server. The token stays in this tab's sessionStorage, and leaves it only in a header.

import { shared, useEffect, useRef, useState } from "./html.js";
import { query } from "./place.js";

const TOKEN = "planray token";
const SILENCE = "The server does not answer.";
const STREAM_REST = 1000; // Milliseconds between two streams.

export const token = shared(null);
export const me = shared(null);
export const notice = shared("");

export const may = (permission) => Boolean(me.get()?.may.includes(permission));
export const runPath = (run, rest) => `runs/${encodeURIComponent(run)}/${rest}`;
// Where to decide a wait. `created` tells its run from a later one that has the same id.
export const decisionPath = ({ run, created }, action) => runPath(run, `${action}?${query({ created })}`);

export const restoreToken = () => token.set(sessionStorage.getItem(TOKEN));

export function signIn(typed) {
  // A header cannot hold anything else, and no token does.
  const clean = typed.trim().replace(/[^ -~]/g, "?");
  if (clean === token.get()) return;
  signOut();
  sessionStorage.setItem(TOKEN, clean);
  token.set(clean);
}

// Unsent edits go too, so that the next person does not find them.
export function signOut() {
  sessionStorage.clear();
  me.set(null);
  token.set(null);
}

const send = (path, options) =>
  fetch(`v1/${path}`, {
    headers: { Authorization: `Bearer ${token.get()}`, "Content-Type": "application/json" },
    cache: "no-store",
    ...options,
  });

// An error with no `status` had no answer, so the request may or may not have been carried out.
export async function request(path, options) {
  const sentWith = token.get();
  let response, body;
  try {
    response = await send(path, options);
    body = response.status === 204 ? null : await response.json();
  } catch {
    throw new Error(SILENCE);
  }
  if (response.ok) return body;
  if (response.status === 401 && sentWith === token.get()) {
    signOut();
    notice.set(body.error.message);
  }
  throw Object.assign(new Error(body.error?.message ?? SILENCE), { status: response.status, code: body.error?.code });
}

export const get = (path, fields = {}) => request(`${path}?${query(fields)}`);

// Server-sent events, in a list for each piece that arrives. An EventSource could not send the token.
export async function* stream(path, fields, signal) {
  const { body } = await send(`${path}?${query(fields)}`, { signal });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      yield lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice("data: ".length)));
    }
  } finally {
    await reader.cancel();
  }
}

// Calls `follow` with a signal, again whenever it ends and the tab is in sight. Returns the function that stops it.
export function keepStreaming(follow) {
  const stop = new AbortController();
  (async () => {
    while (!stop.signal.aborted) {
      if (!document.hidden) await follow(stop.signal).catch(() => {});
      await new Promise((resolve) => setTimeout(resolve, STREAM_REST));
    }
  })();
  return () => stop.abort();
}

// Each member is JSON text already, and goes out as it was typed: parsing it here would round large numbers.
export const jsonObject = (members) =>
  `{${Object.entries(members)
    .filter(([, json]) => json !== undefined)
    .map(([name, json]) => `${JSON.stringify(name)}:${json}`)
    .join(",")}}`;

export const postJson = (path, body) => request(path, { method: "POST", body });
export const post = (path, members = {}) => postJson(path, jsonObject(members));

// Whether the request that failed with this error may have been stored all the same.
export const isUncertain = (error) => !error.status || (error.status >= 500 && error.code !== "server_stopping");

const wakers = new Set();
export const lookNow = () => wakers.forEach((wake) => wake());
document.addEventListener("visibilitychange", lookNow);

// Calls `look` again and again, and afresh whenever `inputs` change. `look` gets its own last answer for these inputs.
// One request at a time, and a rest that grows with its cost, so that watching a huge run does not slow it much.
// One slow answer, such as the first, is not counted.
export function usePoll(look, inputs, rest = 1000) {
  const [result, setResult] = useState({});
  const latest = useRef();
  latest.current = look;
  useEffect(() => {
    let [stopped, woken, resume, data] = [false, false, () => {}, undefined];
    const wake = () => {
      woken = true;
      resume();
    };
    const once = async () => {
      try {
        const fresh = await latest.current(data);
        if (!stopped) setResult((old) => (fresh === old.data && !old.error ? old : { data: fresh }));
        data = fresh;
        if (notice.get().startsWith(SILENCE)) notice.set("");
      } catch (error) {
        if (stopped || error.status === 401) return;
        if (error.status) setResult((old) => ({ data: error.status >= 500 ? old.data : undefined, error }));
        else notice.set(`${SILENCE} What you see may be out of date. Trying again.`);
      }
    };
    (async () => {
      for (let before = 0; !stopped; ) {
        const began = performance.now();
        woken = false;
        if (!document.hidden) await once();
        const took = performance.now() - began;
        const pause = Math.min(Math.max(rest, 4 * Math.min(took, before)), 30_000);
        before = took;
        if (!woken) await new Promise((resolve) => setTimeout((resume = resolve), pause));
      }
    })();
    wakers.add(wake);
    return () => {
      stopped = true;
      wakers.delete(wake);
    };
  }, inputs);
  return result;
}
