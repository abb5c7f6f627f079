"""Plan memory: what earlier runs of a goal can tell the planner about the next one.

It reads ended runs from the journal whenever it is asked something, so it also learns from runs that ended in another
process or just before a crash. It keeps nothing that untrusted text may have influenced, because that would carry a
prompt injection into later runs.
"""

import asyncio
import builtins
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.events import AttemptEnded, AttemptStarted, Event, PlanCommitted, RunCreated, WaitClosed
from planray.contracts.plan import Plan
from planray.contracts.planning import Advice
from planray.contracts.values import fingerprint, pack, to_json
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.plan_memory import Memories, Note, Remembered
from planray.runtime.state.fold import replay
from planray.runtime.state.run_state import RunState

EXAMPLES = 2
LESSONS = 4
EXAMPLE_BYTES = 4000
"""A longer plan is reused, but is not shown to a planner."""


class Memory:
    """A home's plans that worked, lessons from failures and standing preferences, kept apart for each tenant."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._memories: Memories | None = None
        self._opening = asyncio.Lock()

    async def close(self) -> None:
        if self._memories:
            await self._memories.close()

    async def list(self, tenant: str = "default") -> builtins.list[Remembered]:
        """All that is remembered, oldest first."""
        await self.learn()
        return await (await self._store()).all(tenant)

    async def prefer(self, text: str, tenant: str = "default") -> None:
        """Add a standing preference, which the planner is told with every goal."""
        if not (text := text.strip()):
            raise PlanrayError("invalid_argument", "the preference is empty")
        preference = Remembered(tenant=tenant, kind="preference", text=text)
        await (await self._store()).keep([Note(fingerprint(text), preference)])

    async def clear(self, tenant: str = "default", *, id: int | None = None) -> int:
        """Forget everything, or the one memory `id`. Returns how many went."""
        await self.learn()
        return await (await self._store()).clear(tenant, id)

    async def expect(self, run: str, untrusted_tools: Collection[str]) -> None:
        """Note a new run of a goal, so that `learn` reads it once it has ended."""
        await (await self._store()).expect(run, untrusted_tools)

    async def recall(self, created: RunCreated, signatures: Mapping[str, Any]) -> tuple[Plan | None, Advice]:
        """The plan to reuse for a new run, if there is one, and the advice for its planner."""
        assert created.goal
        await self.learn()
        store, tenant, goal = await self._store(), created.principal.tenant, created.goal.objective
        preferences = [memory.text for memory in await store.all(tenant, "preference") if memory.text]
        plans = [memory.plan for memory in await store.similar(tenant, "plan", goal, 4 * EXAMPLES) if memory.plan]
        examples = {data: plan for plan in plans if len(data := pack(plan)) <= EXAMPLE_BYTES}
        advice = Advice(
            examples=[*examples.values()][:EXAMPLES],
            lessons=[memory.text for memory in await store.similar(tenant, "lesson", goal, LESSONS) if memory.text],
            preferences=preferences,
        )
        return await store.plan(tenant, _keys(created, signatures, preferences)), advice

    async def learn(self) -> None:
        """Take in the runs of goals that have ended since the last time."""
        if not self._journal.has_memories():
            return
        store = await self._store()
        expected = await store.expected()
        for run in await self._journal.index.ended(expected):
            events, notes = await self._journal.log.stored(run), []
            # A run that cannot be read teaches nothing, and must not keep later goals from being planned.
            with suppress(Exception):
                notes = [*_notes(replay(run, events, self._journal.blobs.read), list(events), expected[run])]
            await store.keep(notes, run)

    async def _store(self) -> Memories:
        async with self._opening:
            if self._memories is None:
                self._memories = await self._journal.open_memories()
            return self._memories


def _keys(created: RunCreated, signatures: Mapping[str, Any], preferences: Sequence[str]) -> tuple[str, str]:
    """A goal's two keys: one for a plan that works with any input values, and one for these values only."""
    assert created.goal
    goal = created.goal
    situation = [goal.objective.split(), goal.constraints, goal.success, signatures, [*preferences]]
    return fingerprint([situation, sorted(created.inputs)]), fingerprint([situation, created.inputs])


def _notes(state: RunState, events: Sequence[Event], untrusted_tools: Collection[str]) -> Iterator[Note]:
    created = state.created
    if created.goal is None or state.goal != created.goal or state.status == "cancelled":
        return
    goal = created.goal.objective
    about: dict[str, Any] = {"tenant": created.principal.tenant, "goal": goal, "run": state.id}
    signatures = state.blobs.get(created.tools)
    general, exact = _keys(created, signatures, created.advice.preferences if created.advice else [])
    versions = [event.version for event in events if isinstance(event, PlanCommitted)]
    own = [version for version in versions if not version.scope]
    trusted = not any(version.untrusted for version in versions)
    steered = any(
        isinstance(event, WaitClosed) and (event.verdict in ("answered", "denied") or event.value) for event in events
    )

    if state.status == "succeeded" and len(own) == 1 and own[0].by_planner:
        if trusted and not steered:
            key = general if _suits_other_inputs(own[0].plan, created) else exact
            yield Note(key, Remembered(kind="plan", plan=own[0].plan, **about))
        return
    if own and own[0].author == "memory":
        yield from (Note(key, Remembered(kind="plan", **about)) for key in (general, exact))
    if trusted and (failures := _failures(events, untrusted_tools, bool(state.untrusted))):
        ending = "A revised plan worked" if state.status == "succeeded" else f"The run ended {state.status}"
        text = f"For the goal {goal[:200]!r}: {'; '.join(failures[:3])}. {ending}."
        yield Note(fingerprint(text), Remembered(kind="lesson", text=text, **about))


def _suits_other_inputs(plan: Plan, created: RunCreated) -> bool:
    """Whether the plan reads every input, and has none of their values written into it."""
    assert created.goal
    data = plan.data()
    text = to_json([data["steps"], data.get("output"), data.get("success"), data.get("stop_when")])
    for name, value in created.inputs.items():
        if not re.search(rf"""inputs(\.|\[\\?["']){re.escape(name)}(?!\w)""", text):
            return False
        for literal in _literals(value):
            written = re.compile(rf"(?<![\w.]){re.escape(literal)}(?!\w)")
            if written.search(text) and not written.search(created.goal.objective):
                return False
    return True


def _literals(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _literals(member)
    elif value is not None and not isinstance(value, bool) and len(text := to_json(value).strip('"')) > 1:
        yield text


def _failures(events: Sequence[Event], untrusted_tools: Collection[str], marked: bool) -> list[str]:
    """How each call that never worked failed last. If the run took in untrusted content, give only error codes."""
    tools = {event.step: event.tool for event in events if isinstance(event, AttemptStarted) and event.kind == "call"}
    errors = {event.step: event.error for event in events if isinstance(event, AttemptEnded) and event.step in tools}
    quotable = not marked and not any(tool in untrusted_tools for tool in tools.values())
    lines = [
        f"{tools[step]} failed with {error.code}" + (f" ({error.message[:200]})" if quotable else "")
        for step, error in errors.items()
        if error
    ]
    return [*dict.fromkeys(lines)]
