"""One run of an agent's loop on the stored results, through Pydantic AI's interface for durable engines.

A unit that has a result gets it. A model request or a tool call that has none stops there, as a `Pending`, and is made
only if the owner of the replay says so, which it does under a grant. Any smaller unit is simply run.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    ModelCompactMessagesId,
    ModelRequestId,
    ToolsetCallToolId,
    durable_unit_scope,
    record_durable_unit,
    replay_scope,
)

from planray.contracts.errors import ToolError
from planray.specialists.agents.hosted.records import raise_if_failure

LONGEST_STALL = 30.0
"""Seconds for which a loop may stand still, short of the calls that it made before, before it counts as changed."""
_QUIET_ROUNDS = 100
"""Rounds of the event loop with no new unit, after which the calls of one response are taken to have all arrived. One
that comes later is found by the next turn, so this decides only how many run together."""

_NAMER = JournalOperationNamer("agent")


@dataclass(eq=False)
class Pending:
    """A model request or a tool call at which the loop has stopped."""

    key: str
    operation: DurableOperation[Any, Any, Any]
    params: Any
    """A `ModelRequestParams`, a `ModelCompactMessagesParams` or a `ToolsetCallToolParams`."""
    result: asyncio.Future[None]
    """Done once the unit has a payload."""
    context: Context = field(default_factory=copy_context)

    @property
    def is_call(self) -> bool:
        return isinstance(self.operation.operation_id, ToolsetCallToolId)

    async def make(self, params: Any) -> Any:
        """Do the work, and return its payload. It has the loop's context variables, under those of this attempt."""
        context = self.context.copy()
        for variable, value in copy_context().items():
            context.run(variable.set, value)
        return await asyncio.create_task(_make(self.operation, params), context=context)


async def _make(operation: DurableOperation[Any, Any, Any], params: Any) -> Any:
    with durable_unit_scope():
        return operation.result_codec.dump(await operation.handler(params))


class Replay:
    """`start` runs the agent with a capability. Call `give` at once, and cancel `loop` to stop it."""

    def __init__(self, start: Callable[["Durability"], Coroutine[Any, Any, Any]]) -> None:
        self.pending: list[Pending] = []
        self.new_units: dict[str, Any] = {}
        """The payloads of the smaller units that this loop ran, and that the journal does not have yet."""
        self.to_approve: set[tuple[int, str]] = set()
        """The turn and id of each call for which the agent has asked for approval."""
        self._payloads: dict[str, Any] = {}
        self._unreached: set[str] = set()
        """The tool calls that have a payload, and that the loop has not come to."""
        self._counts: Counter[str] = Counter()
        self._running = 0
        self._changed = asyncio.Event()
        with replay_scope():
            self.loop = asyncio.create_task(start(Durability(self)))
        self.loop.add_done_callback(lambda _: self._changed.set())

    def agrees_with(self, payloads: dict[str, Any]) -> bool:
        """Whether the loop is where a new one would pass, if it were given these."""
        kept = all(key in payloads and payloads[key] == payload for key, payload in self._payloads.items())
        return kept and all(payloads.get(key, payload) == payload for key, payload in self.new_units.items())

    def give(self, calls: dict[str, Any], units: dict[str, Any]) -> None:
        """Add the payloads of tool calls and of other units, and let the loop go on from those that it waits for."""
        self._unreached |= calls.keys() - self._payloads.keys()
        self._payloads |= units | calls
        self.new_units = {key: payload for key, payload in self.new_units.items() if key not in units}
        for each in self.pending:
            if each.key in self._payloads and not each.result.done():
                each.result.set_result(None)

    async def settled(self, wanted: str | None = None) -> None:
        """Wait until the loop has ended, or has stopped: at the unit `wanted`, if one is named.

        Raises `ToolError` if it does not come by every call that it made before, since it might then make one again.
        """
        while not self.loop.done():
            self._changed.clear()
            self.pending = [each for each in self.pending if not each.result.done()]
            keys = [each.key for each in self.pending]
            if keys and not self._running and not self._unreached and wanted in (None, *keys):
                for _ in range(0 if wanted else _QUIET_ROUNDS):
                    await asyncio.sleep(0)
                if not self._changed.is_set():
                    return
            try:
                async with asyncio.timeout(LONGEST_STALL if keys and not self._running else None):
                    await self._changed.wait()
            except TimeoutError:
                break
        if wanted or not self.loop.done() or (self._unreached and not self.loop.exception()):
            cause = f" ({error!r})" if self.loop.done() and (error := self.loop.exception()) else ""
            raise ToolError(
                f"the agent does not make the calls that it made before{cause}; its code or its deps have changed",
                code="agent_changed",
            )

    async def unit(self, operation: DurableOperation[Any, Any, Any], params: Any) -> Any:
        key, id = self._key(operation, params), operation.operation_id
        self._changed.set()
        record_durable_unit(executed=key not in self._payloads)
        if key not in self._payloads and isinstance(id, ToolsetCallToolId | ModelRequestId | ModelCompactMessagesId):
            self.pending.append(Pending(key, operation, params, asyncio.get_running_loop().create_future()))
            await self.pending[-1].result
            self._changed.set()
        if key in self._payloads:
            self._unreached.discard(key)
            raise_if_failure(self._payloads[key])
            return self._payloads[key]
        self._running += 1
        try:
            self.new_units[key] = await _make(operation, params)
        finally:
            self._running -= 1
            self._changed.set()
        return self.new_units[key]

    def _key(self, operation: DurableOperation[Any, Any, Any], params: Any) -> str:
        """A name that does not depend on the order in which concurrent tool calls get on."""
        ctx = getattr(params, "ctx", None) or getattr(params, "run_context", None)
        name = _NAMER.operation_name(operation.operation_id).removeprefix("agent__")
        if isinstance(operation.operation_id, ToolsetCallToolId):
            name = params.name
        place = f"{ctx.run_step}/{name}/{ctx.tool_call_id or ''}" if ctx else name
        self._counts[place] += 1
        return f"{place}#{self._counts[place]}"


class Durability(BaseDurabilityCapability[Any]):
    """What is added to one run of the agent, so that its units come to a `Replay`."""

    engine_spec = DurabilityEngineSpec(
        engine_name="Planray",
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=JSON_CODEC,
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-in-durable-unit", "dynamic": "enter-never"},
    )

    def __init__(self, replay: Replay) -> None:
        super().__init__(name="agent")
        self._replay = replay

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        return _Backend(self._replay.unit)

    def _durable_opts_out(self, tool: object) -> bool:
        """Never. A `prepare` function can set `durable=False` during a run, and the call would then be no step."""
        return False

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Let the calls that need approval go on to their steps, which are marked to wait for a person."""
        self._replay.to_approve.update((ctx.run_step, call.tool_call_id) for call in requests.approvals)
        return requests.build_results(approve_all=True) if requests.approvals else None


_Unit = Callable[[DurableOperation[Any, Any, Any], Any], Awaitable[Any]]


@dataclass
class _Bound:
    operation: DurableOperation[Any, Any, Any]
    unit: _Unit

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        return self.operation.result_codec.load(await self.unit(self.operation, params))


class _Backend(DurableOperationBackend[Any]):
    def __init__(self, unit: _Unit) -> None:
        self._unit = unit

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> _Bound:
        return _Bound(operation, self._unit)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> Any:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()
