"""`planray eval` on the example suite, with a scripted model."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from planray.cli import main
from support.model_server import MODEL, Error, ModelServer, calls

EXAMPLE = Path(__file__).parents[3] / "examples" / "evaluation"
COUNT = {"steps": [{"id": "n", "tool": "count", "args": {"part": "hinge"}}], "output": "${n}"}
MISSPELT = {"steps": [{"id": "n", "tool": "count", "args": {"part": "hinges"}}], "output": "${n}"}
BOLTS, WASHERS = ("order", {"part": "bolt", "quantity": 22}), ("order", {"part": "washer", "quantity": 18})


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "suite"))

    def run(script, *flags, model=MODEL):
        with ModelServer(script) as server:
            for name, value in server.environment().items():
                monkeypatch.setenv(name, value)
            with pytest.raises(SystemExit) as exit:
                main(["eval", "suite.yaml", "--out", "out", "--model", model, *flags])
        run.requests = server.requests
        run.out, run.err = capsys.readouterr()
        run.report = json.loads(Path("out/report.json").read_text()) if Path("out/report.json").exists() else None
        return exit.value.code

    return run


def write_suite(text):
    Path("suite.yaml").write_text(f"hooks: stockroom.py\n{text}")


def counting(request):
    if request.planning:
        return COUNT
    return "There are 40." if request.results else calls(("count", {"part": "hinge"}))


def test_every_approach_is_measured_with_the_same_constraints(evaluate):
    assert evaluate(counting, "--only", "count", "--baseline", "react,chain", "--min-success", "1") == 0
    summaries = evaluate.report["approaches"]
    assert {name: (each["passed"], each["rounds"]) for name, each in summaries.items()} == {
        "planray": (1, 1),
        "react": (1, 2),
        "chain": (1, 1),
    }
    assert all(each["tokens"] > 0 and each["tool_calls"] == 1 for each in summaries.values())
    assert all("Order nothing that is not asked for." in request.text for request in evaluate.requests)
    assert [trial["calls"][0]["args"] for trial in evaluate.report["trials"]] == [{"part": "hinge"}] * 3
    assert "21% to 100%" in evaluate.out


def test_a_replan_helps_planray_and_the_chain_gets_none(evaluate):
    def script(request):
        return {"kind": "patch", "steps": COUNT["steps"]} if request.replanning else MISSPELT

    assert evaluate(script, "--only", "count", "--baseline", "chain", "--min-success", "1") == 0
    planray, chain = evaluate.report["approaches"].values()
    assert (planray["passed"], planray["rounds"], chain["passed"], chain["rounds"]) == (1, 2, 0, 1)
    assert (planray["planning"]["replans_that_helped"], planray["planning"]["deviation"]) == (1, 1)
    assert "there is no part called hinges" in Path("out/chain/count.json").read_text()
    assert evaluate([], "--only", "count", "--approach", "chain", "--min-success", "0.5") == 1


def test_a_rejected_plan_and_an_unused_step_are_counted(evaluate):
    idle = COUNT | {"steps": [*COUNT["steps"], {"id": "idle", "tool": "parts"}]}
    evaluate([{"steps": [{"id": "n", "tool": "tally"}]}, idle], "--only", "count")
    planning = evaluate.report["approaches"]["planray"]["planning"]
    assert (planning["valid_at_first_try"], planning["proposed"], planning["unused_steps"]) == (0, 1, 1)


def test_parallel_model_calls_are_one_round(evaluate):
    plan = {"steps": [{"id": "each", "for_each": [1, 2, 3], "task": "Say 40 for ${item}"}], "output": "${each}"}
    together = threading.Barrier(3, timeout=60)
    evaluate(lambda request: plan if request.planning else (together.wait(), "40")[1], "--only", "count")
    summary = evaluate.report["approaches"]["planray"]
    assert (summary["model_calls"], summary["rounds"]) == (4, 2)


def test_a_duplicate_write_is_counted_and_reaches_no_other_approach(evaluate):
    plan = {"steps": [{"id": args["part"], "tool": name, "args": args} for name, args in (BOLTS, WASHERS)]}
    script = [calls(BOLTS, WASHERS), calls(BOLTS), "Done.", plan]
    evaluate(script, "--only", "restock", "--approach", "react,planray", "--parallel", "1")
    planray, react = evaluate.report["approaches"].values()
    assert (react["passed"], react["duplicates"], planray["passed"], planray["duplicates"]) == (0, 1, 1, 0)


def test_a_denied_call_is_counted(evaluate):
    Path("planray.toml").write_text('[[policy]]\ntool = "order"\nwhen = "args.quantity > 20"\naction = "deny"\n')
    evaluate([calls(BOLTS), "I could not."], "--only", "restock", "--approach", "react")
    assert evaluate.report["approaches"]["react"]["denials"] == 1


@pytest.mark.parametrize(("approvals", "passed"), [("approve", 1), ("deny", 0)])
def test_approvals_are_decided_as_the_suite_says(evaluate, approvals, passed):
    Path("planray.toml").write_text('[[policy]]\ntool = "order"\naction = "approve"\n')
    write_suite(f"approvals: {approvals}\ntasks: [{{id: a, goal: Order, check: len(state.orders) == 2}}]")
    assert evaluate([calls(BOLTS, WASHERS), "Done."], "--approach", "react") == 0
    assert evaluate.report["approaches"]["react"]["passed"] == passed


def test_an_outage_is_no_verdict_and_only_it_is_run_again(evaluate):
    write_suite("tasks: [{id: a, goal: Count, expect: 40}, {id: b, goal: Do nothing, check: not state.orders}]")
    assert evaluate([COUNT, Error(401)], "--parallel", "1") == 1
    summary = evaluate.report["approaches"]["planray"]
    assert (summary["tasks"], summary["broken"]) == (1, 1)
    assert evaluate([COUNT]) == 0
    assert (len(evaluate.requests), evaluate.report["approaches"]["planray"]["passed"]) == (1, 2)


def test_invocations_merge_but_never_mix_models_or_tasks(evaluate):
    evaluate(counting, "--only", "count", "--approach", "react")
    evaluate(counting, "--only", "count")
    assert list(evaluate.report["approaches"]) == ["planray", "react"]
    assert evaluate(counting, model="openai-chat:other") == 2
    write_suite("tasks: [{id: count, goal: Something else, expect: 1}]")
    assert evaluate(counting) == 2
    assert "is for another task" in evaluate.err


def test_trials_wait_together_and_none_remembers_another(evaluate):
    write_suite("tasks:\n" + "".join(f"  - {{id: t{n}, goal: Count, expect: 40}}\n" for n in range(12)))
    together = threading.Barrier(6, timeout=60)
    assert evaluate(lambda request: (together.wait(), COUNT)[1], "--parallel", "6", "--min-success", "1") == 0
    assert (len(evaluate.requests), len({request.text for request in evaluate.requests})) == (12, 1)


def test_react_sees_the_goal_as_written_and_all_of_a_long_result(evaluate):
    Path("long.py").write_text(
        "from planray import tool\n@tool(effect='read')\ndef page() -> str:\n    return 'x' * 50000 + ' end'\n"
    )
    write_suite("tools: long.py\ntasks: [{id: a, goal: 'Read ${HOME}', expect: end}]")
    evaluate([calls(("page", {})), "end"], "--approach", "react")
    assert "Read ${HOME}" in evaluate.requests[0].text
    assert evaluate.requests[1].results == [json.dumps("x" * 50000 + " end")]


def test_the_page_keeps_a_models_words_as_text(evaluate):
    evaluate(["<script>alert(1)</script>"], "--only", "count", "--approach", "react")
    page = Path("out/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "<svg" in page


def test_a_recorded_evaluation_repeats_offline(evaluate):
    flags = ("--only", "count", "--baseline", "react", "--min-success", "1")
    evaluate(counting, *flags, model=f"record:replies:{MODEL}")
    shutil.rmtree("out")
    assert evaluate([], *flags, model=f"replay:replies:{MODEL}") == 0
    assert evaluate.requests == []


def test_a_hook_that_raises_breaks_its_trial_and_names_the_line(evaluate):
    with Path("stockroom.py").open("a") as hooks:
        hooks.write("\ndef check(task, output, environment):\n    return 1 / 0\n")
    assert evaluate(counting, "--only", "count") == 1
    assert "ZeroDivisionError" in evaluate.err and "stockroom.py:" in evaluate.err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--baseline", "tree"], "there is no approach tree"),
        (["--only", "cuont"], "no task has that id"),
        (["--option", "data=x"], "the suite has no option data"),
        (["--out", "suite.yaml"], "suite.yaml"),
        (["--user-model", MODEL], "conversations: true"),
    ],
)
def test_bad_flags_are_refused_before_any_model_call(evaluate, flags, said):
    assert evaluate(counting, *flags) == 2
    assert said in evaluate.err and not evaluate.requests


USER = "openai-chat:user"
TALK = "conversations: true\nconstraints: [Be brief.]\ntasks: [{id: a, goal: 'A ${SECRET} wish', %s}]\n"


def talking(messages, agent):
    """A user who says these, one after another, to that agent."""
    return lambda request: messages[request.text.count("\nYou: ")] if request.model == "user" else agent(request)


def test_a_conversation_keeps_the_goal_from_the_agent_and_measures_only_the_agent(evaluate):
    def agent(request):
        last = request.messages[-1]
        if last["role"] == "tool":
            return f"There are {last['content']}."
        if last["content"] == "Hinges":
            return calls(("planray__plan", COUNT) if "planray__plan" in request.tools else ("count", {"part": "hinge"}))
        return "Of ${what}?"

    write_suite(TALK % "expect: 40")
    script = talking(["How many?", "Hinges", "[END]"], agent)
    assert evaluate(script, "--baseline", "react", "--user-model", USER) == 0
    measured = {
        name: [each[key] for key in ("passed", "messages", "rounds", "model_calls", "tool_calls", "agents_plans")]
        for name, each in evaluate.report["approaches"].items()
    }
    assert measured == {"planray": [1, 2, 3, 3, 1, 1], "react": [1, 2, 3, 3, 1, 0]}
    said = [each["text"] for each in evaluate.report["trials"][0]["conversation"]["messages"]]
    assert said == ["How many?", "Of ${what}?", "Hinges", "There are 40."]
    for request in evaluate.requests:
        is_user = request.model == "user"
        assert ("A ${SECRET} wish" in request.text) == is_user
        assert ("Be brief." in request.text) == bool(request.tools) == (not is_user)
    assert sum("There are 40." in request.text for request in evaluate.requests if request.model == "user") == 2

    assert evaluate(script, "--user-model", "openai-chat:other") == 2
    assert evaluate(script, "--baseline", "chain", "--user-model", USER) == 2


def test_a_users_last_words_are_answered_and_a_write_repeated_in_a_later_message_is_counted(evaluate):
    write_suite(TALK % "check: len(state.orders) == 1")
    script = talking(["Order", "Again [END]"], lambda r: "Done." if r.messages[-1]["role"] == "tool" else calls(BOLTS))
    evaluate(script, "--user-model", USER)
    summary = evaluate.report["approaches"]["planray"]
    assert (summary["passed"], summary["duplicates"], summary["messages"]) == (0, 1, 2)


def test_an_endless_conversation_is_stopped(evaluate):
    write_suite(TALK % "expect: 40" + "max_messages: 3")
    assert evaluate(lambda _: "And you?") == 0
    assert len(evaluate.requests) == 6 and "stopped after 3 messages" in evaluate.err


@pytest.mark.parametrize("script", [[Error(401)], ["[END]"], ["Hello", Error(401)], ["Hello", "Yes?", Error(401)]])
def test_a_conversation_that_either_model_breaks_has_no_verdict(evaluate, script):
    write_suite(TALK % "check: not state.orders")
    assert evaluate(script) == 1
    assert evaluate.report["approaches"]["planray"]["broken"] == 1
