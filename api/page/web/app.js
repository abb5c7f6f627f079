// Where the page begins: a saved run, or signing in and the live screens.

import { preventAccidents } from "./accidents.js";
import { Chat } from "./chat.js";
import { html, render, useEffect, useLayoutEffect, useState } from "./html.js";
import { Inbox } from "./inbox.js";
import { RunList } from "./list.js";
import { adjust, place } from "./place.js";
import { LiveRun, SavedRun } from "./run.js";
import { Schedules } from "./schedules.js";
import { get, may, me, notice, restoreToken, signIn, signOut, token, usePoll } from "./server.js";
import { Servers } from "./servers.js";
import { Spend } from "./spend.js";
import { number } from "./words.js";

// Each but the first is opened by its name, in small letters, in the address.
const SCREENS = { Runs: RunList, Inbox, Chat, Schedules, Spend, Servers };

function SignIn() {
  const [typed, setTyped] = useState("");
  const submit = (event) => {
    event.preventDefault();
    notice.set("");
    signIn(typed);
  };
  return html`
    <main>
      <form class="sign-in" onSubmit=${submit}>
        <h1>Sign in to Planray</h1>
        <p class="quiet">The first token is in the file named token in the server's home.</p>
        <label>Token <input type="password" required autofocus autocomplete="off" value=${typed}
          onInput=${(event) => setTyped(event.target.value)} /></label>
        <button class="primary">Sign in</button>
      </form>
    </main>`;
}

function Screens({ screen, who }) {
  const { data } = usePoll(() => get("page/inbox"), [screen], 5000);
  const names = Object.keys(SCREENS).filter((name) => name !== "Servers" || may("scale"));
  return html`
    <nav id="bar" aria-label="Screens">
      <strong>Planray</strong>
      <div>
        ${names.map((name) => html`
          <a href=${name === "Runs" ? "#" : `#${name.toLowerCase()}`} aria-current=${screen === name}>
            ${name} ${name === "Inbox" && data?.total > 0 && html`<b class="count">${number(data.total)}</b>`}
          </a>`)}
      </div>
      <span class="quiet">${who.name}<span class="tenant"> · ${who.tenant}</span></span>
      <button onClick=${signOut}>Sign out</button>
    </nav>`;
}

function Console() {
  const [here, who] = [place.use(), me.use()];
  const { data } = usePoll((known) => known ?? get("me"), []);
  const named = Object.keys(SCREENS).find((name) => name.toLowerCase() in here);
  const screen = here.run ? `Run ${here.run}` : (named ?? "Runs");
  useEffect(() => me.set(data), [data]);
  useLayoutEffect(() => void (document.title = here.run ? "Planray" : `${screen} · Planray`), [screen]);
  return who && html`
    <${Screens} screen=${screen} who=${who} />
    ${here.run ? html`<${LiveRun} key=${here.run} run=${here.run} />` : html`<${SCREENS[screen]} />`}`;
}

function App() {
  const [signedIn, linked] = [token.use(), place.use().token];
  useLayoutEffect(() => {
    if (linked === undefined) return;
    signIn(linked);
    adjust({ token: null });
  }, [linked]);
  return html`
    ${linked === undefined && (signedIn ? html`<${Console} key=${signedIn} />` : html`<${SignIn} />`)}
    <${Notice} />`;
}

const Notice = () => html`<p id="notice" role="alert">${notice.use() || null}</p>`;

const root = document.getElementById("app");
const saved = JSON.parse(document.getElementById("view").textContent);
if (saved) {
  render(html`<${SavedRun} view=${saved} />`, root);
} else {
  restoreToken();
  preventAccidents(root);
  render(html`<${App} />`, root);
}
