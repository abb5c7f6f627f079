// Signing in, routes and polling. The token stays in this tab's sessionStorage, and leaves it only in a header.

const TOKEN = "planray token";
const STATUSES = ["planning", "running", "waiting", "paused", "interrupted", "succeeded", "partial", "failed", "cancelled"];
const INBOX_RUNS = 20;
const SHORT_RUN = 1000; // Events.

const [bar, notice, main] = ["bar", "notice", "main"].map((id) => document.getElementById(id));
const place = () => new URLSearchParams(location.hash.slice(1));
const pairs = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value != null));
const runAddress = (run, step) => `#${pairs({ run, step })}`;
const runPath = (run, rest) => `runs/${encodeURIComponent(run)}/${rest}`;

async function call(path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`, "Content-Type": "application/json" };
  const response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", headers, body, cache: "no-store" });
  if (response.ok) return response.status === 204 ? null : response.json();
  const { error } = await response.json().catch(() => ({ error: { message: `The server answered ${response.status}.` } }));
  throw Object.assign(new Error(error.message), { status: response.status });
}

// A run's view, or `known` again if nothing has happened since.
async function viewOf(run, known, step) {
  return (await call(runPath(run, `view?${pairs({ step, seen: known && `${known.events}-${known.status}` })}`))) ?? known;
}

let screen = null; // {name, look, moved}: `look` fetches and draws; `moved` redraws at once for a new address.
let wake = () => {};
let woken = false;

const server = {
  me: null,
  async decide(run, action, body) {
    await call(runPath(run, action), body);
    lookNow();
  },
};

function lookNow() {
  woken = true;
  wake();
}

// One request at a time, and a rest that grows with its cost, so watching a huge run does not slow it much.
async function poll() {
  for (;;) {
    const began = performance.now();
    woken = false;
    try {
      if (!document.hidden && sessionStorage.getItem(TOKEN)) {
        if (!server.me) signedIn(await call("me"));
        await screen.look();
        notice.textContent = "";
      }
    } catch (error) {
      if (error.status === 401) signOut();
      notice.textContent = inert(error instanceof TypeError ? "The server does not answer. Trying again." : error.message);
    }
    if (!woken) await new Promise((resolve) => setTimeout((wake = resolve), Math.max(1000, 4 * (performance.now() - began))));
  }
}

function signedIn(me) {
  server.me = me;
  bar.replaceChildren(bar.firstChild, h("a", { href: "#" }, "Runs"), h("a", { href: "#inbox" }, "Inbox"),
    h("span", { class: "quiet" }, `${me.name} · ${me.tenant}`), h("button", { onclick: signOut }, "Sign out"));
  route();
}

function signIn(token) {
  // A header cannot hold anything else, and no token does.
  sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
  server.me = screen = null;
  lookNow();
}

function signOut() {
  sessionStorage.removeItem(TOKEN);
  server.me = screen = null;
  bar.replaceChildren(bar.firstChild);
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  main.replaceChildren(h("form", { class: "sign-in", onsubmit: (event) => (event.preventDefault(), signIn(token.value)) },
    h("h1", {}, "Sign in"),
    h("p", { class: "quiet" }, "The first token is in the file named token in the server's home."),
    h("label", {}, "Token ", token), h("button", { class: "primary" }, "Sign in")));
  token.focus();
}

function route() {
  const here = place();
  if (here.has("token")) {
    signIn(here.get("token"));
    here.delete("token");
    history.replaceState(null, "", `#${here}`);
  }
  if (!server.me) return;
  const run = here.get("run");
  const name = run ? runAddress(run) : location.hash;
  if (screen?.name === name) screen.moved?.();
  else {
    document.title = "Planray";
    screen = { name, ...(run ? runScreen(run) : here.has("inbox") ? inboxScreen() : listScreen(here)) };
  }
  lookNow();
}

function runScreen(run) {
  const page = h("div", {}, h("p", { class: "quiet" }, "Loading…"));
  main.replaceChildren(page);
  let view, fetchedFor, show;
  const moved = () => {
    if (!view || !page.isConnected) return;
    show ??= runPage(page, server, (step) => (location.hash = runAddress(run, step)));
    show(view, place().get("step"));
  };
  const look = async () => {
    const step = place().get("step");
    // A short run under way is fetched even when nothing has happened, so that its bars grow.
    const growing = ["planning", "running"].includes(view?.status) && view.events < SHORT_RUN;
    view = await viewOf(run, step === fetchedFor && !growing ? view : null, step);
    fetchedFor = step;
    moved();
  };
  return { look, moved };
}

function listScreen(here) {
  const [status, after] = [here.get("status"), here.get("after")];
  const list = h("section");
  const filter = (name) => h("a", { href: `#${pairs({ status: name })}`, "aria-current": name === status }, name ?? "all");
  main.replaceChildren(h("h1", {}, "Runs"), h("p", { class: "facts" }, [null, ...STATUSES].map(filter)), list);
  const rowOf = (run) =>
    h("tr", {},
      h("td", {}, h("a", { href: runAddress(run.run), "data-key": run.run }, run.run)),
      h("td", {}, badge(run), run.in_doubt && run.status !== "running" && h("span", { class: "badge waiting" }, "write in doubt")),
      [run.objective?.slice(0, 200), run.principal, moment(run.created)].map((text) => h("td", {}, text)));
  const tableOf = ({ runs, next }) => [
    h("table", {}, h("tr", {}, ["Run", "Status", "Objective", "By", "Started"].map((name) => h("th", {}, name))), runs.map(rowOf)),
    next && h("p", {}, h("a", { href: `#${pairs({ status, after: next })}` }, "Older runs")),
  ];
  const look = async () => {
    const page = await call(`runs?${pairs({ status, after, limit: 50 })}`);
    refresh(list, page, () => (page.runs.length ? tableOf(page) : "There are no such runs."));
  };
  return { look };
}

function inboxScreen() {
  const [cards, rest] = [h("div"), h("p", { class: "quiet" })];
  main.replaceChildren(h("h1", {}, "Inbox"), cards, rest);
  let known = new Map();
  const look = async () => {
    // A run can wait for a person in one branch while another goes on.
    const lists = await Promise.all(["waiting", "running&status=paused&status=interrupted"].map((status) => call(`runs?limit=${INBOX_RUNS}&status=${status}`)));
    const views = new Map();
    for (const { run } of lists.flatMap((list) => list.runs)) views.set(run, await viewOf(run, known.get(run)));
    known = views;
    showWaits(cards, [...views.values()], server);
    const more = lists.some((list) => list.next) || [...views.values()].some((view) => view.more_waits);
    rest.textContent = more ? "Only the newest runs and their first waits are here. More come as these are decided." : cards.children.length ? "" : "Nothing waits for a person.";
  };
  return { look };
}

const saved = JSON.parse(document.getElementById("view").textContent);
if (saved) {
  const show = runPage(main, null, (step) => (location.hash = pairs({ step })));
  addEventListener("hashchange", () => show(saved, place().get("step")));
  show(saved, place().get("step"));
} else {
  addEventListener("hashchange", route);
  document.addEventListener("visibilitychange", lookNow);
  route();
  if (!sessionStorage.getItem(TOKEN)) signOut();
  poll();
}
