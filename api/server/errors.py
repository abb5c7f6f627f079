"""Every error as one shape, `{"error": {"code", "message", "problems"}}`, with the status that fits its code."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.server.encoding import reply
from planray.server.lifecycle import log

RETRY_AFTER = 2

_CODES = {
    400: "invalid_body",
    401: "unauthorized",
    403: "forbidden",
    404: "unknown_run unknown_schedule unknown_signal_url unknown_specialist unknown_thread",
    409: "ambiguous_wait id_taken no_plan outcome_unknown run_busy run_ended run_quarantined run_stopping "
    "run_unfinished tools_changed unknown_checkpoint unknown_wait wait_closed would_repeat write_under_way "
    "schedule_configured thread_busy wrong_decision",
    413: "body_too_large signal_too_large",
    429: "queue_full too_many_signals",
    500: "journal_damaged",
    503: "actor_failed closed cluster_lost decision_pending internal_error journal_failed run_too_new runtime_closed "
    "server_starting server_stopping server_unready value_missing",
}
_STATUS = {code: status for status, codes in _CODES.items() for code in codes.split()}
_FOR_THE_OPERATOR = ("actor_failed", "closed", "journal_failed", "value_missing")
"""Errors whose messages name the server's files. The message is logged, and the caller gets a general one."""


def described(request: Request, error: PlanrayError) -> dict[str, Any]:
    message = error.message
    if error.code in _FOR_THE_OPERATOR:
        log.error("%s %r: %s", request.method, request.url.path, message)
        message = "the server cannot do this now; its log says why"
    elif caller := getattr(request.state, "caller", None):
        message = message.replace(f"run {caller.tenant}/", "run ")
    problems = [vars(problem) for problem in error.problems] if isinstance(error, InvalidPlan) else []
    return {"error": {"code": error.code, "message": message, "problems": problems}}


def install(app: FastAPI) -> None:
    @app.exception_handler(PlanrayError)
    async def refused(request: Request, error: PlanrayError) -> Response:
        response = reply(request, described(request, error), _STATUS.get(error.code, 422))
        if response.status_code in (429, 503):
            response.headers["Retry-After"] = str(RETRY_AFTER)
        elif response.status_code == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        lines = [f"{mistake['loc'][-1]}: {mistake['msg']}" for mistake in error.errors()]
        return await refused(request, PlanrayError("invalid_argument", "\n".join(lines)))

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, error: ClientDisconnect) -> Response:
        return await refused(request, PlanrayError("invalid_body", "the body was cut short"))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        refusal = PlanrayError(HTTPStatus(error.status_code).name.lower(), error.detail)
        response = reply(request, described(request, refusal), error.status_code)
        response.headers.update(error.headers or {})
        return response
