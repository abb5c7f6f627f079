"""Test plans and tools on the real runtime: in process, in a temporary home, and with time skipped.

Both functions block, and work the same in a plain test and in an async one.
"""

import inspect
from collections.abc import Callable
from typing import Any, Unpack

from planray.arguments import PlanLike
from planray.blocking import block_on
from planray.contracts.errors import PlanrayError
from planray.contracts.values import preview
from planray.testing.observer import Observer
from planray.testing.results import Call, Result
from planray.testing.scenario import Options, Scenario

__all__ = ["Call", "Result", "crash_everywhere", "run"]

_CALLS_SHOWN = 20


def run(plan: "PlanLike | None" = None, **options: Unpack[Options]) -> Result:
    """Run a plan or a goal until it ends, or waits for something that the options do not give.

    An assertion that fails in a tool or a fake is raised from here.
    """
    result, observer = Scenario(plan, options).play()
    if observer.failure:
        raise observer.failure
    return result


def crash_everywhere(
    plan: "PlanLike | None" = None,
    *,
    check: Callable[[], object] | Callable[[Result], object],
    setup: Callable[[], object] | None = None,
    at: str | None = None,
    **options: Unpack[Options],
) -> list[str]:
    """Run a plan once whole, then once for each point at which it could crash, resuming it each time.

    `setup` is called before each run, and `check` after it, with the result if it takes an argument. If `check` raises
    or returns False, this raises `AssertionError` and names the point. With `at`, only that point is tried. Returns
    the points at which the run was crashed.
    """
    scenario = Scenario(plan, options)

    def attempt(point: str | None) -> Observer:
        if setup:
            _call(setup)
        result, observer = scenario.play(point)
        try:
            if observer.failure:
                raise observer.failure
            if _call(check, *[result] * _takes_an_argument(check)) is False:
                raise AssertionError("it returned False")
        except Exception as error:
            raise AssertionError(_report(point, error, result, observer)) from error
        return observer

    if at is not None:
        if attempt(at).calls_before_crash is None:
            raise PlanrayError("invalid_argument", f"the run never came to the point {at!r}")
        return [at]
    whole = attempt(None)
    points = [*whole.call_points, *whole.commit_points]
    return [point for point in points if attempt(point).calls_before_crash is not None]


def _call(function: Callable[..., Any], *args: Any) -> Any:
    value = function(*args)
    return block_on(value) if inspect.iscoroutine(value) else value


def _takes_an_argument(check: Callable[..., Any]) -> bool:
    return any(each.default is each.empty for each in inspect.signature(check).parameters.values())


def _report(point: str | None, error: Exception, result: Result, observer: Observer) -> str:
    crash = observer.calls_before_crash
    calls = [f"  {call.step}: {call.tool}({preview(call.args, 200)})" for call in result.calls]
    if crash is not None:
        calls.insert(crash, "  -- the crash --")
    first = max(min((crash or 0) - _CALLS_SHOWN // 2, len(calls) - _CALLS_SHOWN), 0)
    lines = [
        f"the check failed {'with no crash' if crash is None else f'when the run crashed {point}'}",
        f"{type(error).__name__}: {error}",
        f"The run's status: {result.status}{f' ({result.error.message})' if result.error else ''}",
        *(f"It waits at {wait.step} ({wait.kind}): {wait.message}" for wait in result.waiting[:3]),
        "Its calls:" if len(calls) <= _CALLS_SHOWN else f"{_CALLS_SHOWN} of its {len(result.calls)} calls:",
        *calls[first : first + _CALLS_SHOWN],
    ]
    return "\n".join(lines if crash is None else [*lines, f"To repeat it: crash_everywhere(..., at={point!r})"])
