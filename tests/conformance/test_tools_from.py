"""`tools_from`, with the real Pydantic AI and LangChain."""

import asyncio
import threading
from datetime import date
from typing import Annotated

import langchain_core.tools as langchain
import pydantic_ai
import pytest
from pydantic_ai.mcp import MCPToolset

from planray import NOT_APPLIED, PlanrayError, tools_from
from support import foreign_tools
from support.mcp_handmade import Handmade, text


def step(tool, **args):
    return {"id": tool, "tool": tool, "args": args}


async def ran(runtime, tools, *steps):
    return await (await (await runtime(tools)).submit(list(steps))).result()


async def test_the_tools_of_a_module_run_on_either_host_with_their_types(runtime):
    steps = step("temperature", city="Oslo"), step("split", text="a b"), step("total", a="1", b=2)
    result = await ran(runtime, [foreign_tools], *steps)
    assert result.output == {"temperature": 3.5, "split": ["a", "b"], "total": 3}


async def test_tools_that_are_made_in_a_function_run_on_either_host(runtime):
    def weekday(day: date) -> int:
        """The day of the week."""
        return day.weekday()

    shout = langchain.Tool(name="shout", func=lambda text: text.upper(), description="Shout.")
    tools = tools_from([pydantic_ai.Tool(weekday), shout])
    result = await ran(runtime, tools, step("weekday", day="2026-01-01"), step("shout", tool_input="hi"))
    assert result.output == {"weekday": 3, "shout": "HI"}
    assert {report.effect for report in result.steps.values()} == {"applied"}


def test_options_apply_to_all_or_by_name_and_the_rest_are_writes(caplog):
    class Crm:
        def get_contact(self, id: int) -> str: ...
        def get_secret(self) -> str: ...
        async def delete(self, id: int) -> None: ...
        def _private(self): ...

        def pages(self):
            yield

        @property
        def costly(self):
            raise AssertionError

    tools = tools_from(Crm(), effect={"get_*": "read", "get_secret": "write"}, risk="medium", name={"delete": "drop"})
    assert {tool.name: (tool.spec.effect, tool.spec.risk) for tool in tools} == {
        "drop": ("write", "medium"),
        "get_contact": ("read", "medium"),
        "get_secret": ("write", "medium"),
    }
    assert "Crm.pages is not a tool" in caplog.text


@langchain.tool
def injected(user: Annotated[str, langchain.InjectedToolArg]) -> str:
    """Needs a graph's state."""


@pytest.mark.parametrize(
    ("thing", "options", "message"),
    [
        (foreign_tools.weather, {"risk": {"temprature": "high"}}, "did you mean 'temperature'"),
        (foreign_tools.weather, {"efect": "read"}, "did you mean 'effect'"),
        (foreign_tools.split, {"effect": "reed"}, "split: effect"),
        (foreign_tools.Ledger, {}, "make an instance"),
        (object(), {}, "found no tool"),
        (injected, {}, "inject `user`"),
        (pydantic_ai.Agent(), {}, "found no tool"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(thing, options, message):
    with pytest.raises(PlanrayError, match=message):
        tools_from(thing, **options)


@pytest.mark.parametrize("library", ["pydantic_ai", "langchain"])
@pytest.mark.parametrize(("after_timeout", "effect"), [(False, "none"), (True, "unknown")])
async def test_an_error_for_the_model_is_no_proof_if_it_passes_on_another(
    local_runtime, library, after_timeout, effect
):
    error = pydantic_ai.ModelRetry if library == "pydantic_ai" else langchain.ToolException

    def pay() -> str:
        """Pay."""
        raise error("try again") from (TimeoutError() if after_timeout else None)

    handled = langchain.StructuredTool.from_function(pay, handle_tool_error=True)
    result = await ran(
        local_runtime, tools_from(pydantic_ai.Tool(pay) if library == "pydantic_ai" else handled), step("pay")
    )
    assert (result.status, result.steps["pay"].effect) == ("waiting" if after_timeout else "failed", effect)


async def test_a_tool_that_requires_approval_waits_for_it(local_runtime):
    def pay() -> str:
        return "paid"

    run = await (await local_runtime(tools_from(pydantic_ai.Tool(pay, requires_approval=True)))).submit([step("pay")])
    await run.approve((await run.result()).waiting[0])
    assert (await run.result()).output == {"pay": "paid"}


async def test_a_sync_write_that_times_out_is_not_reconciled_while_its_thread_runs(local_runtime):
    release, seen = threading.Event(), []

    def pay() -> str:
        release.wait(30)
        seen.append("paid")
        return "paid"

    (tool,) = tools_from(pydantic_ai.Tool(pay), timeout=0.2)

    @tool.reconcile
    def paid():
        seen.append("asked")
        return "paid" if "paid" in seen else NOT_APPLIED

    run = await (await local_runtime([tool])).submit([step("pay")])
    async for event in run.events():
        if event.type == "attempt_ended":
            break
    await asyncio.sleep(0.2)
    release.set()
    assert ((await run.result()).output, seen) == ({"pay": "paid"}, ["paid", "asked"])


@pytest.mark.parametrize("in_an_agent", [False, True])
async def test_an_mcp_toolset_is_untrusted_and_its_servers_error_leaves_a_write_unknown(local_runtime, in_an_agent):
    with Handmade() as server:
        server.answers = [text("failed half way", isError=True)]
        toolset = MCPToolset(server.config["url"]).prefixed("db")
        (tool,) = tools_from(pydantic_ai.Agent(toolsets=[toolset]) if in_an_agent else toolset)
        result = await ran(local_runtime, [tool], step("db_purge"))
    assert (tool.spec.untrusted, result.steps["db_purge"].effect) == (True, "unknown")


async def test_a_plan_cannot_give_an_argument_that_langchain_hides_from_models(local_runtime):
    @langchain.tool
    def orders(user: Annotated[str, langchain.InjectedToolArg] = "guest") -> str:
        """The user's orders."""
        return user

    report = (await ran(local_runtime, tools_from(orders), step("orders", user="admin"))).steps["orders"]
    assert (report.output, report.effect) == (None, "none")


@pytest.mark.parametrize("adapter", ["langchain.mcp.tools", "langchain_mcp_adapters.tools"])
async def test_an_mcp_servers_error_through_langchain_is_no_proof(local_runtime, adapter):
    """The adapters are not installed. Each makes a `StructuredTool` of a coroutine that it defines, as this does."""

    async def pay() -> str:
        """Pay."""
        raise langchain.ToolException("the server failed")

    pay.__module__ = adapter
    result = await ran(local_runtime, tools_from(langchain.StructuredTool.from_function(coroutine=pay)), step("pay"))
    assert result.steps["pay"].effect == "unknown"
