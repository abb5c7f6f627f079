"""Takes the place of a pool whose executors cannot start, so that its steps fail with the reason and no run hangs."""

from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import Attempt, Finished, Holding, Roster
from planray.contracts.results import Failure
from planray.runtime import clock


class FailedPool:
    """An actor that joins the roster as an executor, and refuses every attempt with `executor_failed`."""

    def __init__(self, mailbox: Mailbox, reason: str) -> None:
        self._mailbox = mailbox
        self._error = Failure(code="executor_failed", message=reason)

    async def serve(self) -> None:
        generation = None
        while True:
            for _, message in await self._mailbox.receive():
                orchestrator = self._mailbox.roster.address("orchestrator") or ""
                if isinstance(message, Roster) and message.generation != generation:
                    generation = message.generation
                    self._mailbox.send(orchestrator, Holding(attempts=[]))
                elif isinstance(message, Attempt):
                    now = clock.now()
                    refusal = Finished(
                        ticket=message.ticket, outcome="refused", started=now, ended=now, error=self._error
                    )
                    self._mailbox.send(orchestrator, refusal)
