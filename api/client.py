"""A server's runs, with the methods of a Runtime's. Bodies are msgpack, so values arrive exactly as they were."""

import os
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from planray.arguments import BudgetLike, GoalLike, PlanLike, Returns, one_of
from planray.authoring.built import BuiltPlan, built, python_lines
from planray.contracts.decisions import Decision, Signal
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event
from planray.contracts.files import File
from planray.contracts.fleet import Fleet, UsageReport
from planray.contracts.plan import PLAN_NAME, Plan, PlanVersion, Step
from planray.contracts.planning import Goal
from planray.contracts.records import restore
from planray.contracts.results import Checkpoint, Pruned, Result, RunSummary
from planray.contracts.schedules import Schedule
from planray.contracts.stream import Provisional
from planray.contracts.threads import Busy, Message, ThreadSummary
from planray.contracts.tools import ToolSpec
from planray.contracts.values import plain
from planray.http_transport import HttpTransport
from planray.run_handle import Run
from planray.thread_handle import Thread

if TYPE_CHECKING:
    from planray.runtime.engine.preflight import Preflight

_PAGE = 1000


class Client:
    """Submits to `planray serve`, and reads and decides its runs. Use it with `async with`.

    `url` and `token` default to `PLANRAY_SERVER` and `PLANRAY_TOKEN`; for a server on this machine, the token in the
    home will do. Once the server has answered, a read waits up to `patience` seconds for it to come back.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 120) -> None:
        if not (url := url or os.environ.get("PLANRAY_SERVER")):
            raise PlanrayError("invalid_argument", "name the server, with its URL or PLANRAY_SERVER")
        self._transport = HttpTransport(url, token, patience)
        self._backend = _ServedRuns(self._transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def submit(
        self,
        plan: "PlanLike | None" = None,
        *,
        goal: GoalLike | None = None,
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        review: bool = False,
        budget: BudgetLike | None = None,
        priority: int = 0,
        deps: Any = None,
        cache: bool = True,
    ) -> Run:
        """The run is on the server's disk when this returns. With an `id`, it is safe to send again."""
        python = built(plan)
        body = {
            "goal": one_of(plan, goal),
            "plan": _sendable(python or plan),
            "inputs": _inputs_for(python, inputs),
            "id": id,
            "review": review,
            "budget": plain(budget, "budget"),
            "priority": priority,
        }
        if not cache:
            body["cache"] = False
        if deps is not None:
            body["deps"] = plain(deps, "deps")
        with python_lines(python):
            return Run(self._backend, (await self._transport.send("POST", "runs", body))["run"], python)

    async def chat(
        self,
        message: str,
        *,
        thread: str,
        specialist: str | None = None,
        returns: Any = None,
        files: Sequence[File] = (),
        busy: Busy = "queue",
        id: str | None = None,
        budget: BudgetLike | None = None,
        deps: Any = None,
    ) -> Run:
        """Add a message to a thread of this token's principal. With an `id`, it is safe to send again."""
        answer = Returns.of(returns)
        body = {"text": message, "files": files, "specialist": specialist, "returns": answer.schema, "busy": busy}
        body = plain(body | {"id": id, "budget": budget, "deps": deps}, "chat")
        accepted = await self._transport.send("POST", f"{_thread(thread)}/messages", body)
        return Run(self._backend, accepted["run"], answer)

    async def thread(self, name: str) -> Thread:
        """The thread called `name`. Raises `unknown_thread` if this token's principal has none."""
        served = _ServedThread(self._transport, _thread(name))
        await served.messages(last=1)
        return Thread(served, name)

    async def threads(self, *, limit: int | None = None) -> list[ThreadSummary]:
        """The threads of this token's principal, the one that last had a message first."""
        found = await self._transport.get("threads", limit=2**31 - 1 if limit is None else limit)
        return [ThreadSummary.model_validate(each) for each in found]

    async def resume(self, id: str, *, budget: BudgetLike | None = None, accept_changes: bool = False) -> Run:
        """Have the server carry on with a run. `budget` replaces the limits it names, within the server's own."""
        body = {"budget": plain(budget, "budget"), "accept_changes": accept_changes}
        await self._transport.send("POST", _path(id, "resume"), body)
        return Run(self._backend, id)

    async def get(self, id: str) -> Run:
        """The run called `id`. Raises `unknown_run` if the tenant has none."""
        # Listing after a run fails if the run is unknown, and is cheaper than its status, which replays its events.
        await self._transport.get("runs", after=id, limit=1)
        return Run(self._backend, id)

    async def runs(
        self, status: str | Collection[str] | None = None, *, limit: int | None = None, after: str | None = None
    ) -> list[RunSummary]:
        """The tenant's runs, newest first. For the next page, `after` is the id of the last run of this one."""
        statuses = [name.strip().lower() for name in ([status] if isinstance(status, str) else status or ())]
        found: list[RunSummary] = []
        while limit is None or len(found) < limit:
            size = _PAGE if limit is None else min(limit - len(found), _PAGE)
            page = await self._transport.get("runs", status=statuses, limit=size, after=after)
            found += map(RunSummary.model_validate, page["runs"])
            if (after := page["next"]) is None:
                break
        return found

    async def check(self, plan: "PlanLike", inputs: Mapping[str, Any] | None = None) -> "Preflight":
        """Validate a plan against the server's tools. Raises `InvalidPlan` with every problem at once."""
        from planray.runtime.engine.preflight import Preflight

        python = built(plan)
        body = {"plan": _sendable(python or plan), "inputs": _inputs_for(python, inputs)}
        with python_lines(python):
            return Preflight.model_validate(await self._transport.send("POST", "check", body))

    async def plan(self, goal: GoalLike, inputs: Mapping[str, Any] | None = None) -> Plan:
        """The plan that the server's planner proposes for a goal. No step runs."""
        body = {"goal": one_of(None, goal), "inputs": plain(inputs or {}, "inputs")}
        return Plan.model_validate(await self._transport.send("POST", "plan", body))

    async def tools(self) -> list[ToolSpec]:
        """The tools that this token's plans may call."""
        return [ToolSpec.model_validate(spec) for spec in await self._transport.get("tools")]

    async def schedule(
        self,
        name: str,
        plan: "PlanLike | None" = None,
        *,
        cron: str,
        goal: GoalLike | None = None,
        inputs: Mapping[str, Any] | None = None,
        timezone: str = "UTC",
        overlap: Literal["skip", "queue", "allow"] = "skip",
        catch_up: float | str = "1h",
    ) -> Schedule:
        """Have the server run a plan or a goal at the times of `cron`, as this token's principal."""
        python = built(plan)
        body = {"goal": one_of(plan, goal), "plan": _sendable(python or plan), "inputs": _inputs_for(python, inputs)}
        body |= {"cron": cron, "timezone": timezone, "overlap": overlap, "catch_up": catch_up}
        with python_lines(python):
            return Schedule.model_validate(await self._transport.send("PUT", _schedule(name), body))

    async def schedules(self) -> list[Schedule]:
        """The tenant's schedules, each with its next and last firing."""
        return [Schedule.model_validate(each) for each in await self._transport.get("schedules")]

    async def pause_schedule(self, name: str, paused: bool = True) -> None:
        """Stop a schedule from firing or, with `paused` false, let it again."""
        await self._transport.send("POST", f"{_schedule(name)}/{'pause' if paused else 'resume'}", {})

    async def unschedule(self, name: str) -> None:
        await self._transport.send("DELETE", _schedule(name), {})

    async def scale(self, specialist: str, n: int) -> None:
        """Give a specialist's pool `n` executors."""
        await self._transport.send("PUT", f"pools/{_segment(specialist, 'specialist')}", {"executors": n})

    async def servers(self) -> Fleet:
        """The servers with their leases and the tenant's runs, and those of its runs that no server can take."""
        return Fleet.model_validate(await self._transport.get("servers"))

    async def usage(self, *, days: int = 30, tenant: str | None = None) -> UsageReport:
        """The tenant's spend by model and day, and how its budget stands. The home's own token sees all tenants."""
        return UsageReport.model_validate(await self._transport.get("usage", days=days, tenant=tenant))

    async def prune(self, older_than: float | str | timedelta = 0) -> Pruned:
        """Delete the tenant's runs that ended at least `older_than` ago."""
        age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        return Pruned.model_validate(await self._transport.send("POST", "prune", {"older_than": age}))


