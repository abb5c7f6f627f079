import io
import re

import pytest

from support.model_server import MODEL, Error, ModelServer
from support.treasury import call

HELLO = {"steps": [call("a", "echo", {"value": "hello"})], "output": "${a}"}


def test_the_result_alone_goes_to_standard_output(run):
    outcome = run(HELLO)

    assert (outcome.code, outcome.out) == (0, "hello\n")
    assert "Run r: succeeded" in outcome.err
    assert "chatter from a tool" in outcome.err


def test_json_has_every_documented_field(run, cli):
    outcome = run([call("late", "echo", {"value": []}), call("pay", "refund", {"order": "7", "amount": 5})], "--json")
    result = outcome.json

    assert outcome.code == 3
    assert {"run": "r", "status": "waiting", "output": None, "error": None, "plan_version": 1}.items() <= result.items()
    late = {"status": "succeeded", "effect": "none", "attempts": 1, "output": [], "error": None}
    assert late.items() <= result["steps"]["late"].items()
    wait = {"id": "w1", "kind": "approval", "step": "pay", "tool": "refund", "args": {"order": "7", "amount": "5"}}
    assert wait.items() <= result["waiting"][0].items()
    assert result["usage"] == {"tool_calls": 1, "model_calls": 0, "tokens": 0, "cost": 0}
    assert cli("status r --json").json == result


def test_json_is_strict(run, cli):
    outcome = run("- {id: a, tool: echo, args: {value: [.nan, .inf]}}", "--json")

    assert outcome.json["output"] == {"a": ["NaN", "Infinity"]}
    assert "NaN," not in cli("events r --json").out


@pytest.mark.parametrize(("on_failure", "status"), [("fail", "failed"), ("continue", "partial")])
def test_a_failure_exits_1_and_names_its_step(run, on_failure, status):
    inner = [call("bad", "refuse", {"message": "order 7 is unknown"}, depends_on="ok"), call("ok", "echo")]
    outcome = run([{"id": "block", "steps": inner, "on_failure": on_failure}])

    assert outcome.code == 1
    assert f"Run r: {status}" in outcome.err
    assert re.search(
        r"Failed steps:\n  block.bad +order 7 is unknown \[tool_error\]\n\nTo do the rest.*\n  \$ planray retry r.*\n$",
        outcome.err,
    )
    assert "Planning failed" not in outcome.err


def test_a_plan_comes_from_standard_input(cli, monkeypatch):
    text = "\ufeffsteps:\r\n  - {id: 问候, output: 你好}\r\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    assert cli("run - --in-process --json").json["output"] == {"问候": "你好"}


@pytest.mark.parametrize(
    ("default", "given", "value"),
    [
        (None, "a=007", "007"),
        ("x", "a=true", "true"),
        ("x", "a=b=c", "b=c"),
        (1, "a=007", 7),
        (1, "a=2.5", 2.5),
        (0.5, "a=3", 3),
        (True, "a=false", False),
        ([], "a=[1,2]", [1, 2]),
        ("x", "a:=[1,2]", [1, 2]),
    ],
)
def test_the_plans_default_decides_an_inputs_type(run, default, given, value):
    plan = {"inputs": {"a": default}, "steps": [{"id": "v", "output": "${inputs.a}"}]}

    assert run(plan, f"--input {given} --json").json["output"] == {"v": value}


def test_the_same_id_prints_the_result_and_refuses_another_plan(run, desk):
    plan = [call("a", "book", {"name": "hotel"})]
    assert run(plan).out == run(plan).out
    assert desk.log == ["booking hotel", "booked hotel"]
    assert run(HELLO).code == 2


def test_an_exhausted_budget_exits_3_and_resumes_with_more(run, cli):
    outcome = run([call("a", "echo", for_each=[1, 2, 3])], "--budget tool_calls=2")
    assert outcome.code == 3
    assert "planray resume r --in-process --budget" in outcome.err

    assert cli("resume r --in-process --budget tool_calls=3 --json").json["usage"]["tool_calls"] == 3


