// What a run asks of people. A card is drawn once and left alone, so an update never loses what is being typed.

const ASKS = {
  approval: ["needs approval", "approve"],
  plan_review: ["needs review", "approve"],
  question: ["asks", "answer"],
  outcome_unknown: ["may or may not have taken effect", "resolve"],
};

// `server` is null in a saved file, where nothing can be decided.
function showWaits(parent, views, server) {
  const wanted = new Map(views.flatMap(({ run, waits }) => waits.map((wait) => [`${run}/${wait.id}`, [run, wait]])));
  for (const card of [...parent.children]) if (!wanted.delete(card.dataset.wait)) card.remove();
  for (const [id, [run, wait]] of wanted) parent.append(cardOf(id, run, wait, server));
}

function cardOf(id, run, wait, server) {
  const [asks, permission] = ASKS[wait.kind];
  const allowed = server?.me.may.includes(permission);
  const editable = allowed && wait.kind === "approval" && wait.whole;
  const fields = wait.args.map(([name, text]) => [name, h(editable ? "textarea" : "pre", { rows: 1, spellcheck: "false" }, text)]);
  const refusal = h("p", { class: "refusal", role: "alert" });
  const controls = h("fieldset");

  // Each member is JSON text, and goes out as it was typed: parsing it here would round large numbers.
  const button = (label, action, members, kind) =>
    h("button", {
      class: kind,
      onclick: async () => {
        controls.disabled = true;
        try {
          await server.decide(run, action, jsonObject(members()));
        } catch (error) {
          refusal.textContent = inert(error.message);
          controls.disabled = false;
        }
      },
    }, label);

  const edits = () => fields.filter(([, field]) => editable && field.value !== field.defaultValue).map(([name, field]) => [name, field.value]);
  if (allowed) make(controls, {}, [controlsOf(wait, button, edits, server.me.may)]);
  else make(controls, { class: "quiet" }, [server ? `This token may not ${permission}.` : `Decide with planray ${permission}, or on the live page.`]);

  return h("article", { class: "card waiting", "data-wait": id },
    h("h2", {}, `${wait.step || "The plan"} ${asks} `, server && h("a", { href: runAddress(run, wait.key) }, run)),
    wait.message && h("p", { class: "said" }, wait.message),
    wait.tool && h("p", {}, "Tool: ", h("b", {}, wait.tool)),
    fields.map(([name, field]) => h("label", { class: "argument" }, h("code", {}, name), field)),
    wait.untrusted.length && h("p", { class: "refusal" }, `Shaped by what strangers wrote, read in: ${wait.untrusted.join(", ")}`),
    wait.operation && h("p", {}, "Operation key ", h("code", {}, wait.operation)),
    changeList(wait.changes),
    wait.plan && h("pre", {}, wait.plan),
    !wait.whole && h("p", { class: "refusal" }, "Too long to show whole. Read it with planray status, and approve it there."),
    wait.expires && h("p", { class: "quiet" }, `Expires ${moment(wait.expires)}`),
    controls, refusal);
}

function controlsOf(wait, button, edits, may) {
  const input = (label) => h("input", { placeholder: label, "aria-label": label });
  const about = (...members) => [["wait", JSON.stringify(wait.id)], ...members];
  if (wait.kind === "outcome_unknown") {
    const output = input("What it returned, as JSON");
    return [
      output,
      button("It took effect", "resolve", () => about(["applied", "true"], ["output", output.value.trim() || "null"])),
      button("It did not", "resolve", () => about(["applied", "false"])),
    ];
  }
  const reason = input("Reason to deny");
  const deny = may.includes("approve") && [button("Deny", "deny", () => about(["reason", JSON.stringify(reason.value)])), reason];
  if (wait.kind !== "question") {
    const approval = () => [["waits", JSON.stringify([wait.id])], ["args", jsonObject(edits())]];
    return [wait.whole && button("Approve", "approve", approval, "primary"), deny];
  }
  const answer = input("Answer");
  return [
    wait.choices.map((choice) => button(choice.replace(/^"|"$/g, ""), "answer", () => about(["value", choice]), "primary")),
    answer,
    button("Answer", "answer", () => about(["value", JSON.stringify(answer.value)]), !wait.choices.length && "primary"),
    deny,
  ];
}

function jsonObject(members) {
  for (const [name, text] of members) {
    try {
      JSON.parse(text);
    } catch {
      throw new Error(`${name} is not JSON. Text goes in double quotes.`);
    }
  }
  return `{${members.map(([name, text]) => `${JSON.stringify(name)}:${text}`).join(",")}}`;
}
