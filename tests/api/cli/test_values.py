"""Values on their way in and out of the command line, and a tool's traceback."""

from support.treasury import call

DIGITS = "12345678901234567.89"


def test_flags_keep_every_digit(run):
    plan = {"inputs": {"a": 1, "b": 0.5, "c": []}, "steps": [call("x", "echo", {"value": "${inputs}"})]}
    outcome = run(plan, f"--input a={DIGITS} --input b={DIGITS} --input c=[{DIGITS}] --input d:={DIGITS}")
    assert outcome.json["x"] == {"a": DIGITS, "b": DIGITS, "c": [DIGITS], "d": DIGITS}


def test_deps_reach_the_tool(run):
    assert run([call("x", "whose")], "--deps user:=7 --deps shop=a").json == {"x": {"user": 7, "shop": "a"}}


def test_a_traceback_is_stored_without_secrets_and_shown_on_request(run, cli, desk, monkeypatch):
    monkeypatch.setenv("WORDS", "went dead")
    desk.plan('secrets = ["WORDS"]', "planray.toml")
    run([call("x", "drop_line")])
    assert "Traceback" not in cli("status r").out
    shown = cli("status r --traceback").out
    assert shown.startswith("x:\n  Traceback") and shown.count("File ") == 1
    assert "in drop_line" in shown and "ConnectionError: the line [secret WORDS]" in shown and "went dead" not in shown
