"""Planray as an MCP server. Each call is a run under its caller's policy, and returns when that ends or must wait."""

import asyncio
import base64
import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types import (
    INVALID_REQUEST,
    CallToolRequestParams,
    CallToolResult,
    ContentBlock,
    ImageContent,
    ListToolsResult,
    TextContent,
)

import planray
from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.events import StepFinished, step_name
from planray.contracts.files import File
from planray.contracts.results import ACTIVE, ENDED, Result, Wait
from planray.contracts.tools import stated_defaults
from planray.contracts.values import jsonable, to_json
from planray.runtime import clock
from planray.runtime.language.spelling import choice
from planray.runtime.language.undeclared import undeclared_in_call
from planray.runtime.language.validator import check_arguments
from planray.server import schemas
from planray.server.lifecycle import stopping_error
from planray.server.mcp_offers import RUN_PLAN, RUN_STATUS, offers
from planray.server.mcp_runs import SLOW, keyed_run, run_for
from planray.server.service import Service
from planray.server.tokens import Caller
from planray.specialists.mcp.calls import KEY_FIELD

PROGRESS_INTERVAL = 1.0
PATIENCE = 50.0
"""How long a call lasts if its client takes no progress. Most clients give up after a minute without any."""
LISTED_WAITS = 20

_INSTRUCTIONS = (
    "Each call is a run. One that needs a person returns at once, with the status `waiting`: do not ask for it again. "
    f"Tell the user where to decide, and later read the result with {RUN_STATUS.name}. You cannot approve it."
)
_COMMANDS = {"question": "answer", "outcome_unknown": "resolve", "signal": "signal"}
_WAITS = {
    "timer": "{step} sleeps until {at}.",
    "signal": "{step} waits for a signal. See: {at}",
    "budget": "{step} waits: {message}.",
}
_FOR_A_PERSON = "{step} waits for a person: {message}. They decide at: {at}"

Request = ServerRequestContext[Any, Any]


