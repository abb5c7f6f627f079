"""The Replanner: hears how attempts went, and asks the planner for plans. It proposes, and never commits."""

import inspect
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from planray.actors.execution.prepared_call import PreparedCall, prepare_model_call
from planray.actors.execution.worker import AttemptWorker
from planray.actors.mailbox import Mailbox
from planray.contracts.errors import ToolError
from planray.contracts.planning import Observation, PlanRequest, Proposal
from planray.contracts.protocol import Attempt, Drafted
from planray.contracts.settings.core import Settings
from planray.contracts.values import filled
from planray.specialists.planning.interface import Planner, as_proposal
from planray.specialists.planning.observations import ObservationBuffer
from planray.specialists.threads import in_thread

if TYPE_CHECKING:
    from planray.specialists.models.calls import ModelCall


class Replanner(AttemptWorker):
    """Runs planning attempts, with a model or a Python planner, and keeps the observations that they are shown."""

    def __init__(self, mailbox: Mailbox, settings: Settings, planner: Planner | None, own_process: bool) -> None:
        super().__init__(mailbox, settings, own_process)
        self._planner = planner
        self._observations = ObservationBuffer()

    def _observe(self, observation: Observation) -> None:
        self._observations.add(observation)

    def _prepare(self, attempt: Attempt, args: dict[str, Any]) -> PreparedCall | Coroutine[Any, Any, PreparedCall]:
        request = PlanRequest.model_validate(filled(args["request"], args))
        if attempt.tool:
            request = self._with_observations(attempt, request)
            return prepare_model_call(partial(self._model_call, attempt, request, args.get("stream")))
        if self._planner is None:
            raise ToolError("this runtime has neither a model nor a planner", code="no_planner")
        return PreparedCall(
            partial(_call_planner, self._planner, self._with_observations(attempt, request)), is_async=True
        )

    def _with_observations(self, attempt: Attempt, request: PlanRequest) -> PlanRequest:
        if request.trigger != "initial":
            scope = attempt.step.rpartition("/")[0]
            request.observations = self._observations.for_planner(attempt.run, scope, request)
        return request

    def _model_call(self, attempt: Attempt, request: PlanRequest, stream: bool | None) -> "ModelCall[Proposal]":
        from planray.specialists.planning.model_planner import prepare_plan

        def on_step(step: dict[str, Any]) -> None:
            drafted = Drafted(ticket=attempt.ticket, step=self._redactor.value(step))
            self._call_on_worker_loop(self._send_draft, drafted)

        return prepare_plan(attempt.tool, request, self._settings, on_step if stream else None)

    def _send_draft(self, drafted: Drafted) -> None:
        job = self._jobs.get(drafted.ticket)
        if job and not job.finished:
            self._send("orchestrator", drafted)


async def _call_planner(planner: Planner, request: PlanRequest, allowance: object) -> Proposal:
    method: Any = planner.plan if request.trigger == "initial" else planner.replan
    answer = method(request) if inspect.iscoroutinefunction(method) else await in_thread(partial(method, request))
    return as_proposal(await answer if inspect.isawaitable(answer) else answer)
