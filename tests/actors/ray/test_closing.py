"""A call to Ray after its shutdown would start a new cluster, so a host that has closed must make none."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from planray import PlanrayError
from planray.actors.hosting.executor_locks import RemoteExecutor
from planray.actors.hosting.host import Deployment
from planray.actors.hosting.in_process import InProcessHost
from planray.actors.ray import process
from planray.actors.ray.host import RayHost
from planray.contracts.settings.core import Settings
from planray.specialists.tools.registry import Toolbox


@pytest.fixture
async def deployment(tmp_path):
    return Deployment(tmp_path, "owner", Settings(), await Toolbox.load([], Settings()))


async def test_it_does_not_look_for_an_earlier_owners_executor(deployment, monkeypatch):
    monkeypatch.setattr(process, "kill_by_address", AsyncMock())
    monkeypatch.setattr(process, "cluster_name", Mock())
    await (host := RayHost(deployment)).close()
    for looking in (host._kill_foreign("executor"), host._is_in_cluster(RemoteExecutor("cluster", 1, None))):
        with pytest.raises(PlanrayError, match="has been closed"):
            await looking


async def test_it_stops_following_its_actors_even_if_its_closing_is_interrupted(deployment, monkeypatch):
    await (host := InProcessHost(deployment)).start()
    stopping = asyncio.Event()

    async def for_ever():
        stopping.set()
        await asyncio.Future()

    for actor in host._supervisor.actors.values():
        monkeypatch.setattr(actor.process, "stop", for_ever)
    following, closing = list(host._supervisor._tasks), asyncio.create_task(host.close())
    await stopping.wait()
    closing.cancel()
    await asyncio.wait([closing, *following])
    assert following and all(task.cancelled() for task in following)
