"""The kills on Planray. One runtime on Ray serves every actor kill, and resumes the runs whose process was killed."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.crash import audit, tools
from benchmarks.crash.kills import Kill, Trial, judged, strike, until
from benchmarks.crash.service import PATIENCE, Service
from planray import Run, Runtime

ROOT = Path(__file__).parents[2]
ROLES = {"orchestrator", "scheduler", "executor", "replanner"}


async def trials(kills: list[Kill], scratch: Path) -> AsyncIterator[Trial]:
    async with Runtime(tools=[tools.__name__], home=scratch / "home", config={}) as runtime:
        await runtime.scale("default", 1)
        rig = Rig(runtime, scratch)
        for kill in kills:
            for lookup in (True, False):
                async with asyncio.timeout(2 * PATIENCE):
                    trial = await rig.trial(kill, lookup)
                yield trial


class Rig:
    def __init__(self, runtime: Runtime, scratch: Path) -> None:
        assert runtime._host
        self._runtime = runtime
        self._host = runtime._host
        self._scratch = scratch

    async def trial(self, kill: Kill, lookup: bool) -> Trial:
        id = f"{'lookup' if lookup else 'blind'}-{kill.number}"
        service = Service(self._scratch / id)
        service.arm(kill.moment)
        await self._all_actors()
        crash = self._kill_group if kill.target == "group" else self._kill_actor
        run, killed_at = await crash(id, tools.plan(service, lookup), kill, service)

        unknown, violations = [], []
        while True:
            result = await run.result()
            events = [event async for event in run.events(follow=False)]
            violations += audit.doubts(result, events, service)
            if not result.waiting:
                break
            unknown += audit.listed(result)
            receipts = service.receipts()
            for wait in result.waiting:
                await run.resolve(wait, applied=wait.step in receipts, output=receipts.get(wait.step))

        trial = judged("Planray", lookup, kill, service, killed_at, result.status == "succeeded")
        trial.unknown = unknown
        trial.violations += [*violations, *audit.ending(trial, result, events, service)]
        # With no lookup, the work waits for a person, so there is nothing of Planray's to time.
        if kill.target == "executor" and lookup:
            trial.recovery = audit.recovery(trial, events, service)
            trial.ray_restart = await self._ray_restart()
        return trial

    async def _kill_actor(self, id: str, plan: Any, kill: Kill, service: Service) -> tuple[Run, float]:
        [victim] = [member for member in self._host.members() if member.role == kill.target]
        run = await self._runtime.submit(plan, id=id)
        killed_at = await strike(service, kill.moment, lambda: os.kill(victim.pid, signal.SIGKILL))
        await until(lambda: victim not in self._host.members())
        return run, killed_at

    async def _kill_group(self, id: str, plan: Any, kill: Kill, service: Service) -> tuple[Run, float]:
        """The command has an embedded cluster of its own. The run is resumed at once, while that is still dying."""
        file = service.folder / "plan.json"
        file.write_text(json.dumps(plan))
        command = [sys.executable, "-m", "planray", "run", str(file), "--tools", tools.__name__, "--id", id]
        log = service.folder / "output"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | {"PLANRAY_HOME": str(self._runtime.path)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            await until(lambda: service.calls() or process.poll() is not None, interval=0.01)
            if process.returncode is not None:
                raise RuntimeError(f"the command ended before its kill: {log.read_text()}")
            killed_at = await strike(service, kill.moment, lambda: os.killpg(process.pid, signal.SIGKILL))
        finally:
            process.kill()
            process.wait()
        return await self._runtime.resume(id), killed_at

    async def _all_actors(self) -> None:
        await until(lambda: {member.role for member in self._host.members()} == ROLES)

    async def _ray_restart(self) -> float:
        """Seconds from kill -9 of an empty actor, which Ray itself restarts, until it answers again."""
        await self._all_actors()
        pid = await self._bare_actor.pid.remote()
        began = time.perf_counter()
        os.kill(pid, signal.SIGKILL)
        while await self._bare_actor.pid.remote() == pid:
            pass
        return time.perf_counter() - began

    @cached_property
    def _bare_actor(self) -> Any:
        import ray

        @ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
        class Bare:
            def pid(self) -> int:
                return os.getpid()

        return Bare.remote()
