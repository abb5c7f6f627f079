"""Exit codes. Scripts are written against them, so they never change."""

from planray.contracts.results import Result

FAILED = 1
BAD_INPUT = 2
WAITING = 3
CANCELLED = 4
INTERRUPTED = 130

_BY_STATUS = {
    "succeeded": 0,
    "partial": FAILED,
    "failed": FAILED,
    "quarantined": FAILED,
    "waiting": WAITING,
    "paused": WAITING,
}

NOT_SET_UP = frozenset(
    {
        "invalid_argument",
        "invalid_config",
        "missing_extra",
        "missing_key",
        "model_key_refused",
        "no_model",
        "secret_in_input",
        "unknown_model",
        "unknown_price",
    }
)
"""The errors of planning that are bad input: no planner had a chance to fail."""


def exit_code(result: Result) -> int:
    # A wrong API key shows only when the provider is first called, after the run is stored. It is still bad input.
    if result.status == "failed" and not result.plan_version and result.error and result.error.code in NOT_SET_UP:
        return BAD_INPUT
    return CANCELLED if result.status == "cancelled" else _BY_STATUS.get(result.status, INTERRUPTED)
