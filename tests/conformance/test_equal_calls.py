"""Which arguments make a write the same as an earlier one."""

import pytest

from planray import Tool
from planray.contracts.tools import ToolSpec

ROWS = [{"id": number, "name": "x" * 100} for number in range(1000)]
SCHEMA = {"type": "object", "properties": {"rows": {}, "urgent": {"default": False}}}


@pytest.mark.parametrize(
    ("first", "second", "sent"),
    [
        ({"rows": ROWS}, {"rows": [dict(reversed(row.items())) for row in ROWS]}, 1),
        ({"rows": [*ROWS, 1]}, {"rows": [*ROWS, 1.0]}, 1),
        ({"rows": [*ROWS, 1]}, {"rows": [*ROWS, 2]}, 2),
        ({"rows": 1}, {"rows": 1, "urgent": False}, 1),
        ({"rows": 1, "urgent": False}, {"rows": 1}, 1),
        ({"rows": 1}, {"rows": 1, "urgent": True}, 2),
        ({"rows": 1}, {"rows": 1, "urgent": 0}, 2),
    ],
)
async def test_the_order_of_keys_and_a_stated_default_make_no_new_write(local_runtime, first, second, sent):
    calls = []

    async def store(args, ctx):
        calls.append(args)

    runtime = await local_runtime([Tool.from_spec(ToolSpec(name="store", parameters=SCHEMA), store)])
    gate = {"id": "gate", "tool": "store", "approval": True}
    run = await runtime.submit([{"id": "first", "tool": "store", "args": first}, gate])
    await run.result()
    await run.amend(plan=[{"id": "second", "tool": "store", "args": second}])
    assert (await run.result()).status == "succeeded"
    assert calls == [first, second][:sent]