class Gateway:
    """One caller's MCP server. `page` is the address of the web page, if there is one; `explain` words a refusal."""

    def __init__(self, service: Service, caller: Caller, page: str | None, explain: Callable[[PlanrayError], str]):
        self._service, self._caller, self._page, self._explain = service, caller, page, explain
        self.server: Server[Any] = Server(
            "planray",
            version=planray.__version__,
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def _list(self, request: Request, params: object) -> ListToolsResult:
        try:
            return ListToolsResult(tools=list(offers(self._service, self._caller).values()))
        except PlanrayError as error:
            raise MCPError(INVALID_REQUEST, self._explain(error)) from None

    async def _call(self, request: Request, params: CallToolRequestParams) -> CallToolResult:
        try:
            return await self._answer(request, params.name, params.arguments or {})
        except PlanrayError as error:
            return CallToolResult(content=[TextContent(text=self._explain(error))], is_error=True)

    async def _answer(self, request: Request, name: str, args: dict[str, Any]) -> CallToolResult:
        service, caller = self._service, self._caller
        offered = offers(service, caller)
        if name not in offered:
            raise PlanrayError("unknown_tool", f"there is no tool {name!r:.80} ({choice(name, offered, 'tools')})")
        if problems := check_arguments(offered[name].input_schema, args):
            raise InvalidPlan(problems)
        await service.lifecycle.unless_stopping(service.lifecycle.started.wait())
        if name == RUN_STATUS.name:
            run = await service.own_run(caller, args["run"])
            return self._told(args["run"], await service.control.runs.status(run))
        if service.lifecycle.stopping.is_set():
            raise stopping_error()

        wanted, ended, named_by_call = await self._submission(name, args), False, False
        if wanted.id is None and (key := (request.meta or {}).get(KEY_FIELD)):
            wanted.id = keyed_run(caller, key)
        elif wanted.id is None:
            named_by_call = True
            wanted.id, ended = await run_for(service, caller, [name, self._without_stated_defaults(name, args)])
        # A client that disconnects cancels this task, and a submission must not be left half made.
        id = await asyncio.shield(self._submit(wanted, named_by_call))
        result = await self._followed(request, await service.own_run(caller, id))
        return self._told(id, result, repeated=ended)

    async def _submission(self, name: str, args: dict[str, Any]) -> schemas.Submission:
        """The plan for a call. A model wrote it, so an argument that its tool does not declare is an error."""
        if name == RUN_PLAN.name:
            check = schemas.Check(plan=args["plan"], inputs=args.get("inputs", {}))
            named = self._is_configured(check.plan)
            if not named and (warnings := (await self._service.check(self._caller, check)).warnings):
                raise PlanrayError("invalid_plan", "\n".join(warnings))
            return schemas.Submission(plan=check.plan, inputs=check.inputs, id=args.get("id"))
        if name in self._service.control.settings.plans:
            return schemas.Submission(plan=name, inputs=args)
        if problems := list(undeclared_in_call(self._service.control.catalog[name], args)):
            raise InvalidPlan(problems)
        step = {"id": "call", "tool": name, "args": _literal(args)}
        return schemas.Submission(plan={"objective": f"Call {name}", "steps": [step], "output": "${call}"})

    async def _submit(self, wanted: schemas.Submission, named_by_call: bool) -> str:
        try:
            return (await self._service.submit(self._caller, wanted, by_model=not self._is_configured(wanted.plan)))[0]
        except PlanrayError as error:
            if error.code == "id_taken" and named_by_call and wanted.id:
                return wanted.id  # It is the retry of an equal call, or that call stated other defaults.
            raise

    def _without_stated_defaults(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        spec = None if self._is_configured(name) else self._service.control.catalog.get(name)
        needless = stated_defaults(spec, args) if spec else ()
        return {key: value for key, value in args.items() if key not in needless}

    def _is_configured(self, plan: object) -> bool:
        return isinstance(plan, str) and plan in self._service.control.settings.plans

    async def _followed(self, request: Request, run: str) -> Result:
        """The run once it has ended or can only wait. Meanwhile the client is told of the steps that finish."""
        runs, began = self._service.control.runs, clock.monotonic()
        takes_progress = "progress_token" in (request.meta or {})
        ending = asyncio.create_task(self._service.lifecycle.unless_stopping(runs.result(run)))
        seen, finished, latest = 0, 0, ""
        try:
            while not (await asyncio.wait([ending], timeout=PROGRESS_INTERVAL))[0]:
                seconds = clock.monotonic() - began
                if (await runs.head(run)).status == "waiting":
                    # `result` stays through a timer, which may be days long.
                    waiting = await runs.status(run)
                    if all(
                        (wait.expires or 0) > clock.now() + SLOW for wait in waiting.waiting if wait.kind == "timer"
                    ):
                        return waiting
                if not takes_progress:
                    if seconds > PATIENCE:
                        return await runs.status(run)
                    continue
                async for number, event in runs.entries(run, seen, False):
                    seen = number
                    if isinstance(event, StepFinished):
                        finished, latest = finished + 1, f"; the last was {step_name(event.step)}"
                # Progress must rise each time, and a run's total is not known, so it counts seconds.
                await request.session.report_progress(round(seconds, 1), None, f"Steps finished: {finished:,}{latest}")
            return ending.result()
        finally:
            ending.cancel()

    def _told(self, id: str, result: Result, *, repeated: bool = False) -> CallToolResult:
        waits = [self._shown(id, wait) for wait in result.waiting[:LISTED_WAITS]]
        content: list[ContentBlock] = []
        lines = []
        if isinstance(result.output, File) and result.output.media_type.startswith("image/"):
            data = base64.b64encode(result.output.data).decode()
            content.append(ImageContent(data=data, mime_type=result.output.media_type))
        elif result.status == "succeeded" or result.output is not None:
            content.append(TextContent(text=result.output if type(result.output) is str else to_json(result.output)))
        if result.status != "succeeded":
            lines.append(f"The run {id} has the status {result.status}.")
        if result.error:
            lines.append(result.error.message)
        lines += [_WAITS.get(wait["kind"], _FOR_A_PERSON).format_map(wait) for wait in waits]
        if result.status not in ENDED:
            later = "It goes on" if result.status in ACTIVE else "It is not done yet"
            lines.append(f"{later}. Read its result later with {RUN_STATUS.name}; calling again starts nothing new.")
        if repeated:
            lines.append(
                f"This is the result of an equal, earlier call, the run {id}. Nothing was done now. "
                f"To do it once more, use {RUN_PLAN.name} with a new `id`."
            )
        if lines:
            content.append(TextContent(text="\n".join(lines)))
        data_of_run = {"run": id, "status": result.status, "output": result.output, "error": result.error}
        return CallToolResult(
            content=content,
            structured_content=jsonable(data_of_run | {"waiting": waits}),
            is_error=result.status in ENDED and result.status != "succeeded",
        )

    def _shown(self, id: str, wait: Wait) -> dict[str, Any]:
        if wait.kind == "timer":
            at = datetime.fromtimestamp(wait.expires or 0, UTC).isoformat(timespec="seconds")
        elif self._page:
            at = f"{self._page}#{urlencode({'run': id})}"
        elif wait.kind == "budget":
            at = "planray usage"
        else:
            at = shlex.join(["planray", _COMMANDS.get(wait.kind, "approve"), id, wait.signal or wait.id])
        return wait.model_dump(include={"id", "kind", "step", "tool", "message"}) | {"at": at}


def _literal(value: Any) -> Any:
    """`value` as a plan must write it so that none of its text is taken for an expression."""
    if isinstance(value, dict):
        return {_literal(key): _literal(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_literal(member) for member in value]
    return value.replace("${", "$${") if isinstance(value, str) else value