class _ServedRuns:
    """The backend of a `Run`. It ignores every `by`, because the server records the token's principal."""

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport

    async def status(self, run: str) -> Result:
        return Result.model_validate(await self._transport.get(_path(run)))

    async def result(self, run: str) -> Result:
        while True:
            if result := await self._transport.get(_path(run, "result")):
                return Result.model_validate(result)

    def entries(self, run: str, after: int, follow: bool) -> AsyncIterator[tuple[int, Event]]:
        return self._entries(_path(run, "events"), after, follow)

    def stream(self, run: str, after: int) -> AsyncIterator[tuple[int | None, Event | Provisional]]:
        return self._entries(_path(run, "stream"), after, follow=True)

    async def _entries(self, path: str, after: int, follow: bool) -> AsyncIterator[tuple[Any, Any]]:
        while True:
            seen = after
            async for entry in self._transport.stream(path, after, follow):
                number = entry.pop("number")
                after = number or after
                yield number, restore(entry.pop("type"), entry)
            # The caller may have answered a wait after the server closed the stream, which makes the run active again.
            # So stop only after a stream that had nothing new.
            if not follow or after == seen:
                return

    async def versions(self, run: str) -> list[PlanVersion]:
        return [PlanVersion.model_validate(each) for each in await self._transport.get(_path(run, "versions"))]

    async def checkpoints(self, run: str) -> list[Checkpoint]:
        return [Checkpoint.model_validate(each) for each in await self._transport.get(_path(run, "checkpoints"))]

    async def view(self, run: str, whole: bool) -> dict[str, Any]:
        return dict(await self._transport.get(_path(run, "view"), whole=whole))

    async def launch(self, run: str) -> dict[str, Any]:
        return {}  # Its tools and settings are the server's, whose files a client is not told about.

    async def decide(self, run: str, decision: Decision) -> None:
        if isinstance(decision, Signal):
            query = "" if decision.id is None else f"?id={quote(decision.id, safe='')}"
            path = _path(run, "signals", _segment(decision.name, "signal"))
            await self._transport.send("POST", path + query, decision.value)
            return
        fields = {name: value for name, value in decision if name != "by"}
        await self._transport.send("POST", _path(run, decision.type), fields)

    async def amend(self, run: str, plan: "PlanLike | None", goal: Goal | None, by: str) -> None:
        await self._transport.send("POST", _path(run, "amend"), {"plan": _sendable(plan), "goal": goal})

    async def rollback(self, run: str, to: str | None, by: str) -> Result:
        return Result.model_validate(await self._transport.send("POST", _path(run, "rollback"), {"to": to}))

    async def fork(self, run: str, at: str | None, id: str | None, by: str) -> str:
        return str((await self._transport.send("POST", _path(run, "fork"), {"at": at, "id": id}))["run"])

    async def retry(self, run: str, by: str) -> str:
        return str((await self._transport.send("POST", _path(run, "retry"), {}))["run"])