def test_resume_finds_its_tools_and_rules_from_another_folder(run, cli, desk, tmp_path, monkeypatch):
    desk.plan('[[policy]]\ntool = "book"\naction = "deny"\n', "planray.toml")
    run([{"id": "q", "ask": "Go on?"}, call("b", "book", {"name": "${q}"})])
    monkeypatch.chdir(tmp_path)
    cli("answer r q yes")

    assert "policy[0]" in cli("resume r --in-process --json").json["steps"]["b"]["error"]["message"]


def test_resume_takes_the_flags_of_run_and_refuses_to_change_an_input(run, cli):
    run({"inputs": {"n": 1}, "steps": [{"id": "q", "ask": "Go on?"}]}, "--input n=2")

    assert cli("resume r --in-process --input n=2").code == 3
    assert cli("resume r --in-process --input n=3").code == 2
    assert cli("resume r --in-process --review").code == 2


def test_resume_needs_a_flag_once_a_tool_has_changed(run, cli, desk, spawn):
    run([call("pay", "refund", {"order": "7", "amount": 5})])
    tools = desk.folder / "desk.py"
    tools.write_text(tools.read_text().replace("amount: Decimal)", "amount: Decimal, note: str = '')"))

    refused = spawn("resume r --in-process")
    assert "refund: its parameters have changed" in refused.communicate()[1]
    assert refused.returncode == 2
    assert spawn("resume r --in-process --accept-changes").wait() == 3


