"""An MCP server's requests for input, as the newest protocol makes them and as `server-everything` does."""

import pytest

import planray
from support.mcp_programs import EVERYTHING, NOTEPAD, needs_inspector

ALL = {"mcp": {"all": {"command": str(EVERYTHING), "args": ["stdio"]}}}
ELICIT = {"id": "ask", "tool": "all.trigger-elicitation-request"}


async def test_a_question_outlives_the_runtime_and_only_an_answer_that_fits_is_sent():
    config = {"mcp": {"pad": NOTEPAD}}
    async with planray.Runtime(config=config, in_process=True) as runtime:
        run = await runtime.submit([{"id": name, "tool": "pad.copies"} for name in "ab"])
        result = await run.result()
        assert {(wait.kind, wait.tool) for wait in result.waiting} == {("question", "pad.copies")}
        assert "How many?" in result.waiting[0].message and result.steps["a"].effect == "none"
    async with planray.Runtime(config=config, in_process=True) as runtime:
        run = await runtime.resume(run.id)
        await run.deny("b")
        await run.answer("a", "some")
        (wait,) = (await run.result()).waiting
        assert "cannot be used" in wait.message
        await run.answer(wait, "12")
        assert (await run.result()).output == {"a": {"result": "accept {'count': 12}"}, "b": {"result": "decline None"}}


@pytest.mark.parametrize("ask", [False, True])
async def test_a_write_that_is_refused_after_the_server_took_it_up_is_in_doubt(ask):
    async with planray.Runtime(config={"mcp": {"pad": NOTEPAD}}, in_process=True) as runtime:
        run = await runtime.submit([{"id": "bind", "tool": "pad.bind", "args": {"ask": ask}}])
        if ask:
            await run.answer((await run.result()).waiting[0], "yes")
        result = await run.result()
        assert [wait.kind for wait in result.waiting] == ["outcome_unknown"]
        assert "the state has expired" in result.waiting[0].message


@needs_inspector
async def test_server_everything_gives_text_data_and_images_and_its_held_call_is_never_sent_twice():
    async with planray.Runtime(config=ALL, in_process=True) as runtime:
        assert all("Everything" in tool.instructions for tool in runtime.tools())
        plan = [
            {"id": "sum", "tool": "all.get-sum", "args": {"a": 1, "b": "2"}},
            {"id": "data", "tool": "all.get-structured-content", "args": {"location": "Chicago"}},
            {"id": "image", "tool": "all.get-tiny-image"},
        ]
        output = (await (await runtime.submit(plan)).result()).output
        assert "is 3" in output["sum"] and "temperature" in output["data"]
        assert [block.media_type for block in output["image"] if isinstance(block, planray.File)] == ["image/png"]

        runs = []
        for _ in range(3):
            runs.append(await runtime.submit([ELICIT]))
            result = await runs[-1].result()
            assert ([wait.kind for wait in result.waiting], result.steps["ask"].effect) == (["question"], "unknown")
        answered, cancelled, left = runs
        await answered.answer("ask", {"name": "Bo"})
        result = await answered.result()
        assert "Name: Bo" in result.output["ask"] and result.steps["ask"].effect == "applied"
        await cancelled.cancel()
        assert [wait.kind for wait in (await cancelled.result()).waiting] == ["outcome_unknown"]
    async with planray.Runtime(config=ALL, in_process=True) as runtime:
        left = await runtime.resume(left.id)
        await left.answer("ask", {"name": "Bo"})
        (wait,) = (await left.result()).waiting
        assert wait.kind == "outcome_unknown" and "has ended" in wait.message
