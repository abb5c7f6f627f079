"""Text in any language, and text that looks like code, goes through every command unchanged."""

import json
import subprocess

from support.model_server import MODEL, ModelServer

PLAN = """\
objective: 退款给迟到的订单
inputs: {城市: 北京}
steps:
  - {id: 查询, tool: echo, args: {value: "${inputs.城市}"}}
  - {id: 退款, tool: refund, depends_on: 查询, risk: HIGH, args: {order: "${查询}", amount: 5}}
"""


def test_a_chinese_plan_saved_on_windows_runs_from_a_path_with_spaces(cli, desk):
    (desk.folder / "我的 计划 (2).YAML").write_bytes(PLAN.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("run '我的 计划 (2).YAML' --tools desk.py --in-process --id 第一次 --input 城市=上海").code == 3
    assert cli("approve 第一次 退款").code == 0
    assert cli("resume 第一次 --in-process --json").json["output"] == {"退款": "receipt 上海"}
    assert "objective: 退款给迟到的订单" in cli("show 第一次").out


def test_a_chinese_goal_reaches_the_model_as_written(cli, monkeypatch):
    with ModelServer([{"steps": [{"id": "问候", "tool": "echo", "args": {"value": "你好"}}]}]) as model:
        for name, value in model.environment().items():
            monkeypatch.setenv(name, value)
        done = cli(f"run --goal 向大家问好 --model {MODEL} --tools desk.py --in-process --json")
    assert done.json["output"] == {"问候": "你好"}
    assert "向大家问好" in model.requests[0].text


def test_standard_input_and_output_are_utf_8_in_any_locale(spawn, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = spawn("run - --in-process --json", stdin=subprocess.PIPE, encoding="utf-8")
    out, err = command.communicate("\ufeff- id: 问候\r\n  output: Café 你好\r\n")
    assert command.returncode == 0, err
    assert json.loads(out)["output"] == {"问候": "Café 你好"}


def test_an_id_that_looks_like_sql_or_markup_is_only_an_id(cli, desk):
    desk.plan([{"id": "a", "output": 1}])
    ids = ["plain", "x'); DROP TABLE runs; --", '%" OR "1"="1', "[bold red]{0}%s"]
    for id in ids:
        assert cli(f"run plan.yaml --in-process --json --id {json.dumps(id)}").json["run"] == id
    assert cli("status %").code == 2
    listed = cli("runs").out
    assert [id for id in ids if id not in listed] == []


def test_a_preference_that_looks_like_a_query_is_only_text(cli):
    text = "NEAR(a b) OR \"x* '); DELETE FROM memories; --"
    assert cli("memory prefer first").code == cli(f"memory prefer {json.dumps(text)}").code == 0
    listed = cli("memory list").out
    assert "first" in listed and text in listed


def test_text_cannot_forge_a_line_of_the_log(run, desk):
    forged = '\n{"event": "forged"}\n\x1b[2J'
    rule = f'log = "debug"\n[[policy]]\nname = {json.dumps(forged)}\naction = "deny"'
    (desk.folder / "planray.toml").write_text(rule)
    done = run([{"id": "a", "tool": "book", "args": {"name": "x"}}], "--json")
    lines = [json.loads(line) for line in done.err.splitlines() if line.startswith("{")]
    assert forged in [line.get("rule") for line in lines]
    assert "forged" not in [line["event"] for line in lines]
    assert "\x1b" not in done.err


def test_a_rule_whose_tool_was_typed_in_full_width_letters_is_refused_and_not_ignored(run, desk):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "book")
    (desk.folder / "planray.toml").write_text(f'[[policy]]\ntool = "{wide}"\naction = "deny"')
    refused = run([{"id": "a", "tool": "book", "args": {"name": "x"}}])
    assert (refused.code, desk.log) == (2, [])
    assert "did you mean book?" in refused.err
