"""What a tool learns from its context, and files between tools, on both hosts."""

from contextvars import ContextVar

import pytest
import pytest_asyncio

import planray
from planray import Context, File, tool

pytestmark = pytest.mark.asyncio(loop_scope="module")

PNG = b"\x89PNG\r\n" + bytes(range(256)) * 200


@tool(effect="read")
def whoami(ctx: Context) -> list:
    found = [ctx.principal.name, ctx.principal.tenant, ctx.deps and dict(ctx.deps)]
    if ctx.deps:
        ctx.deps["user"] = "changed"
    return found


@tool(effect="read")
def draw() -> dict[str, File]:
    return {"chart": File(PNG, "image/png", "chart.png")}


@tool
def upload(file: File) -> list:
    return [file.name, file.media_type, file.data == PNG]


USER = ContextVar("user", default=None)


@tool(effect="read")
async def peek() -> str | None:
    return USER.get()


@tool(effect="read")
def peek_and_set() -> str | None:
    found = USER.get()
    USER.set("an earlier call")
    return found


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(host, tmp_path_factory):
    async with planray.Runtime(
        [whoami, draw, upload, peek, peek_and_set], home=tmp_path_factory.mktemp("home"), **host
    ) as runtime:
        yield runtime


async def test_a_call_sees_no_context_variable_of_a_submitter_or_an_earlier_call(shared):
    USER.set("the first submitter")
    for name in ("peek", "peek_and_set", "peek_and_set", "peek_and_set"):
        assert (await (await shared.submit([{"id": "a", "tool": name}])).result()).output == {"a": None}


async def test_each_call_gets_the_principal_and_its_own_copy_of_deps(shared):
    plan = [{"id": "a", "tool": "whoami"}, {"id": "b", "tool": "whoami", "depends_on": "a"}]
    run = await shared.submit(plan, principal={"name": "ada", "tenant": "acme"}, deps={"user": 7})
    assert (await run.result()).output == {"b": ["ada", "acme", {"user": 7}]}
    assert (await (await shared.submit(plan)).result()).output == {"b": ["local", "default", None]}


async def test_an_id_with_other_deps_is_another_submission(shared):
    plan = [{"id": "a", "tool": "whoami"}]
    await (await shared.submit(plan, id="mine", deps={"user": 7})).result()
    await shared.submit(plan, id="mine", deps={"user": 7})
    with pytest.raises(planray.PlanrayError, match="already a run mine"):
        await shared.submit(plan, id="mine", deps={"user": 8})


@pytest.mark.parametrize(
    ("deps", "why"), [({"db": object()}, r"deps\.db is a"), ("x" * 40_000, "deps is 40,0")], ids=["object", "large"]
)
async def test_deps_that_cannot_be_stored_are_refused_at_once(shared, deps, why):
    with pytest.raises(planray.PlanrayError, match=why):
        await shared.submit([{"id": "a", "tool": "whoami"}], deps=deps)


async def test_a_file_passes_between_tools_and_out_of_the_run(shared):
    steps = [{"id": "d", "tool": "draw"}, {"id": "u", "tool": "upload", "args": {"file": "${d.chart}"}}]
    result = await (await shared.submit({"steps": steps, "output": ["${u}", "${d.chart}"]})).result()
    assert result.output == [["chart.png", "image/png", True], File(PNG, "image/png", "chart.png")]


async def test_an_expression_pays_for_each_copy_of_a_file(shared):
    steps = [{"id": "d", "tool": "draw"}, {"id": "many", "output": "${[d.chart for n in range(4000)]}"}]
    assert (await (await shared.submit(steps)).result()).steps["many"].error.code == "expression_too_costly"
