// The page of one run, most urgent first: what went wrong, what it waits for, then the plan, its times and its past.

const PHASES = { planning: ["Planning", "planner call"], execution: ["Execution", "step"] };

// Returns the function that shows a view, with the step `asked` open.
function runPage(main, server, choose) {
  const [head, faults, waits, moreWaits, trail, dag, times, versions, step] = Array.from({ length: 9 }, () => h("div"));
  const find = h("input", { placeholder: "Go to a step, such as pay[12]", "aria-label": "Go to a step" });
  const finder = h("form", { onsubmit: (event) => (event.preventDefault(), choose(find.value.trim())) }, find);
  main.replaceChildren(head, faults, waits, moreWaits,
    h("div", { class: "split" },
      h("div", {},
        h("section", { id: "dag" }, h("header", {}, trail, finder), dag),
        h("section", { id: "timeline" }, h("h2", {}, "Timeline"), times),
        h("section", { id: "versions" }, h("h2", {}, "Versions"), versions)),
      h("aside", { id: "step", "aria-label": "Step" }, step)));
  let revealed;

  return (view, asked) => {
    const first = (phase) => view.failures[phase].first[0]?.key;
    const key = asked ?? (view.error ? first(view.error.phase) : undefined);
    const chosen = Object.hasOwn(view.steps, key ?? "") ? view.steps[key] : null;
    const scope = chosen?.drawing ?? "";
    const box = chosen?.box;
    document.title = inert(`${view.run}: ${view.status} · Planray`);
    refresh(head, [view.events, view.status, view.timeline.length], () => headOf(view));
    refresh(faults, [view.status, view.error, view.failures], () => faultsOf(view, choose));
    showWaits(waits, [view], server);
    refresh(moreWaits, view.more_waits, () => view.more_waits && h("p", {}, `${number(view.more_waits)} more waits come after these.`));
    refresh(trail, scope, () => h("h2", {}, scope ? [h("button", { class: "link", onclick: () => choose("") }, "Plan"), ` › ${scope}`] : "Plan"));
    refresh(dag, [view.drawings[scope], box], () => dagOf(view.drawings[scope], box, choose, dag.clientWidth - 16));
    refresh(times, [view.timeline, key], () => timelineOf(view.timeline, key, choose));
    refresh(versions, view.versions, () => versionsOf(view));
    refresh(step, [chosen, key, view.output], () => (chosen ? stepOf(chosen, choose) : noStep(view, key, server)));
    if (box !== revealed) reveal(dag);
    revealed = box;
  };
}

function reveal(dag) {
  const [frame, box] = [".scroll", "[aria-current]"].map((selector) => dag.querySelector(selector)?.getBoundingClientRect());
  if (!box || (box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom)) return;
  dag.querySelector(".scroll").scrollBy(box.left - frame.left - frame.width / 2, box.top - frame.top - frame.height / 2);
}

function noStep(view, key, server) {
  const missing = server ? `Looking for ${key}. If this stays, the run has no such step.` : `This file does not hold ${key}. The live page has every step.`;
  return [h("p", { class: "quiet" }, key ? missing : "Choose a step to see its arguments, output and attempts."), block("The run's output", view.output)];
}

function headOf({ run, status, error, objective, principal, tally, usage, timeline }) {
  const facts = [
    `${moment(timeline.start)} by ${principal}`,
    duration(timeline.length + timeline.idle),
    total(tally) && `steps: ${tallied(tally)}`,
    counted(usage.tool_calls, "tool call"),
    usage.model_calls && counted(usage.model_calls, "model call"),
    usage.tokens && counted(usage.tokens, "token"),
    usage.cost && `$${usage.cost.toFixed(4)}`,
  ];
  return [
    h("h1", {}, `${run} `, badge({ status, phase: error?.phase })),
    objective && h("p", { class: "objective" }, objective),
    h("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
  ];
}

function faultsOf({ status, error, failures }, choose) {
  const card = (phase) => {
    const [[name, noun], { count, first }] = [PHASES[phase], failures[phase]];
    const decisive = error?.phase === phase;
    if (!decisive && !count) return null;
    const heading = !decisive ? `${name}: ${counted(count, noun)} failed` : status === "paused" ? "Paused" : `${name} failed`;
    const repeats = decisive && first.some(({ message }) => error.message.endsWith(message));
    return h("article", { class: `card ${tone({ status: "failed", phase })}${decisive ? "" : " past"}`, "data-phase": phase },
      h("h2", {}, `${phase === "planning" ? MARKS.planning : MARKS.failed} ${heading} `, decisive && h("code", {}, error.code)),
      decisive && !repeats && h("p", { class: "said" }, error.message),
      first.map((failure) =>
        h("p", { class: "failure" }, stepLink(failure, choose),
          h("span", { class: "said" }, failure.message, failure.replaced && h("span", { class: "quiet" }, " (since replaced)")))),
      count > first.length && h("p", { class: "quiet" }, `and ${number(count - first.length)} more`));
  };
  return (error?.phase === "planning" ? ["planning", "execution"] : ["execution", "planning"]).map(card);
}

function versionsOf({ versions, more_versions }) {
  const more = (n, noun, command) => n && h("p", { class: "quiet" }, `planray ${command} prints ${counted(n, `more ${noun}`)}.`);
  const versionOf = ({ version, scope, trigger, reason, author, at, changes, more_changes, plan, more_steps }) =>
    h("div", { class: "version" },
      h("p", {}, h("b", {}, `Version ${version}${scope && ` of ${scope}`} `),
        h("span", { class: "quiet" }, `${trigger === "initial" ? "the first plan" : spaced(trigger)} · ${author} · ${moment(at)}`)),
      reason && h("p", { class: "said" }, reason),
      changeList(changes),
      more(more_changes, "change", "diff"),
      h("details", {}, h("summary", {}, "Plan"), h("pre", {}, plan), more(more_steps, "step", "show")));
  return versions.length ? [versions.toReversed().map(versionOf), more(more_versions, "version", "diff")] : h("p", { class: "quiet" }, "None was committed.");
}
