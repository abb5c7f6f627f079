"""The Executor: makes the calls of one specialist, to its tools and to its model. It decides nothing."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from planray.actors.execution.call_link import CallLink
from planray.actors.execution.prepared_call import ClaimDetails, PreparedCall, prepare_model_call
from planray.actors.execution.text_link import TextLink
from planray.actors.execution.worker import AttemptWorker
from planray.actors.hosting.lease import Lease
from planray.actors.mailbox import Mailbox
from planray.contracts.errors import ToolError
from planray.contracts.events import step_name
from planray.contracts.planning import TurnReply, TurnRequest
from planray.contracts.protocol import Attempt, CacheSlot
from planray.contracts.settings.core import Settings
from planray.contracts.signal_urls import SignalAddress, signal_url
from planray.contracts.tables import decoded
from planray.contracts.tools import Principal
from planray.contracts.values import Ref, filled, fingerprint, pack, stow, tables_in, unpack
from planray.specialists.tools.former_arguments import former_arguments
from planray.specialists.tools.registry import AnyTool, PoolTools
from planray.specialists.tools.signatures import Converted
from planray.specialists.tools.tool import Context, as_converted

if TYPE_CHECKING:
    from planray.specialists.models.calls import ModelCall


class Executor(AttemptWorker):
    """Runs the attempts of one pool: tool calls, reconciliations and agents' turns."""

    def __init__(
        self, mailbox: Mailbox, settings: Settings, pool_tools: PoolTools, own_process: bool, lease: Lease | None = None
    ) -> None:
        super().__init__(mailbox, settings, own_process)
        self._tools = pool_tools.tools
        self._agent = pool_tools.agent
        self._lease = lease
        self._identities: dict[str, bytes] = {}
        """For each cached tool, the part of its keys that is the same in every call."""

    def _prepare(self, attempt: Attempt, args: dict[str, Any]) -> PreparedCall | Coroutine[Any, Any, PreparedCall]:
        if attempt.own_loop and self._agent is None:
            raise ToolError(f"the agent {attempt.pool} cannot run on this host", code="tool_unavailable")
        if attempt.kind == "turn" and attempt.own_loop:
            return self._agents_turn(attempt, filled(args["request"], args))
        if attempt.kind == "turn" and "said" in args["request"]:
            text = TextLink(attempt, self._side)
            return prepare_model_call(
                lambda: self._turn(attempt.tool, filled(args["request"], args), text.add), text.close
            )
        if attempt.kind == "turn":
            return prepare_model_call(lambda: self._turn(attempt.tool, filled(args["request"], args)))
        tool = self._tools.get(attempt.tool)
        if tool is None:
            raise ToolError(f"the pool {attempt.pool} has no tool called {attempt.tool}", code="tool_unavailable")
        if attempt.own_loop:
            # The agent has converted them already, with the tool's own validator, unless a person has changed them.
            given = filled(args["args"], args)
            converted = tool.convert(given) if args["edited"] else as_converted(tool, given)
        else:
            converted = tool.convert(args)
        link = CallLink(attempt, self._side)
        ctx = self._context(attempt, link)
        if attempt.kind == "reconcile":
            reconciler = tool.reconciler
            if reconciler is None:
                raise ToolError(f"{attempt.tool} has no reconciler", code="tool_unavailable")
            kwargs = converted.kwargs | tool.function.bound
            call = PreparedCall(lambda _: reconciler(kwargs, ctx), reconciler.is_async, notes=ctx.notes, link=link)
            if (tool.spec.returns or {}).get("type", "null") != "null":
                # A reconciler that ends in `records.get(key)` returns None for a missing write. If that counted as the
                # tool's result, the write would be reported as applied.
                call.if_none = ToolError("the reconciler returned None, neither a result nor NOT_APPLIED")
            return call

        def invoke(_: object) -> Any:
            if self._lease and tool.writes:
                self._lease.require()
            if attempt.own_loop and self._agent:
                request = TurnRequest.model_validate(filled(args["request"], args))
                return self._agent.call(request, ctx, self._settings, args["call"], converted.plain(), tool.spec.effect)
            return tool.invoke(converted.kwargs, ctx)

        call = PreparedCall(invoke, attempt.own_loop or tool.function.is_async, tool.writes, notes=ctx.notes, link=link)
        call.heartbeat = tool.declared.heartbeat
        if attempt.claim:
            blobs: dict[str, bytes] = {}
            self._describe(call.claim, tool, converted, blobs)
            # The journal already has what arrived by reference and was not changed by conversion.
            refs = [*attempt.args.values(), *(table.data for table in tables_in(attempt.args))] if blobs else ()
            known = {getattr(value, "digest", None) for value in refs}
            call.claim.blobs = {digest: data for digest, data in blobs.items() if digest not in known}
            if tool.declared.cache and not ctx.reply:
                call.claim.cache = self._cache_slot(attempt, tool, call.claim.args, tool.declared.cache)
        return call

    def _describe(self, claim: ClaimDetails, tool: AnyTool, converted: Converted, blobs: dict[str, bytes]) -> None:
        """Give the claim its arguments, and its fingerprints where the Orchestrator cannot work them out from those."""
        plain = converted.plain()
        whole = self._redactor.value(plain)
        claim.args = _stowed(whole, blobs)
        # A reference stands for bytes, in which the order of keys counts. Only a write pays to look past it.
        large = {name: whole[name] for name, value in claim.args.items() if type(value) is Ref and tool.writes}
        if large or converted.stated_defaults:
            compared = {name: value for name, value in claim.args.items() if name not in converted.stated_defaults}
            claim.fingerprint = fingerprint([tool.name, compared | large])
            claim.former = fingerprint([tool.name, claim.args])
        if (former := former_arguments(converted, plain)) is not None:
            claim.former = fingerprint([tool.name, _stowed(self._redactor.value(former), {})])

    def _cache_slot(self, attempt: Attempt, tool: AnyTool, args: dict[str, Any], lifetime: float) -> CacheSlot:
        """The key has all that the tool can see of its call: `caller` is the tenant, the principal and the deps."""
        if tool.name not in self._identities:
            spec = tool.spec
            self._identities[tool.name] = pack([spec.name, spec.signature(), spec.returns, spec.version, lifetime])
        key = hashlib.sha256(pack([self._identities[tool.name], attempt.caller, args])).hexdigest()
        return CacheSlot(key=key, run=attempt.run, lifetime=lifetime)

    def _context(self, attempt: Attempt, link: CallLink | None) -> Context:
        principal, deps = unpack(attempt.caller) if attempt.caller else ({}, None)
        server, key = self._settings.server, attempt.signal_key
        return Context(
            attempt.key,
            attempt.run,
            step_name(attempt.step),
            attempt.number,
            resources=self._runner.resources,
            reply=attempt.reply,
            _signal_url=lambda name: signal_url(server.address, key, SignalAddress(attempt.run, attempt.uid, name)),
            principal=Principal(**principal),
            deps=deps,
            saved=decoded(attempt.saved),
            link=link,
        )

    async def _agents_turn(self, attempt: Attempt, request: dict[str, Any]) -> PreparedCall:
        """The agent's code runs to find out what the turn is, so that is done on the tools' loop, with a timeout."""
        assert self._agent
        finding = self._agent.turn(TurnRequest.model_validate(request), self._context(attempt, None), self._settings)
        found = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(finding, self._runner.resources.loop))
        turn = await asyncio.wait_for(found, attempt.timeout)
        return await prepare_model_call(lambda: turn)

    def _turn(
        self, model: str, request: dict[str, Any], on_text: Callable[[str], None] | None = None
    ) -> "ModelCall[TurnReply]":
        from planray.specialists.agents.turn import prepare_turn

        return prepare_turn(model, TurnRequest.model_validate(request), self._settings, on_text)


def _stowed(args: dict[str, Any], blobs: dict[str, bytes]) -> dict[str, Any]:
    return {name: stow(value, blobs, f"args.{name}") for name, value in args.items()}
