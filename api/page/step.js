// The chosen step: what went in, what came out, each attempt, and what it did to the world.

const EFFECTS = { applied: "succeeded", unknown: "waiting", compensated: "skipped" };

function stepOf(step, choose) {
  const links = (heading, steps) =>
    steps?.length && [h("h3", {}, heading), h("div", { class: "links" }, steps.map((each) => stepLink(each, choose)))];
  const unlisted = total(step.inside) - step.members.length;
  return [
    h("h2", {}, step.label),
    h("p", { class: "facts" },
      badge(step),
      EFFECTS[step.effect] && h("span", { class: `badge ${EFFECTS[step.effect]}` }, `effect: ${step.effect}`),
      step.does && h("code", {}, step.does),
      step.span && h("span", {}, duration(step.span[1] - step.span[0]))),
    step.error && h("pre", { class: `fault ${tone({ ...step, status: "failed" })}` }, step.error),
    step.note && h("p", {}, step.note),
    links(`Inside: ${tallied(step.inside)}`, step.members),
    unlisted && h("p", { class: "quiet" }, `and ${number(unlisted)} more`),
    block("Asked", step.asked),
    block("Arguments", step.args),
    block(step.phase === "planning" ? "Proposal" : "Output", step.output),
    step.attempts?.length && [h("h3", {}, "Attempts"), step.attempts.map(attemptOf)],
    step.decisions?.length && [h("h3", {}, "Decisions"), step.decisions.map(decisionOf)],
    links("Waits for", step.needs),
    links("Part of", step.above),
    block("In the plan", step.written),
  ];
}

function attemptOf({ number: n, kind, outcome, late, took, queued, executor, rule, tokens, error }) {
  const status = outcome === "running" ? outcome : error ? "failed" : "succeeded";
  const facts = [took != null && duration(took), `queued ${duration(queued)}`, tokens && counted(tokens, "token"), rule && `rule ${rule}`];
  return h("div", { class: `attempt ${status}`, title: inert(`on ${executor}`) },
    h("b", {}, `${kind === "reconcile" ? "reconcile " : ""}${n}. ${spaced(outcome)}${late ? " late" : ""} `),
    h("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    error && h("div", {}, error));
}

const decisionOf = ({ verdict, by, at, said }) =>
  h("p", {}, h("b", {}, spaced(verdict)), by && ` by ${by}`, `, ${moment(at)}`, said && `: ${said}`);
