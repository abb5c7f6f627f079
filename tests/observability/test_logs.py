import json

import planray
from support.scraping import TOOLS, step

PLAN = [step("echo", args={"value": "private"}), step("broken", args={"why": "private"}, depends_on=["echo"])]


async def logged(level, capsys, monkeypatch):
    monkeypatch.setenv("PLANRAY_LOG", level)
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        run = await runtime.submit(PLAN, id="r1")
        await run.result()
        events = [event async for event in run.events(follow=False)]
    return events, [json.loads(line) for line in capsys.readouterr().err.splitlines()]


async def test_every_event_has_a_line_with_its_ids_and_without_its_content(capsys, monkeypatch):
    events, lines = await logged("DEBUG", capsys, monkeypatch)
    assert [(line["event"], line.get("step")) for line in lines] == [(e.type, getattr(e, "step", None)) for e in events]
    assert {(line["run"], line["trace_id"]) for line in lines} == {("r1", events[0].uid)}
    assert "private" not in json.dumps(lines)


async def test_warnings_are_the_failures_with_their_code_and_phase(capsys, monkeypatch):
    _, lines = await logged("warning", capsys, monkeypatch)
    assert [line["event"] for line in lines] == ["attempt_ended", "step_finished", "run_halted", "status_changed"]
    assert {(line["level"], line["code"], line["phase"]) for line in lines} == {("warning", "broken", "execution")}
    assert lines[0]["tool"] == "broken"
