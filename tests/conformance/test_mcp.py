import asyncio

import planray
from support.mcp_programs import FILESYSTEM, GIT, NOTEPAD, git, needs_git, needs_node, running_in


async def test_one_connection_serves_every_step_beside_a_pool_of_four(runtime):
    started = await runtime(config={"mcp": {"pad": NOTEPAD}, "specialists": {"default": {"executors": 4}}})
    notes = list("abcdefgh")
    run = await started.submit(
        [
            {"id": "add", "for_each": notes, "tool": "pad.add", "args": {"note": "${item}"}},
            {"id": "recall", "tool": "pad.recall", "depends_on": "add"},
        ]
    )
    result = await run.result()
    assert sorted(result.output["recall"]["result"]) == notes


async def test_a_write_that_its_server_dies_under_is_unknown_and_the_lost_state_is_an_error(local_runtime):
    started = await local_runtime(config={"mcp": {"pad": NOTEPAD}})
    run = await started.submit(
        [
            {"id": "add", "tool": "pad.add", "args": {"note": "a"}},
            {"id": "die", "tool": "pad.die", "depends_on": "add"},
            {"id": "recall", "tool": "pad.recall", "depends_on": "die"},
        ]
    )
    result = await run.result()
    assert [(wait.kind, wait.step) for wait in result.waiting] == [("outcome_unknown", "die")]
    await run.resolve(result.waiting[0].id, applied=True)
    result = await run.result()
    assert (result.status, result.steps["recall"].error.code) == ("failed", "state_lost")


@needs_git
@needs_node
async def test_two_servers_opened_by_parallel_steps_leave_no_process(host, tmp_path):
    git(tmp_path, "init")
    servers = {
        "git": {"command": str(GIT), "cwd": str(tmp_path)},
        "fs": {"command": str(FILESYSTEM), "args": ["."], "cwd": str(tmp_path)},
    }
    plan = [
        {"id": "status", "tool": "git.git_status", "args": {"repo_path": "."}},
        {"id": "listing", "tool": "fs.list_directory", "args": {"path": "."}},
    ]
    async with planray.Runtime(config={"mcp": servers}, **host) as started:
        result = await (await started.submit(plan)).result()
        assert "[DIR] .git" in result.output["listing"]["content"]
        assert "No commits yet" in result.output["status"]
        assert len(running_in(tmp_path)) == 2
    async with asyncio.timeout(30):
        while running_in(tmp_path):
            await asyncio.sleep(0.05)
