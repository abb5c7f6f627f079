"""What an executor does for an agent that has its own loop.

A *turn* replays the loop, makes the model request at which it stops, if it stops at one, and lets it go on to the next
stop. Its reply has the response, and the tool calls at which the loop then stands. A *call* replays the loop up to one
of those, makes it, and goes no further.
"""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    ModelAPIError,
    ModelMessagesTypeAdapter,
    ModelRetry,
    RequestUsage,
    ToolFailed,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.mcp import MCPToolset
from pydantic_core import to_json, to_jsonable_python

from planray.contracts.errors import PlanrayError, ToolError, TransientError
from planray.contracts.planning import AgentCall, TurnReply, TurnRequest
from planray.contracts.results import Failure
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Usage
from planray.contracts.values import fingerprint, jsonable, plain
from planray.specialists.agents.hosted import records
from planray.specialists.agents.hosted.conversation import conversation, prompt_of
from planray.specialists.agents.hosted.kept import KeptLoops
from planray.specialists.agents.hosted.replay import Durability, Pending, Replay
from planray.specialists.agents.hosted.survey import AnyAgent, Rename, leaves
from planray.specialists.agents.transcript import LONGEST_CONTEXT, Transcript
from planray.specialists.agents.turn import fitted
from planray.specialists.models.calls import Completion, ModelCall
from planray.specialists.models.messages import Prompt, redacted
from planray.specialists.models.model_name import ModelName
from planray.specialists.models.prices import price
from planray.specialists.models.provider import cost_nothing, explained
from planray.specialists.secrets import Redactor
from planray.specialists.tools.foreign_calls import did_nothing, invalid_arguments
from planray.specialists.tools.resources import Resource, resource
from planray.specialists.tools.tool import Context
from planray.specialists.tools.toolsets import deps_for, threads_awaited


