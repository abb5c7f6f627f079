import socket

from support.model_server import ModelServer, calls


async def test_a_failed_run_puts_back_the_files_that_it_wrote(runtime, tmp_path):
    (tmp_path / "kept").write_text("old")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        builtin = {"files": {"root": str(tmp_path), "write": True}, "http": {"hosts": host, "write": True}}
        started = await runtime(config={"builtin": builtin, "retry": {"attempts": 2, "backoff": 0}})
        plan = [
            {
                "id": "w",
                "for_each": ["kept", "made"],
                "tool": "files.write",
                "args": {"path": "${item}", "content": ""},
            },
            {
                "id": "tell",
                "depends_on": "w",
                "tool": "http.send",
                "args": {"url": f"http://{host}/"},
                "on_failure": "compensate",
            },
        ]
        result = await (await started.submit(plan)).result()
    assert (result.steps["tell"].attempts, result.steps["tell"].error.code) == (2, "tool_unavailable")
    assert [result.steps[name].effect for name in ("w[0]", "w[1]", "tell")] == ["compensated", "compensated", "none"]
    assert ((tmp_path / "kept").read_text(), (tmp_path / "made").exists()) == ("old", False)


async def test_a_shipped_agent_gets_its_configured_tools_and_needs_approval_to_write_what_it_read(
    local_runtime, tmp_path
):
    (tmp_path / "a").write_text("text")

    def coder(request):
        name = {tool.split("_")[-1]: tool for tool in request.tools}
        turns = [calls((name["read"], {"path": "a"})), calls((name["write"], {"path": "b", "content": "text"}))]
        return [*turns, "Copied."][len(request.results)]

    with ModelServer(coder) as model:
        started = await local_runtime(config=model.config(builtin={"files": {"root": str(tmp_path), "write": True}}))
        run = await started.submit([{"id": "copy", "task": "Copy a to b", "specialist": "coding"}])
        [wait] = (await run.result()).waiting
        assert (wait.kind, wait.tool, (tmp_path / "b").exists()) == ("approval", "files.write", False)
        await run.approve(wait.id)
        assert (await run.result()).output == {"copy": "Copied."}
    assert len(model.requests[0].tools) == 4
    assert "Read a file before you change it" in model.requests[0].text
    assert (tmp_path / "b").read_text() == "text"
