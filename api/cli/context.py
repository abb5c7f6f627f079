"""The one place where a command gets hold of a home, a run or a runtime, so `status` never loads what `run` needs."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import planray
from planray.cli import remote
from planray.cli.terminal import say
from planray.contracts.errors import PlanrayError

if TYPE_CHECKING:
    from planray import Client, Home, Run, Runtime


@dataclass(frozen=True)
class Setup:
    """The flags that say what a runtime is made of."""

    tools: list[str] | None = None
    model: str | None = None
    config: Path | None = None
    in_process: bool = False
    address: str | None = None
    metrics_port: int | None = None

    def __post_init__(self) -> None:
        if self.in_process and self.address:
            raise PlanrayError("invalid_argument", "give --in-process or --address, not both")

    async def completed_from(self, run_id: str) -> "Setup":
        """This setup, with missing tools, model and configuration taken from those that the run was started with."""
        async with open_run(run_id) as run:
            launch = await run.launch()
        config = launch.get("config")
        return replace(
            self,
            tools=self.tools or launch.get("tools"),
            model=self.model or launch.get("model"),
            config=self.config or (Path(config) if config else None),
        )

    def host_flags(self) -> list[str]:
        """The flags that say where the actors run. They are not stored with a run, so `resume` needs them again."""
        return ["--in-process"] if self.in_process else ["--address", self.address] if self.address else []


def configured_tenant(config: Path | None) -> str:
    from planray.config import load_settings

    return load_settings(config).principal.tenant


def open_home() -> "Home | Client":
    return planray.Client(url) if (url := remote.server.get()) else planray.Home()


@asynccontextmanager
async def open_run(run_id: str) -> AsyncIterator["Run"]:
    async with open_home() as home:
        yield await home.get(run_id)


@asynccontextmanager
async def open_runtime(setup: Setup) -> AsyncIterator["Runtime | Client"]:
    """While it is open, what tools print goes to standard error. Print results after leaving it."""
    if url := remote.server.get():
        if setup != Setup():
            raise PlanrayError(
                "invalid_argument",
                f"the server at {url} has its own tools, model, configuration, cluster and metrics; "
                "leave those flags out, or give --server '' to work without it",
            )
        async with planray.Client(url) as client:
            yield client
        return
    with redirect_stdout(sys.stderr):
        async with planray.Runtime(
            tools=setup.tools or (),
            model=setup.model,
            config=setup.config,
            in_process=setup.in_process,
            address=setup.address,
            metrics_port=setup.metrics_port,
        ) as runtime:
            if runtime.metrics_url:
                say(f"Metrics on {runtime.metrics_url}")
            yield runtime
