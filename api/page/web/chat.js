// The threads of whoever is signed in, and one of them as a conversation.

import { scrollToEnd } from "./accidents.js";
import { Exchange } from "./exchange.js";
import { html, useLayoutEffect, useRef, useState, useStored } from "./html.js";
import { once } from "./once.js";
import { Dialog, useRequest } from "./parts.js";
import { address, go, place } from "./place.js";
import { get, may, postJson, request, usePoll } from "./server.js";
import { counted, facts, moment } from "./words.js";

const EXCHANGES = 20;
const MOST_EXCHANGES = 200;
const NEAR_THE_END = 60; // Pixels.
const threadPath = (name) => `threads/${encodeURIComponent(name)}`;

export function Chat() {
  const { chat: thread } = place.use();
  const { data, error } = usePoll(() => get("page/threads"), [thread], 5000);
  return html`
    <main class="chat ${thread ? "chosen" : ""}">
      <nav aria-label="Threads">
        ${thread && html`<a class="new" href="#chat">+ New chat</a>`}
        ${data?.threads.length > 0 && html`<h2>Your chats</h2>`}
        ${data?.threads.map(({ thread: name, said, runs, updated }) => html`
          <a key=${name} href=${address({ chat: name })} aria-current=${name === thread}>
            <span>${said || name}</span><small class="quiet">${facts(moment(updated), counted(runs, "message"))}</small>
          </a>`)}
        ${error && html`<p class="refusal">${error.message}</p>`}
      </nav>
      <${Thread} key=${thread} thread=${thread} specialists=${data?.specialists ?? []} />
    </main>`;
}

// With no `thread`, the first message makes one.
function Thread({ thread, specialists }) {
  const [last, setLast] = useState(EXCHANGES);
  const [deleting, setDeleting] = useState(false);
  const { data, error } = usePoll(async () => (thread ? get(`page/${threadPath(thread)}`, { last }) : null), [last]);
  const exchanges = data?.exchanges ?? [];
  const log = useRef();
  useFollowing(log);
  const answering = exchanges.find(({ ended }) => !ended);
  const remove = async () => {
    await request(threadPath(thread), { method: "DELETE" });
    go({ chat: "" });
  };
  return html`
    <div class="thread">
      <header class="title">
        <h1>${thread ? "Chat" : "New chat"} <code class="quiet">${thread}</code></h1>
        ${data && may("submit") && html`<button onClick=${() => setDeleting(true)}>Delete…</button>`}
      </header>
      <div ref=${log} class="log">
        ${data?.earlier > 0 && html`
          <p class="end quiet">
            ${counted(data.earlier, "earlier message")}${" "}
            ${last < MOST_EXCHANGES && html`<button onClick=${() => setLast(last + EXCHANGES)}>Show more</button>`}
          </p>`}
        ${exchanges.map((each) => html`<${Exchange} key=${each.run} exchange=${each} live=${each === answering} />`)}
        ${!data && html`
          <p class="end quiet" role="status">
            ${error?.message ?? (thread ? "Loading…" : "An agent answers with the tools that you may use. " +
              "A call that needs approval waits for it, here and in the inbox.")}
          </p>`}
      </div>
      ${may("submit") && (!thread || data)
        ? html`<${Composer} thread=${thread} specialists=${specialists} latest=${exchanges.at(-1)} />`
        : !may("submit") && html`<p class="end quiet">This token may not send messages.</p>`}
      ${deleting && html`
        <${Dialog} danger title="Delete this chat" confirm="Delete the chat" onConfirm=${remove}
          onClose=${() => setDeleting(false)}>
          <p>Its messages and their runs are deleted for good. No write is undone.</p>
        <//>`}
    </div>`;
}

// Keeps the end of the conversation in sight as it grows, unless the reader has scrolled away from it.
function useFollowing(element) {
  useLayoutEffect(() => {
    let height = 0;
    const observer = new ResizeObserver(() => {
      if (scrollY + innerHeight >= height - NEAR_THE_END && element.current.querySelector(".exchange")) scrollToEnd();
      height = document.documentElement.scrollHeight;
    });
    observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
}

function Composer({ thread, specialists, latest }) {
  const [text, setText] = useStored(`message ${thread}`, "");
  // A thread stays with its specialist unless the person chooses, since another could have more tools.
  const [specialist, setSpecialist] = useState(latest?.specialist ?? "");
  const [field, sending] = [useRef(), useRequest()];
  useLayoutEffect(() => field.current.focus({ preventScroll: true }), []);
  const submit = (event) => {
    event.preventDefault();
    if (!text.trim()) return;
    sending.send(async () => {
      const saying = { text, specialist: specialist || null };
      // A new thread is named after its first message's id, so that sending again cannot make a second thread.
      const send = (id) => postJson(`${threadPath(thread || id)}/messages`, JSON.stringify({ ...saying, id }));
      const { run } = await once(`message ${thread}`, JSON.stringify(saying), send);
      setText("");
      if (thread) scrollToEnd();
      else if (field.current) go({ chat: run });
    });
  };
  const onKeyDown = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event);
  const choices = [...new Set(["", ...specialists, specialist])];
  return html`
    <form class="composer" onSubmit=${submit}>
      <p class="refusal said" role="alert">${sending.problem}</p>
      <div class="growing">
        <span aria-hidden="true">${`${text} `}</span>
        <textarea ref=${field} rows="1" aria-label="Message" placeholder="Write a message" value=${text}
          readOnly=${sending.busy} onInput=${(event) => setText(event.target.value)} onKeyDown=${onKeyDown} />
      </div>
      <button class="primary" disabled=${sending.busy || !text.trim()}>Send</button>
      <p class="toolbar quiet">
        ${choices.length > 1 && html`
          <select aria-label="Specialist" value=${specialist} onInput=${(event) => setSpecialist(event.target.value)}>
            ${choices.map((name) => html`<option value=${name}>${name || "All my tools"}</option>`)}
          </select>`}
        <span class="keys"><kbd>Enter</kbd> sends, <kbd>Shift</kbd> <kbd>Enter</kbd> starts a line</span>
      </p>
    </form>`;
}
