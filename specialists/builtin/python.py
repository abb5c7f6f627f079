"""`python.run`: code in Monty's sandbox, a separate process with no files, network or environment."""

import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from planray.contracts.errors import ToolError
from planray.contracts.settings.integrations import Python
from planray.specialists.tools.tool import Context, Tool, resource, tool

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty

MAX_PRINTED_BYTES = 2**20


# The result of `python.run`. A docstring would become part of the tool's schema.
class Evaluated(TypedDict):
    value: Any
    printed: str


@resource
async def _sandboxes() -> AsyncIterator["AsyncMonty"]:
    from pydantic_monty import AsyncMonty

    async with AsyncMonty(max_processes=os.cpu_count()) as pool:
        yield pool


def tools(options: Python) -> list[Tool[..., Any]]:
    @tool(name="python.run", effect="read", specialist=options.specialist)
    async def run(code: str, ctx: Context, inputs: dict[str, Any] | None = None) -> Evaluated:
        """Run Python in a sandbox, with each of `inputs` as a variable. `value` is the last expression's.

        There are no files, no network and no packages, only the core language and modules such as math, json and re.
        """
        import pydantic_monty as monty

        limits = monty.ResourceLimits(max_feed_duration_secs=options.timeout, max_memory=options.memory_mb * 2**20)
        printed = monty.CollectString(MAX_PRINTED_BYTES)
        pool = await ctx.use(_sandboxes)
        try:
            async with pool.checkout(limits=limits, os_policy={"sleep": "zero"}) as session:
                value = await session.feed_run(code, inputs=inputs, print_callback=printed)
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            raise ToolError(error.display(), code="python_error") from None
        except monty.MontyError as error:
            raise ToolError(str(error), code="python_error") from None
        return Evaluated(value=value, printed=printed.output)

    return [run]