@pytest.mark.parametrize(
    ("files", "line", "cause"),
    [
        ({}, "run missing.yaml", "missing.yaml: No such file"),
        ({"p.yaml": "steps:\n  - id: [a\n"}, "run p.yaml", "line "),
        ({"p.yaml": "- {id: a, tool: ecko}"}, "run p.yaml --tools desk.py", "echo"),
        ({"bad.py": "import no_such_module"}, "run plan.yaml --tools bad.py", "no_such_module"),
        ({"bad.py": "def broken(:"}, "run plan.yaml --tools bad.py", "bad.py"),
        ({"bad.py": "raise SystemExit(0)"}, "run plan.yaml --tools bad.py", "bad.py"),
        ({}, "run plan.yaml --tools nowhere.py", "nowhere.py"),
        ({}, "run --goal 'Do it'", "--model"),
        ({}, "run --goal 'Do it' --model openai:gpt-5", "OPENAI_API_KEY"),
        ({"planray.toml": "[budget]\ntool_cals = 3"}, "run plan.yaml", "tool_calls"),
        ({}, "run plan.yaml --config nowhere.toml", "nowhere.toml"),
        ({}, "run", "--goal"),
        ({}, "run plan.yaml --goal x", "not both"),
        ({}, "run plan.yaml --constraint x", "--goal"),
        ({}, "run plan.yaml --in-process --address auto", "not both"),
        ({}, "run plan.yaml --input n", "NAME=VALUE"),
        ({}, "run plan.yaml --input n=many", "--input n"),
        ({}, "run plan.yaml --input n=1 --input n=2", "twice"),
        ({}, "run plan.yaml --input n:=[1", "not JSON"),
        ({}, "run plan.yaml --budget calls=1", "tool_calls"),
        ({}, "run plan.yaml --budget time=soon", "--budget time"),
        ({}, "run plan.yaml --no-such-flag", "--no-such-flag"),
        ({}, "resume nobody", "nobody"),
        ({}, "status nobody", "nobody"),
        ({}, "runs --status done", "succeeded"),
        ({}, "prune --older-than soon", "soon"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_stores_nothing(cli, desk, files, line, cause):
    desk.plan({"inputs": {"n": 1}, "steps": [{"id": "a", "output": 1}]})
    for name, text in files.items():
        desk.plan(text, name)
    outcome = cli(line)

    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
    assert len(outcome.err.splitlines()) <= 6
    assert cli("runs --json").json == []


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        for name, value in (server.environment() | {"PLANRAY_MODEL": MODEL}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize("command", ["run --in-process", "plan"])
def test_a_wrong_key_is_bad_input(cli, model, command):
    model.script.append(Error(401, "Incorrect API key provided", code="invalid_api_key"))
    outcome = cli(f"{command} --goal 'Say hello' --tools desk.py")

    assert outcome.code == 2
    assert "refused the API key" in outcome.err


@pytest.mark.parametrize("command", ["run --in-process", "plan"])
def test_a_planning_failure_says_that_it_is_one(cli, model, command):
    model.script.append({"kind": "impossible", "reason": "no tool can fly"})
    outcome = cli(f"{command} --goal Fly --tools desk.py")

    assert outcome.code == 1
    assert re.search("Planning failed: .*no tool can fly", outcome.err)
    assert "Execution failed" not in outcome.err


def test_plan_prints_a_file_that_run_accepts_and_runs_nothing(cli, desk, model):
    text = "007: a 'line'\n\x1b[2J\u202e${inputs.who}"
    model.script.append({"steps": [call("a", "book", {"name": text})], "output": "${a}"})
    printed = cli("plan --goal Book --tools desk.py --input who=Ann --constraint 'No flights' --success 'It is booked'")

    assert (printed.code, desk.log, cli("runs --json").json) == (0, [], [])
    assert "No flights" in model.requests[0].text
    assert "It is booked" in model.requests[0].text
    assert "book" in printed.err
    desk.plan(printed.out)
    result = cli("run plan.yaml --tools desk.py --in-process --json").json
    assert result["output"] == text.replace("${inputs.who}", "Ann")


def test_diff_and_show_tell_the_history_of_three_versions(cli, desk, model):
    model.script += [
        {"steps": [call("find", "refuse", {"message": "the index is down"}), {"id": "sure", "ask": "${find}?"}]},
        {"kind": "patch", "reason": "ask the mirror", "steps": [call("find", "echo", {"value": "mirror"})]},
    ]
    assert cli("run --goal Find --tools desk.py --in-process --id r").code == 3
    desk.plan([call("find", "echo", {"value": "mirror"}), call("done", "echo", {"value": "${find}"})])
    assert cli("amend r plan.yaml").code == 0
    assert cli("resume r --in-process").code == 0

    first, second, third = cli("diff r").out.split("\n\n")
    assert re.match(rf"version 1\n  who +{MODEL}\n  when +\d{{4}}-.*\n  why +the first plan", first)
    assert re.search(r"why +retries exhausted: .*ask the mirror", second)
    assert re.search(r"changed step find: tool\n +- refuse\n +\+ echo", second)
    assert re.search(r"why +amended", third)
    assert "added step done" in third
    assert "dropped step sure" in third
    assert {change["step"] for change in cli("diff r 1 3 --json").json["changes"]} >= {"find", "sure", "done"}

    assert re.findall(r"# version (\d)", cli("show r").out) == ["1", "2", "3"]
    assert re.findall(r"# version (\d)", cli("show r --version 2").out) == ["1", "2"]
    assert cli("show r --version 1 --json").json["plan"]["steps"][0]["tool"] == "refuse"
    assert cli("show r --version 9").code == 2
    desk.plan(cli("show r").out)
    assert cli("check plan.yaml --tools desk.py").code == 0


def test_memory_is_listed_added_to_and_cleared(cli, model):
    model.script.append(HELLO)
    cli("memory prefer 'Be brief'")
    cli("run --goal Greet --tools desk.py --in-process")

    assert "Be brief" in model.requests[0].text
    preference, plan = cli("memory list --json").json
    assert (preference["text"], plan["goal"]) == ("Be brief", "Greet")
    assert cli(f"memory clear {plan['id']}").code == 0
    assert "Greet" not in cli("memory list").out
    cli("memory clear")
    assert cli("memory list --json").json == []