@dataclass
class HostedAgent:
    agent: AnyAgent
    make_deps: Callable[[Context], Any] | None
    model: str

    async def turn(self, request: TurnRequest, ctx: Context, settings: Settings) -> ModelCall[TurnReply]:
        """Find out what the next turn is and the most that it can cost. No model is asked until it is sent."""
        async with self.replay(request, ctx, settings, {}, alone=True) as replay:
            await replay.settled()
            return _Turn(self, request, ctx, settings, replay)

    async def call(
        self, request: TurnRequest, ctx: Context, settings: Settings, key: str, args: dict[str, Any], effect: str
    ) -> Any:
        """Make the tool call `key` with `args`, the arguments that policy has allowed."""
        async with self.replay(request, ctx, settings, {}, alone=False) as replay, threads_awaited():
            await replay.settled(key)
            pending = next(each for each in replay.pending if each.key == key)
            # The tool gets deps of its own. If it could change the loop's, a kept loop would differ from a new one.
            params = replace(pending.params, ctx=replace(pending.params.ctx, deps=await self._deps(ctx)))
            raised: list[BaseException] = []
            if fingerprint(args) != fingerprint(Redactor(settings).value(_arguments(params))):
                try:
                    params = replace(params, tool_args=params.tool.args_validator.validate_python(jsonable(args)))
                except ValidationError as error:
                    raise invalid_arguments(error) from None

            async def watched(*given: Any) -> Any:
                try:
                    return await pending.params.tool.call_func(*given)
                except (ModelRetry, ToolFailed, ApprovalRequired) as error:
                    raised.append(error)
                    raise

            if hasattr(params.tool, "call_func"):
                params = replace(params, tool=replace(params.tool, call_func=watched))
            payload = await pending.make(params)
        # Only the function's own word counts: Pydantic AI also reports a timeout, or an MCP server's error, as a retry.
        return records.output_of(payload, effect == "read" or any(did_nothing(error, effect) for error in raised))

    @asynccontextmanager
    async def replay(
        self, request: TurnRequest, ctx: Context, settings: Settings, more_units: dict[str, Any], *, alone: bool
    ) -> AsyncIterator[Replay]:
        calls, units = records.recorded(request.history[request.earlier :])
        shown = redacted(request.model_copy(update={"history": request.history[: request.earlier]}), settings)
        transcript = Transcript(shown, 4 * LONGEST_CONTEXT, attach=True)
        # Given a history, Pydantic AI would go by its system prompt, which may be missing or another agent's.
        own_prompt = [ReinjectSystemPrompt[Any](replace_existing=True)] if request.earlier else []
        deps = await self._deps(ctx)
        try:
            kept = await ctx.use(self._shared)
        except Exception as error:
            raise TransientError(
                f"an MCP server of the agent did not start: {error}", code="tool_unavailable"
            ) from None

        async def start(durability: Durability) -> Any:
            return await self.agent.run(
                prompt_of(transcript.task()),
                deps=deps,
                message_history=conversation(transcript) or None,
                instructions=request.instructions or None,
                run_id=request.id,
                usage_limits=UsageLimits(request_limit=request.turns_left),
                capabilities=[durability, *own_prompt],
                infer_name=False,
            )

        async with kept.use(request.id, calls, units | more_units, lambda: Replay(start), alone=alone) as replay:
            yield replay

    def asked(self, pending: Pending, replay: Replay) -> AgentCall:
        params, toolset = pending.params, pending.operation.operation_id.toolset_id  # type: ignore[union-attr]
        name = self._renames[toolset](getattr(params.tool, "original_name", None) or params.name)
        gated = (params.ctx.run_step, params.ctx.tool_call_id) in replay.to_approve
        return AgentCall(id=pending.key, tool=name, args=_arguments(params), gated=gated)

    async def _deps(self, ctx: Context) -> Any:
        if self.make_deps:
            try:
                made = self.make_deps(ctx)
                return await made if inspect.isawaitable(made) else made
            except Exception as error:
                # Pydantic's own message would quote the deps, which are never shown to a model.
                why = invalid_arguments(error) if isinstance(error, ValidationError) else repr(error)
                raise ToolError(f"the agent's deps could not be made: {why}", code="invalid_deps") from None
        return deps_for(self.agent, ctx.deps)

    @cached_property
    def _renames(self) -> dict[str | None, Rename]:
        return {leaf.id: rename for leaf, rename in leaves(self.agent)}

    @cached_property
    def _shared(self) -> Resource[KeptLoops]:
        """An executor's loops. It also holds the agent's MCP servers open, so that they keep their state."""

        @resource
        async def shared() -> AsyncIterator[KeptLoops]:
            async with AsyncExitStack() as exits:
                for leaf, _ in leaves(self.agent):
                    if isinstance(leaf, MCPToolset):
                        await exits.enter_async_context(leaf)
                kept = KeptLoops()
                exits.push_async_callback(kept.close)
                yield kept

        return shared


def _arguments(params: Any) -> dict[str, Any]:
    """The validated arguments of a call as plain data, in the shape of the tool's schema."""
    args = {}
    for name, value in params.tool_args.items():
        try:
            args[name] = plain(value)
        except PlanrayError:
            args[name] = to_jsonable_python(value, fallback=str)
    # A function whose one parameter is a model has that model's fields as its schema.
    named = params.tool.tool_def.parameters_json_schema.get("properties", {})
    only = next(iter(args.values())) if len(args) == 1 else None
    return (
        only
        if isinstance(only, dict) and named and (args.keys().isdisjoint(named) or only.keys() == named.keys())
        else args
    )


