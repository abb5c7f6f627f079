"""Notices when Ray can no longer serve this process, which Ray itself does not say.

A process is tied to one raylet and one control store (the GCS). If the raylet dies, calls wait for ever. While the GCS
is silent, creating an actor blocks the calling thread, and after a minute Ray ends the process without warning.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable

from ray.exceptions import RayError

from planray.actors.ray import private_api
from planray.contracts.errors import PlanrayError

INTERVAL = 2.0
ANSWER_TIME = 5.0
TIME_TO_CLOSE = 15.0
"""How long before Ray would end this process the cluster is given up, so that the runtime can close in order."""

log = logging.getLogger("planray.actors")


class ClusterWatch:
    """Asks after the GCS and this node's raylet until it is closed. It calls `on_lost` once, if either is gone."""

    def __init__(self, on_lost: Callable[[PlanrayError], None]) -> None:
        self._on_lost = on_lost
        self._patience = float(os.environ.get("RAY_gcs_rpc_server_reconnect_timeout_s", 60)) - TIME_TO_CLOSE  # noqa: SIM112
        self.silence = 0.0
        """For how long the GCS has not answered. It counts the questions, so a pause of this process adds little."""
        self.lost = False
        self._closed = False
        self._asked = asyncio.Event()
        """Set to have the next question put at once."""
        self._answer: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done when the next question has been answered, or the watch is over."""
        self._task = asyncio.create_task(self._watch())
        self._task.add_done_callback(lambda _: self._answer.set_result(None))

    def answer(self) -> asyncio.Future[None]:
        """Wait for this before a call that blocks while the GCS is silent. Do not make that call if `lost`."""
        self._asked.set()
        return self._answer

    async def close(self) -> None:
        """Wait for the question under way, since Ray would deliver its answer to an event loop that has closed."""
        self._closed = True
        self._asked.set()
        await asyncio.wait([self._task])

    async def _watch(self) -> None:
        while not self._closed:
            self._asked.clear()
            if cause := await self._check():
                self.lost = True
                self._on_lost(PlanrayError("cluster_lost", f"{cause}. Start Planray again, and resume the runs."))
                return
            if not self.silence:
                self._answer.set_result(None)
                self._answer = asyncio.get_running_loop().create_future()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(INTERVAL):
                    await self._asked.wait()

    async def _check(self) -> str | None:
        """Why the cluster is lost, if it is."""
        try:
            alive = not await _refuses(*private_api.raylet_address()) and await private_api.is_alive(ANSWER_TIME)
        except RayError as error:
            if not self.silence:
                log.warning("Ray's head does not answer: %s", error)
            self.silence += ANSWER_TIME + INTERVAL
            return "Ray's head has stopped answering" if self.silence + ANSWER_TIME > self._patience else None
        self.silence = 0
        return None if alive else "Ray has lost the node that this process is on"


async def _refuses(host: str, port: int) -> bool:
    """The GCS takes 15 seconds or more to declare a node dead. A closed port shows it at once."""
    connecting = asyncio.get_running_loop().create_connection(asyncio.Protocol, host, port)
    try:
        transport, _ = await asyncio.wait_for(connecting, ANSWER_TIME)
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    transport.close()
    return False