class _ServedThread:
    def __init__(self, transport: HttpTransport, path: str) -> None:
        self._transport, self._path = transport, path

    async def messages(self, last: int | None) -> list[Message]:
        return [Message.model_validate(each) for each in await self._transport.get(self._path, last=last)]

    async def delete(self) -> None:
        await self._transport.send("DELETE", self._path, {})


def _thread(name: str) -> str:
    return f"threads/{_segment(name, 'thread')}"


def _path(run: str, *rest: str) -> str:
    return "/".join(["runs", _segment(run, "run"), *rest])


def _schedule(name: str) -> str:
    return f"schedules/{_segment(name, 'schedule')}"


def _segment(name: str, kind: str) -> str:
    """`name` as one part of a path, so that it cannot lead to another route."""
    if "/" in name or not name.strip(".") or not name.isprintable():
        raise PlanrayError(f"unknown_{kind}", f"there is no {kind} {name!r}")
    return quote(name, safe="")


def _inputs_for(python: BuiltPlan | None, inputs: Mapping[str, Any] | None) -> Any:
    return python._converted_inputs(inputs or {}) if python else plain(inputs or {}, "inputs")


def _sendable(plan: "PlanLike | None") -> Any:
    """A plan's data or, for a file, which is read here, its text, so that problems come back with their lines."""
    if plan is None:
        return None
    if isinstance(plan, Plan | Step | BuiltPlan):
        return plan.data()
    if isinstance(plan, list | tuple):
        return plain([step.data() if isinstance(step, Step) else step for step in plan], "plan")
    if isinstance(plan, Mapping):
        steps = plan.get("steps")
        return plain({**plan, "steps": _sendable(steps)} if isinstance(steps, list) else plan, "plan")
    from planray.runtime.language.source import Source, read_file

    if isinstance(plan, str) and "\n" in plan:
        raise PlanrayError("invalid_argument", "a plan given as text is the path of its file; parse this one first")
    if isinstance(plan, str) and re.fullmatch(PLAN_NAME, plan) and not Path(plan).is_file():
        return plan  # It can only be one of the server's named plans.
    source = read_file(plan) if isinstance(plan, str | Path) else plan
    return source.text if isinstance(source, Source) else plain(source, "plan")