class _Turn(ModelCall[TurnReply]):
    """A turn, bounded as any model call is. One that has no request to make has its reply already, and is free."""

    def __init__(
        self, host: HostedAgent, request: TurnRequest, ctx: Context, settings: Settings, probe: Replay
    ) -> None:
        self._host, self._request, self._ctx, self._settings = host, request, ctx, settings
        self._units = dict(probe.new_units)
        asking = next((each for each in probe.pending if not each.is_call and not probe.loop.done()), None)
        self._key = asking.key if asking else None
        self._reply = None if asking else self._reply_of(probe)
        model, text = ModelName.read(host.model, settings), ""
        if asking:
            sent = getattr(asking.params, "request_context", asking.params)
            chosen = asking.params.model_id or ""
            model = ModelName.read(chosen, settings) if ":" in chosen else model
            if longest := (sent.model_settings or {}).get("max_tokens"):
                model = replace(model, options=model.options.model_copy(update={"max_tokens": longest}))
            text = to_json([sent.messages, sent.model_request_parameters], fallback=str, bytes_mode="base64").decode()
        super().__init__(model, Prompt(text, []), lambda _: TurnReply(kind="calls"))
        if not asking:
            self.most = self.least = Usage()

    async def send(self, allowance: Usage | None = None) -> Completion[TurnReply]:
        if self._reply:
            return Completion(self._reply, Usage(), 0)
        longest = self._affordable(allowance)
        async with self._host.replay(self._request, self._ctx, self._settings, self._units, alone=True) as replay:
            await replay.settled(self._key)
            pending = next(each for each in replay.pending if each.key == self._key)
            self.delivery.leave()
            try:
                payload = await pending.make(_within(pending.params, longest))
            except ModelAPIError as error:
                self.delivery.billable = not cost_nothing(error)
                # If the agent deals with the error, a later replay must meet it too.
                payload, used = records.failure(error), None if self.delivery.billable else RequestUsage()
                replay.give({}, {pending.key: payload})
                await replay.settled()
                if replay.loop.done() and replay.loop.exception():
                    raise explained(self._model, pending.params.run_context.model, error) from None
            else:
                counted = pending.operation.result_codec.load(payload)
                used = getattr(counted, "response", counted).usage
                used = used if used.total_tokens else None
                replay.give({}, {pending.key: payload})
                await replay.settled()
            self._units |= replay.new_units | {pending.key: payload}
            reply = self._reply_of(replay)
        if used is None:
            return Completion(reply, *self._reserved(allowance, longest))
        tokens = used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
        usage = Usage(model_calls=1, tokens=used.total_tokens, cost=price(self._model, *tokens) or 0)
        usage.cached_tokens = used.cache_read_tokens
        return Completion(reply, usage, used.input_tokens)

    def _reply_of(self, replay: Replay) -> TurnReply:
        """The reply of a turn whose loop has stopped here. An error in the agent's own code keeps what was paid for."""
        if not replay.loop.done():
            calls = [self._host.asked(each, replay) for each in replay.pending if each.is_call]
            return TurnReply(kind="calls", calls=calls, units=self._units)
        try:
            result = replay.loop.result()
            if isinstance(result.output, DeferredToolRequests):
                raise ValueError("it ended with calls for someone else to make, and a task has no way to make them")
            answer = plain(result.output, "its output")
            if returns := self._request.returns:
                answer = fitted(answer if isinstance(answer, str) else to_json(jsonable(answer)).decode(), returns)
        except Exception as error:
            code = "out_of_turns" if isinstance(error, UsageLimitExceeded) else "agent_failed"
            failure = Failure(
                code=code, message=Redactor(self._settings).text(f"{type(error).__name__}: {error}")[:2000]
            )
            return TurnReply(kind="failed", failure=failure, units=self._units)
        messages = ModelMessagesTypeAdapter.dump_python(result.new_messages(), mode="json")
        text = to_json(jsonable(answer)).decode() if self._request.said and not isinstance(answer, str) else ""
        return TurnReply(kind="answer", text=text, answer=answer, units=self._units, messages=messages)


def _within(params: Any, max_tokens: int) -> Any:
    """A model request that cannot cost more than was reserved. Its retries are the Scheduler's, and not the SDK's."""
    if not hasattr(params, "model_settings"):
        return params
    return replace(params, model_settings={**(params.model_settings or {}), "max_tokens": max_tokens, "max_retries": 0})
