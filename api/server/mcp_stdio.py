"""MCP on standard input and output, for a client that starts Planray itself. It acts as the configured principal."""

import asyncio
import atexit
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout

from mcp.server.stdio import stdio_server

from planray.control.options import RuntimeOptions
from planray.server.mcp_gateway import Gateway
from planray.server.service import open_service
from planray.server.tokens import Caller


async def serve_stdio(options: RuntimeOptions, fail: Callable[[Exception], int]) -> None:
    """Serve until the input ends or this is cancelled, let writes finish, and end the process.

    `fail` reports an error, and gives the exit code for it.
    """
    # Entered first: from here on, whatever a tool prints goes to standard error, and not into the protocol.
    async with stdio_server() as (incoming, outgoing):
        code = 0
        try:
            with redirect_stdout(sys.stderr):
                async with open_service(options) as service:
                    caller = Caller(service.control.settings.principal, frozenset(("read", "submit")), None)
                    server = Gateway(service, caller, None, str).server
                    tasks = [
                        asyncio.create_task(server.run(incoming, outgoing, server.create_initialization_options())),
                        asyncio.create_task(service.lifecycle.sweep("stdio")),
                    ]
                    try:
                        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                            task.result()
                    finally:
                        for task in tasks:
                            task.cancel()
                        await service.lifecycle.drain()
        except asyncio.CancelledError:
            pass
        except Exception as error:
            code = fail(error)
        # The SDK reads the input on a thread that cannot be stopped, so leaving this block could wait for good.
        atexit._run_exitfuncs()
        sys.stderr.flush()
        os._exit(code)
