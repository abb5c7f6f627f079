"""The route for AG-UI front ends. Its library is optional, so it is imported at the first request."""

from collections.abc import AsyncIterator
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from planray.contracts.errors import PlanrayError
from planray.server.auth import Served
from planray.server.encoding import body
from planray.server.errors import described
from planray.server.routes_read import EVENT_STREAM, STREAM_HEADERS, require_serving
from planray.server.routes_write import Submitter
from planray.specialists.extras import require_extra

router = APIRouter(tags=["threads"])


@router.post("/agui", response_class=Response, responses={200: {"content": {EVENT_STREAM: {}}}})
async def agui(request: Request, service: Served, caller: Submitter) -> Response:
    """Take an AG-UI `RunAgentInput`, and stream the answer to its last user message as AG-UI events."""
    caller.require("read")
    require_extra("agui", "AG-UI")
    from ag_ui.core import RunAgentInput

    from planray.server.agui_input import interrupts, take_input
    from planray.server.agui_output import AguiOutput

    given = await body(request, RunAgentInput)
    run = await take_input(service, caller, given)
    runs, output = service.control.runs, AguiOutput(given, run)

    async def chunks() -> AsyncIterator[str]:
        yield output.start()
        try:
            async for chunk in output.follow(runs.stream_batches(run, 0, partial(require_serving, service))):
                yield chunk
            result = await runs.status(run)
            yield output.finish(result, await interrupts(service, caller, result))
        except PlanrayError as error:
            told = described(request, error)["error"]
            yield output.fail(told["code"], told["message"])

    return StreamingResponse(chunks(), media_type=EVENT_STREAM, headers=STREAM_HEADERS)
