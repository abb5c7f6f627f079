"""The ids of a run's retries: `RUN.retry1`, then `RUN.retry2` for the retry of that."""

import re

_RETRY = re.compile(r"(.+)\.retry([0-9]{1,9})")
LIKE_A_RETRY = "%.retry%"
"""An SQL pattern that the id of every retry fits."""


def retry_number(run: str) -> int:
    """0 for a run that is no retry."""
    return int(parts[2]) if (parts := _RETRY.fullmatch(run)) else 0


def retry_id(run: str) -> str:
    parts = _RETRY.fullmatch(run)
    return f"{parts[1]}.retry{int(parts[2]) + 1}" if parts else f"{run}.retry1"


def retried_id(run: str) -> str | None:
    """The run of which `run` is the retry, if it is one."""
    first, number = run.rpartition(".retry")[0], retry_number(run)
    return f"{first}.retry{number - 1}" if number > 1 else first if number else None
